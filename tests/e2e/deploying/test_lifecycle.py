"""Held and detached clients while lulld itself is reloaded, replaced or stopped."""

import time

import pytest

from support.build import RELEASE
from support.daemon import begin_stop
from support.deployment import WAYS
from support.messages import GET
from support.restarting import (LONG, counts, drain, fetch, get, read_response, resume, send,
                                services, wait_until_held)
from support.sockets import read_to_end, stays_silent

RELEASED = RELEASE / "build/lulld"
needs_release = pytest.mark.skipif(not RELEASED.exists(), reason="the release's commit is not here")


def detach_one_and_hold_two(daemon, server):
    """Drains the server. Returns an idle client, and an old and a new one that ask for /held."""
    idle, old = daemon.connect(), daemon.connect()
    for client in idle, old:
        fetch(client, "/first")
    drain(daemon, server)
    old.sendall(get("/held"))
    held = [old, send(daemon, get("/held"))]
    wait_until_held(daemon, 2)
    return idle, held


@pytest.mark.parametrize("way", ["reload", *WAYS])
def test_they_are_kept(deploy, web, way):
    server = web()
    deployment = deploy(way, *services(server, protocol="http"))
    daemon = deployment.daemon
    idle, held = detach_one_and_hold_two(daemon, server)

    for _ in range(2):
        daemon.reload() if way == "reload" else deployment.hand_over()
        wait_until_held(daemon, 2)
    resume(daemon, server)

    assert [read_response(client) for client in held] == [(200, "/held")] * 2
    assert fetch(idle, "/last") == "/last"
    assert server.app.paths == ["/first"] * 2 + ["/held"] * 2 + ["/last"]


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_a_new_process_goes_on_dialling(deploy, web, absent, way):
    deployment = deploy(way, *services(absent, protocol="http"))
    client = send(deployment.daemon, GET)
    wait_until_held(deployment.daemon, 1)
    deployment.hand_over()

    web(port=absent.port)

    assert read_response(client) == (200, "/")


def test_upgrades_do_not_start_the_time_again(front, absent):
    daemon = front(absent, protocol="http", hold_timeout=1)
    began, client = time.monotonic(), send(daemon, GET)

    while stays_silent(client, 0.2):
        assert daemon.upgrade() == 0
        assert time.monotonic() - began < 10

    assert read_response(client) == (503, "")
    assert time.monotonic() - began >= 0.99


def test_a_reload_that_brings_an_upstream_releases_them(front, web):
    old, new = web("old"), web("new")
    daemon = front(old, protocol="http")
    idle, held = detach_one_and_hold_two(daemon, old)

    daemon.reload(*services(new, protocol="http"))

    assert [read_response(client) for client in held] == [(200, "new/held")] * 2
    assert fetch(idle, "/last") == "new/last"


@pytest.mark.parametrize("hold_timeout", [0, 0.1])
def test_a_reload_that_shortens_the_time_applies_to_them(front, absent, hold_timeout):
    daemon = front(absent, protocol="http")
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    daemon.reload(*services(absent, protocol="http", hold_timeout=hold_timeout))
    assert read_response(client) == (503, "")


def test_a_resume_reaches_those_of_a_service_that_was_renamed_meanwhile(front, web):
    server = web()
    daemon = front(server, protocol="http")
    _, held = detach_one_and_hold_two(daemon, server)
    daemon.reload(*[{**service, "name": service["name"].replace("proxy", "renamed")}
                    for service in daemon.services])

    daemon.ctl_ok("resume", "--wait", "renamed", server.address)

    assert [read_response(client) for client in held] == [(200, "/held")] * 2


def test_a_service_that_a_reload_removes_still_serves_them(front, web, absent):
    daemon = front(absent, protocol="http")
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    daemon.reload({"handler": "status"})

    web(port=absent.port)

    assert read_response(client) == (200, "/")


@pytest.mark.parametrize("protocol", ["none", "http"])
def test_a_stop_serves_them_if_the_upstream_returns(front, web, absent, protocol):
    daemon = front(absent, protocol=protocol)
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    begin_stop(daemon)
    assert stays_silent(client, 0.3)

    web(port=absent.port)

    assert read_response(client) == (200, "/")
    client.close()
    assert daemon.wait() == 0


def test_or_is_resumed_and_it_does_not_wait_for_idle_ones(front, web):
    server = web()
    daemon = front(server, protocol="http")
    idle, held = detach_one_and_hold_two(daemon, server)
    begin_stop(daemon)
    assert read_to_end(idle) == (b"", "eof")

    resume(daemon, server)

    for client in held:
        assert read_response(client) == (200, "/held")
        assert read_to_end(client) == (b"", "eof")
    assert daemon.wait() == 0 and daemon.report["channels_cut"] == 0


def test_and_counts_them_as_cut_if_not(front, web):
    server = web()
    daemon = front(server, protocol="http", timeout=0.5)
    _, held = detach_one_and_hold_two(daemon, server)

    assert daemon.stop() == 75 and daemon.report["channels_cut"] == 2

    assert [read_to_end(client) for client in held] == [(b"", "reset")] * 2
    assert len(daemon.grep("^warning: cut .* waiting_for=upstream ")) == 2


def test_a_time_out_during_a_stop_is_in_its_report(front, absent):
    daemon = front(absent, protocol="http", hold_timeout=1)
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    begin_stop(daemon)

    assert read_response(client) == (503, "")

    daemon.wait()
    assert daemon.report["channels_no_upstream"] == 1


def test_a_drain_of_the_service_waits_for_them(front, web, absent):
    daemon = front(absent, protocol="http")
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    daemon.ctl_ok("drain", "proxy")

    web(port=absent.port)

    assert read_response(client) == (200, "/")
    daemon.ctl_ok("drain", "--wait", "proxy")
    assert counts(daemon, "channels_cut") == [0]


def roll_back(deployment, server):
    """The release knows neither `protocol` nor `hold_timeout`."""
    deployment.daemon.configure(*services(server, hold_timeout=None))
    deployment.install(RELEASED)
    deployment.begin()


@pytest.mark.plain
@needs_release
def test_in_a_rollback_they_stay_and_drain(deploy, web):
    server = web()
    deployment = deploy("upgrade", *services(server, protocol="http"), timeout=LONG)
    daemon = deployment.daemon
    idle, held = detach_one_and_hold_two(daemon, server)
    server.close()
    resume(daemon, server)

    roll_back(deployment, server)
    assert read_to_end(idle) == (b"", "eof")
    web(port=server.port)

    for client in held:
        assert read_response(client) == (200, "/held")
        assert read_to_end(client) == (b"", "eof")
    assert deployment.finish() == 0 and deployment.report["channels_cut"] == 0
    assert fetch(daemon.connect(), "/new") == "/new"


@pytest.mark.plain
@needs_release
def test_and_get_a_503_if_their_upstream_was_still_drained(deploy, web):
    server = web()
    deployment = deploy("upgrade", *services(server, protocol="http", hold_timeout=1.5),
                        timeout=LONG)
    _, held = detach_one_and_hold_two(deployment.daemon, server)

    roll_back(deployment, server)

    assert [read_response(client) for client in held] == [(503, "")] * 2
    deployment.finish()
    assert server.app.paths == ["/first"] * 2
