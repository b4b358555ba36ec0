"""One proxied pair: reaching an upstream, and passing on how each side ended."""

import os
import random
import socket
import struct
import time

import pytest

from support.build import module
from support.config import proxy_to
from support.daemon import paused
from support.sockets import (exchange, fill, is_turned_away, read_exactly, read_to_end, reset,
                             say_and_leave, unacknowledged)
from support.status import wait_for_channels
from support.traffic import Background
from support.upstreams import blackhole, echo, named, refusing
from support.waiting import wait_until

pytestmark = pytest.mark.quick


@pytest.fixture(params=["from the client", "from the upstream"])
def pair(request, lulld, upstream):
    """The two far ends of one proxied connection, in either order."""
    server = upstream()
    ends = lulld(proxy_to(server)).connect(), server.accept()
    return ends if request.param == "from the client" else ends[::-1]


@pytest.mark.parametrize("size", [0, 10, 4 << 20])
def test_a_half_close_is_passed_on_and_the_other_direction_stays_open(pair, size):
    sender, receiver = pair
    data = random.randbytes(size)
    with Background(lambda: (sender.sendall(data), sender.shutdown(socket.SHUT_WR))):
        received, ending = read_to_end(receiver)
    assert (received == data, ending) == (True, "eof")

    receiver.sendall(b"an answer")
    receiver.close()
    assert read_to_end(sender) == (b"an answer", "eof")


@pytest.mark.parametrize("size", [0, 10, 512 << 10])
def test_a_reset_is_passed_on_after_the_bytes_before_it(pair, size):
    sender, receiver = pair
    exchange_both_ways(sender, receiver)
    data = random.randbytes(size)
    sender.sendall(data)
    wait_until(lambda: not unacknowledged(sender), "lulld's kernel to have it all")
    reset(sender)
    time.sleep(0.05)  # Lets the reset overtake, if it can.

    received, ending = read_to_end(receiver)
    assert (len(received), received == data, ending) == (size, True, "reset")


@pytest.mark.parametrize("relayed", [False, True], ids=["reply unread", "reply relayed"])
def test_a_reset_that_lands_unseen_behind_the_end_does_not_spoil_it(lulld, upstream, relayed):
    server = upstream()
    daemon = lulld(proxy_to(server), {"name": "slow", "module": module("unruly")}, workers=1)
    client, backend, slow = daemon.connect(), server.accept(), exchange(daemon.connect("slow"))
    if relayed:
        exchange_both_ways(client, backend)

    with paused(daemon):  # The worker will hear of all three at once, and block first.
        slow.sendall(b"block 500\n")
        backend.sendall(b"" if relayed else b"reply")
        backend.shutdown(socket.SHUT_WR)
        client.shutdown(socket.SHUT_WR)
    daemon.wait_log("blocking")
    reset(backend)
    assert read_to_end(client) == (b"" if relayed else b"reply", "eof")


TCP_REPAIR = 19


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can close a socket without a word")
def test_a_reset_in_answer_to_a_bulk_write_is_not_taken_for_an_end(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server))
    client, backend = daemon.connect(), server.accept()
    other, _ = daemon.connect(), server.accept()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with paused(daemon):
        client.sendall(bytes(32 << 10))  # Proves it to be bulk.
    read_exactly(backend, 32 << 10)
    backend.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    backend.close()

    with paused(daemon):
        for sock in [client, other] * 30:  # In so many pieces that splice() sends them in two goes.
            sock.sendall(bytes(1000))
        wait_until(lambda: not unacknowledged(client), "lulld's kernel to have it all")
    assert read_to_end(client) == (b"", "reset")


def exchange_both_ways(one, other):
    for sender, receiver in (one, other), (other, one):
        sender.sendall(b"!")
        assert read_exactly(receiver, 1) == b"!"


def test_a_side_that_does_not_read_holds_the_other_back(pair):
    sender, receiver = pair
    data = memoryview(random.randbytes(1 << 20) * 64)
    sent = fill(sender, data)
    assert len(sent) < len(data)

    receiver.sendall(b"the other way is free")
    assert read_exactly(sender, 21) == b"the other way is free"
    intact = read_exactly(receiver, len(sent)) == sent
    assert intact


@pytest.mark.parametrize("kind", ["IPv6", "unix", "name"])
def test_each_kind_of_upstream_address(lulld, upstream, tmp_path_factory, kind):
    where = {"IPv6": {"host": "::1"}, "unix": {"path": tmp_path_factory.mktemp("u") / "s"}}
    server = upstream(echo, **where.get(kind, {}))
    daemon = lulld(proxy_to(f"localhost:{server.port}" if kind == "name" else server, silence=0))
    assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")

    client = exchange(daemon.connect())
    assert daemon.stop() == 0
    assert read_to_end(client) == (b"", "eof")


def test_a_unix_upstream_that_is_still_reading_is_not_idle(lulld, upstream, tmp_path_factory):
    def read_slowly(sock):
        for _ in range(12):
            sock.recv(1000, socket.MSG_WAITALL)
            time.sleep(0.1)
        sock.sendall(b"done")

    server = upstream(read_slowly, path=tmp_path_factory.mktemp("u") / "s")
    client = lulld(proxy_to(server, idle_timeout=0.5)).connect()
    for _ in range(12):
        client.sendall(b"x" * 1000)
        time.sleep(0.01)  # The kernel shows progress only as a whole write is read.

    assert read_to_end(client) == (b"done", "eof")


def test_the_next_upstream_gets_what_the_client_sent_meanwhile(lulld, upstream, cleanup):
    dead = [refusing(), "unix:/nonexistent/socket", cleanup.enter_context(blackhole())]
    daemon = lulld(proxy_to(*dead, upstream(named(b"alive ")), connect_timeout=0.5))
    began = time.monotonic()

    assert say_and_leave(daemon.connect()) == (b"alive hello\n", "eof")
    assert time.monotonic() - began >= 0.49
    for address, cause in zip(dead, ["refused", "No such file", "timed out"]):
        daemon.wait_log(f"^warning: upstream down service=proxy upstream={address}: .*{cause}")


def test_with_no_upstream_to_be_reached_the_client_is_reset(lulld):
    daemon = lulld(proxy_to(refusing(), refusing()))
    assert is_turned_away(daemon.port)
    daemon.wait_log(r"^warning: proxy: no upstream could be reached for 127\.0\.0\.1:")
    assert daemon.stop() == 0


def test_a_stop_waits_for_a_connect_and_its_failover(lulld, upstream, cleanup):
    daemon = lulld(proxy_to(cleanup.enter_context(blackhole()), upstream(echo), silence=0,
                            connect_timeout=1, last_call=0), quiet=0, timeout=20)
    client = daemon.connect()
    client.sendall(b"hello")
    wait_for_channels(daemon, "connect")

    assert daemon.stop() == 0
    assert read_to_end(client) == (b"hello", "eof")


@pytest.mark.parametrize("request_", [b"", b"early"])
def test_the_handshake_ends_with_a_waiting_request_or_else_at_once(lulld, upstream, request_):
    server = upstream()
    daemon = lulld(proxy_to(server))
    with paused(daemon):
        client = daemon.connect()
        client.sendall(request_)
    far = server.accept()
    assert read_exactly(far, len(request_)) == request_

    info = far.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
    (first_round_trip_us,), (segments,) = (struct.unpack_from("I", info, at) for at in (148, 140))
    assert segments == 2  # The SYN, and an ACK that carries the request if there is one.
    assert first_round_trip_us < 190_000  # An ACK that waits in vain goes after 200 ms.
