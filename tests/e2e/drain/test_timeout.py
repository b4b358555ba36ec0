"""Step 7 of the drain: what is left at the timeout is reset on every side, and reported."""

import contextlib
import signal
import time

import pytest

from support.build import module, shim
from support.config import proxy_to
from support.daemon import begin_stop, fields, paused
from support.sockets import exchange, read_to_end
from support.status import wait_for_channels
from support.upstreams import download
from support.waiting import wait_until

pytestmark = pytest.mark.quick


def test_a_download_cut_at_the_timeout_is_reset_and_reported(lulld, upstream):
    server = upstream(download())
    daemon = lulld(proxy_to(server), timeout=0.5)
    client = daemon.connect()
    wait_for_channels(daemon, "output")

    began = begin_stop(daemon)
    assert daemon.wait() == 75
    assert 0.5 <= time.monotonic() - began < 2
    assert read_to_end(client)[1] == "reset"
    assert isinstance(wait_until(lambda: server.errors)[0], ConnectionError)

    cut, report = fields(daemon.wait_log(r"^warning: cut ")), daemon.report
    assert (cut["service"], cut["waiting_for"]) == ("proxy", "output")
    assert cut["peer"] == "%s:%d" % client.getsockname()
    assert (report["reason"], report["channels_cut"]) == ("timeout", 1)
    assert report["bytes_unsent"] == cut["bytes_unsent"] > 0


def test_a_request_that_is_never_answered_holds_the_stop_and_only_it_is_cut(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server), {"handler": "echo", "silence": 0}, timeout=1)
    client, backend, idle = daemon.connect(), server.accept(), exchange(daemon.connect("echo"))
    client.sendall(b"BLPOP queue 0\r\n")
    wait_for_channels(daemon, "reply", "silence")

    assert daemon.stop() == 75
    assert read_to_end(idle) == (b"", "eof")
    assert read_to_end(client) == (b"", "reset")
    assert read_to_end(backend) == (b"BLPOP queue 0\r\n", "reset")
    assert daemon.grep(r"^warning: cut .* waiting_for=reply ")
    assert (daemon.report["channels_closed"], daemon.report["channels_cut"]) == (1, 1)


def assert_one_was_cut_before_the_timeout(daemon):
    assert daemon.wait() == 75
    assert (daemon.report["reason"], daemon.report["channels_cut"]) == ("quiet", 1)
    assert daemon.grep("^warning: cut ")


def test_a_reset_for_idle_timeout_during_a_stop_is_a_cut(lulld):
    daemon = lulld({"module": module("unruly"), "idle_timeout": 2}, quiet=0, timeout=60)
    with paused(daemon):
        client = daemon.connect()
        client.sendall(b"download %d\n" % (32 << 20))
        daemon.signal(signal.SIGTERM)
    assert_one_was_cut_before_the_timeout(daemon)
    assert daemon.report["bytes_unsent"] > 0


@pytest.mark.parametrize("limit", ["max_output", "max_buffered"])
def test_a_reset_for_lack_of_room_during_a_stop_is_a_cut(lulld, limit):
    room = {"max_output": "64MiB", "max_buffered": "64MiB", limit: "1MiB"}
    daemon = lulld({"module": module("unruly"), "max_output": room["max_output"]},
                   max_buffered=room["max_buffered"], quiet=0, timeout=60, workers=1)
    client, idle = daemon.connect(), exchange(daemon.connect())
    client.sendall(b"download ")
    wait_for_channels(daemon, "message", "silence")
    begin_stop(daemon)
    assert read_to_end(idle) == (b"", "eof")  # So the worker has been told.

    client.sendall(b"%d\n" % (32 << 20))
    assert_one_was_cut_before_the_timeout(daemon)
    assert daemon.grep(limit)


def test_such_a_reset_is_a_cut_before_the_worker_has_been_told_too(lulld):
    daemon = lulld({"module": module("unruly"), "max_output": "1MiB"}, quiet=0, workers=1)
    client, slow = exchange(daemon.connect()), daemon.connect()
    slow.sendall(b"block 1000\n")
    daemon.wait_log("blocking")
    begin_stop(daemon)
    client.sendall(b"download %d\n" % (32 << 20))
    assert_one_was_cut_before_the_timeout(daemon)


@pytest.mark.plain
def test_a_reply_that_the_proxy_has_no_memory_for_is_a_cut(prepare, upstream, tmp_path):
    server, sign = upstream(), tmp_path / "scarce"
    daemon = prepare(proxy_to(server), quiet=0, timeout=60).start(
        env={"LD_PRELOAD": shim("scarcity"), "TEST_SCARCITY": sign})
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"request")
    wait_for_channels(daemon, "reply")
    begin_stop(daemon)

    sign.touch()
    with contextlib.suppress(ConnectionError):
        backend.sendall(bytes(64 << 20))
    assert read_to_end(client)[1] == "reset"
    assert (daemon.wait(), daemon.report["channels_cut"]) == (75, 1)
    assert daemon.grep("^warning: proxy: closing .*out of memory")


@pytest.mark.parametrize("seconds", [0, 0.3])
def test_reaching_the_timeout_with_nothing_left_is_a_clean_stop(lulld, seconds):
    daemon = lulld(quiet=seconds, timeout=seconds)
    assert daemon.stop() == 0
    assert daemon.report["channels_cut"] == 0


def test_a_hard_kill_never_passes_for_a_clean_end(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server))
    client, backend = daemon.connect(), server.accept()
    backend.sendall(b"half a download")
    assert client.recv(4) == b"half"

    assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
    assert read_to_end(client)[1] == read_to_end(backend)[1] == "reset"
