"""Upstreams given by name: looked up off the loops, again and again, and never in the way."""

import os
import time

import pytest

from support.build import shim
from support.config import proxy_to
from support.daemon import begin_stop
from support.ports import free_port
from support.sockets import exchange, is_turned_away, read_to_end, say_and_leave
from support.upstreams import named
from support.waiting import wait_until


class Zone:
    """A proxy to db.test, which only tests/shims/names.c knows, and two servers it may mean."""

    def __init__(self, prepare, upstream):
        port = free_port()
        for host in "127.0.0.1", "127.0.0.2":
            upstream(named(host.encode()), host=host, port=port)
        self.daemon = prepare(proxy_to(f"db.test:{port}", resolve_interval=0.1, fail_timeout=0),
                              {"handler": "echo"}, quiet=0, timeout=1, workers=1)
        self.record = self.daemon.directory / "db.test"

    def start(self, addresses=None):
        if addresses:
            self.point_to(addresses)
        return self.daemon.start(env={"LD_PRELOAD": shim("names"),
                                      "TEST_NAMES": self.daemon.directory})

    def point_to(self, addresses):
        staged = self.record.with_suffix(".new")
        staged.write_text(addresses)
        staged.rename(self.record)

    def reached(self):
        try:
            return say_and_leave(self.daemon.connect(), b"")[0].decode()
        except ConnectionResetError:
            return ""


@pytest.fixture
def zone(prepare, upstream):
    return Zone(prepare, upstream)


def test_a_name_that_moves_is_followed(zone):
    zone.start("127.0.0.1")
    assert zone.reached() == "127.0.0.1"
    zone.point_to("127.0.0.2")
    wait_until(lambda: zone.reached() == "127.0.0.2", "the new address")


def test_each_address_of_a_name_is_tried(zone):
    zone.start("::1 127.0.0.3 127.0.0.2")
    assert [zone.reached() for _ in range(3)] == ["127.0.0.2"] * 3


def test_a_name_that_is_unknown_at_the_start_is_found_later(zone):
    daemon = zone.start()
    assert is_turned_away(daemon.port)
    daemon.wait_log(r"^warning: .*db\.test")
    zone.point_to("127.0.0.1")
    wait_until(lambda: zone.reached() == "127.0.0.1", "the name to be found")


@pytest.mark.parametrize("blocks", [False, True], ids=["fails", "blocks"])
def test_a_bad_look_up_keeps_the_old_address_and_holds_nobody_up(zone, blocks):
    daemon = zone.start("127.0.0.1")
    assert zone.reached() == "127.0.0.1"
    zone.record.unlink()
    if blocks:
        os.mkfifo(zone.record)

    for _ in range(4):
        time.sleep(0.1)  # The resolve_interval.
        assert zone.reached() == "127.0.0.1"
    assert daemon.stop() == 0
    assert daemon.report["channels_cut"] == 0


def test_a_look_up_that_never_returns_does_not_hold_the_stop_past_the_timeout(zone):
    os.mkfifo(zone.record)
    daemon = zone.start()
    client = daemon.connect()
    client.sendall(b"hello")
    exchange(daemon.connect("echo"))

    began = begin_stop(daemon)
    assert daemon.wait() == 75
    assert time.monotonic() - began < 3
    assert read_to_end(client) == (b"", "reset")
    assert daemon.grep(r"^warning: cut .* waiting_for=connect ")


def test_a_name_that_stands_for_the_service_itself_is_not_dialled(prepare):
    daemon = prepare()
    daemon.configure(proxy_to(f"self.test:{daemon.port}", name="echo"))
    (daemon.directory / "self.test").write_text("127.0.0.1")
    daemon.start(env={"LD_PRELOAD": shim("names"), "TEST_NAMES": daemon.directory})

    assert is_turned_away(daemon.port)
    assert daemon.ctl_json("status")["services"][0]["channels_accepted"] == 1
    daemon.wait_log("cannot look up self.test.* own address")
