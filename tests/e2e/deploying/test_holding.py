"""Clients that wait for an upstream: for how long, at what cost, and how they are let go."""

import socket
import time

import pytest

from support.config import ECHO
from support.messages import GET, OK, PREFACE, STARTUP
from support.procfs import cpu_seconds, resident_kib
from support.restarting import (counts, drain, fetch, get, read_response, resume, send,
                                wait_until_held)
from support.sockets import is_turned_away, read_exactly, read_to_end, reset, stays_silent
from support.status import buffered_bytes, open_channels, wait_for_channel
from support.upstreams import Counting, blackhole, echo, named
from support.waiting import wait_until

TIMED_OUT = "hold_timeouts", "channels_no_upstream", "channels_held"


def test_when_time_is_up_http1_gets_a_503(front, absent):
    daemon = front(absent, protocol="http", hold_timeout=0.3)
    began, client = time.monotonic(), send(daemon, GET)

    assert read_response(client) == (503, "")
    assert 0.29 <= time.monotonic() - began < 3
    assert read_to_end(client) == (b"", "eof")
    client.close()
    wait_until(lambda: counts(daemon, *TIMED_OUT) == [1, 1, 0], "the counts")


@pytest.mark.parametrize("protocol, first", [
    ("none", GET), ("http", PREFACE), ("http", b""), ("redis", b"PING\r\n"),
    ("postgresql", STARTUP),
], ids=["none", "http2", "silent", "redis", "postgresql"])
def test_and_others_a_reset(front, absent, protocol, first):
    daemon = front(absent, protocol=protocol, hold_timeout=0.2)
    began, client = time.monotonic(), send(daemon, first)

    assert read_to_end(client) == (b"", "reset")
    assert 0.19 <= time.monotonic() - began < 3
    assert counts(daemon, *TIMED_OUT) == [1, 1, 0]


@pytest.mark.parametrize("keys", [{"hold_timeout": None}, {"protocol": "http", "hold_timeout": 0}],
                         ids=["by default", "turned off"])
def test_with_no_hold_timeout_a_client_is_reset_at_once(front, absent, keys):
    daemon = front(absent, **keys)
    assert is_turned_away(daemon.port)
    assert counts(daemon, *TIMED_OUT) == [0, 1, 0]


def test_the_time_does_not_run_while_the_last_upstream_still_drains(front, upstream):
    server = upstream()
    daemon = front(server, protocol="http", hold_timeout=0.3)
    slow, backend = send(daemon, GET), server.accept()
    assert read_exactly(backend, len(GET)) == GET
    daemon.ctl_ok("drain", "proxy", server.address)
    client = send(daemon, GET)

    assert stays_silent(client, 0.7)
    drained = time.monotonic()
    backend.sendall(OK)

    assert read_response(slow) == (200, "ok")
    assert read_response(client) == (503, "")
    assert time.monotonic() - drained > 0.1


def test_for_a_detached_client_it_starts_with_the_next_request(front, web):
    server = web()
    daemon = front(server, protocol="http", hold_timeout=0.3)
    client = daemon.connect()
    fetch(client, "/first")
    drain(daemon, server)
    assert stays_silent(client, 0.6) and counts(daemon, "channels_held") == [0]

    began = time.monotonic()
    client.sendall(GET)

    assert read_response(client) == (503, "")
    assert time.monotonic() - began >= 0.29
    assert server.app.paths == ["/first"]


@pytest.mark.parametrize("way", ["started", "resumed"])
def test_the_release_begins_at_once(front, web, absent, way):
    daemon = front(absent, protocol="http")
    if way == "resumed":
        drain(daemon, absent)
    client = send(daemon, GET)
    assert stays_silent(client, 0.8)  # Time for any back-off to grow.

    began = time.monotonic()
    web(port=absent.port)
    if way == "resumed":
        resume(daemon, absent)

    assert read_response(client) == (200, "/")
    elapsed = time.monotonic() - began
    print(f"released after {elapsed * 1000:.0f} ms")
    assert elapsed < 0.25 + 0.5  # The rest is for a busy machine.


def test_the_oldest_go_first_and_not_all_at_once(front, upstream, cleanup):
    server = upstream()
    daemon = front(server, workers=1)
    drain(daemon, server)
    for number in range(300):
        cleanup.enter_context(send(daemon, b"%03d" % number))
    wait_until_held(daemon, 300)

    began = time.monotonic()
    resume(daemon, server)
    arrivals = []
    while len(arrivals) < 300:
        if data := server.accept().recv(3):  # A check sends nothing.
            arrivals.append(int(data))

    assert arrivals == list(range(300))
    assert time.monotonic() - began > 0.2


def test_a_dead_upstream_is_not_dialled_for_each_client_and_nothing_spins(front, absent):
    daemon = front(absent, protocol="http")
    clients = [send(daemon, GET)]
    wait_until_held(daemon, 1)
    clients += [send(daemon, GET) for _ in range(99)]
    wait_until_held(daemon, 100)

    before = cpu_seconds(daemon)
    assert stays_silent(clients[0], 1)

    assert cpu_seconds(daemon) - before < 0.2
    assert counts(daemon, "connects_failed") == [1]


def test_checks_come_no_faster_for_many_held_clients(front, web):
    server = web(health=503)
    daemon = front(server, protocol="http", health_path="/health")
    clients = [send(daemon, GET) for _ in range(50)]
    wait_until_held(daemon, 50)

    began, before = time.monotonic(), server.app.checks
    assert stays_silent(clients[0], 0.6)

    assert server.app.checks - before <= 2 + (time.monotonic() - began) * 10


def test_a_client_of_an_upstream_that_drops_syns_is_held_and_then_timed_out(front):
    with blackhole() as address:
        daemon = front(address, protocol="http", connect_timeout=0.1, hold_timeout=0.3)
        assert read_response(send(daemon, GET)) == (503, "")


@pytest.mark.parametrize("protocol, sent, leave", [
    ("http", b"", socket.socket.close), ("http", b"", reset), ("http", GET, reset),
    ("none", b"", reset), ("none", GET, reset),
], ids=["http closes", "http resets", "http asks and resets", "resets", "asks and resets"])
def test_a_client_that_leaves_is_forgotten(front, web, absent, protocol, sent, leave):
    daemon = front(absent, protocol=protocol)
    leaving, staying = send(daemon, sent), send(daemon, get("/stays"))
    wait_until_held(daemon, 2)

    leave(leaving)

    wait_until(lambda: len(open_channels(daemon)) == 1, "the channel to end")
    assert counts(daemon, *TIMED_OUT) == [0, 0, 1]
    server = web(port=absent.port)
    assert read_response(staying) == (200, "/stays")
    assert server.app.paths == ["/stays"]


@pytest.mark.parametrize("protocol", ["none", "http"])
def test_a_client_that_half_closes_is_still_answered(front, web, absent, protocol):
    daemon = front(absent, protocol=protocol)
    client = send(daemon, GET)
    wait_for_channel(daemon, client, "upstream")
    client.shutdown(socket.SHUT_WR)
    before = cpu_seconds(daemon)
    assert stays_silent(client, 0.3) and cpu_seconds(daemon) - before < 0.15

    web(port=absent.port)

    assert read_response(client) == (200, "/")
    assert read_to_end(client) == (b"", "eof")


def test_so_is_one_that_only_listens_to_a_server_that_speaks_first(front, upstream, absent):
    daemon = front(absent)
    client = daemon.connect()
    client.shutdown(socket.SHUT_WR)
    wait_until_held(daemon, 1)

    upstream(named(b"welcome"), port=absent.port)

    assert read_to_end(client) == (b"welcome", "eof")


def test_a_request_that_may_have_arrived_is_never_sent_again(front, upstream):
    dying, spare = upstream(), upstream(counting := Counting())
    daemon = front(dying, spare, protocol="http")
    client, backend = send(daemon, GET), dying.accept()
    assert read_exactly(backend, len(GET)) == GET

    reset(backend)

    assert read_to_end(client) == (b"", "reset")
    assert counting.requests == []


def test_a_client_of_a_unix_socket_that_does_not_exist_yet_is_held(front, upstream, tmp_path):
    daemon = front(f"unix:{tmp_path}/s")
    client = send(daemon, b"hello")
    wait_until_held(daemon, 1)
    upstream(echo, path=tmp_path / "s")
    assert read_exactly(client, 5) == b"hello"


@pytest.mark.plain
def test_nine_thousand_are_held_with_no_buffers_through_an_upgrade(front, lulld, absent, cleanup):
    daemon = front(absent)
    before = resident_kib(daemon.pid)
    clients = [cleanup.enter_context(send(daemon, b"%04d" % n * 250)) for n in range(9000)]
    wait_until_held(daemon, 9000)
    assert buffered_bytes(daemon) == 0
    each = (resident_kib(daemon.pid) - before) * 1024 // 9000
    assert each < 1500

    assert daemon.upgrade() == 0
    wait_until_held(daemon, 9000)
    assert buffered_bytes(daemon) == 0
    began = time.monotonic()
    lulld({**ECHO, "listen": absent.address})

    for number, client in enumerate(clients):
        assert read_exactly(client, 1000) == b"%04d" % number * 250
    print(f"{each} bytes each; all were served in {time.monotonic() - began:.1f} s")
    assert counts(daemon, *TIMED_OUT) == [0, 0, 0]
