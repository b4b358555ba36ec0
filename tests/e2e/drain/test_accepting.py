"""The delay, and step 1 of the drain: whoever has connected is served, and nobody later."""

import random
import signal
import socket
import time

import pytest

from support.build import SANITIZE, shim
from support.daemon import begin_stop, paused
from support.sockets import exchange, is_refused, read_to_end, say_and_leave
from support.waiting import wait_until


@pytest.mark.parametrize("last_call", [0, 2])
def test_100_clients_in_the_accept_queue_are_all_answered(lulld, echoing, last_call):
    daemon = lulld({**echoing, "last_call": last_call}, timeout=10)
    with paused(daemon):
        clients = [daemon.connect() for _ in range(100)]
        for number, client in enumerate(clients):
            client.sendall(b"%d\n" % number)
        daemon.signal(signal.SIGTERM)

    for number, client in enumerate(clients):
        assert read_to_end(client) == (b"%d\n" % number, "eof")
    assert daemon.wait() == 0
    assert (daemon.report["channels_closed"], daemon.report["bytes_refused"]) == (100, 0)


def test_clients_held_back_by_max_connections_are_answered_too(lulld):
    daemon = lulld({"handler": "echo", "max_connections": 1})
    first, *waiting = [exchange(daemon.connect())] + [daemon.connect() for _ in range(5)]
    for client in waiting:
        client.sendall(b"waiting")

    assert daemon.stop() == 0
    assert read_to_end(first) == (b"", "eof")
    assert [read_to_end(client) for client in waiting] == [(b"waiting", "eof")] * 5


def test_later_clients_are_refused_while_open_channels_are_served(lulld):
    daemon = lulld({"handler": "echo", "silence": 30}, quiet=0, timeout=60)
    client = exchange(daemon.connect())
    begin_stop(daemon)

    wait_until(lambda: is_refused(daemon.port), "the listener to close")
    assert say_and_leave(client, b"still here") == (b"still here", "eof")
    assert daemon.wait() == 0


@pytest.mark.plain
def test_a_client_that_comes_as_the_listener_closes_is_not_counted_as_cut(prepare):
    daemon = prepare().start(env={"LD_PRELOAD": shim("latecomers")})

    assert daemon.stop() == 0
    assert daemon.report["channels_closed"] > 0


def test_a_new_channel_gets_its_first_exchange_after_last_call(lulld, echoing):
    daemon = lulld({**echoing, "silence": 5, "last_call": 0}, quiet=0, timeout=20)
    client = daemon.connect()
    begin_stop(daemon)
    wait_until(lambda: is_refused(daemon.port), "the listener to close")

    assert say_and_leave(client, b"first") == (b"first", "eof")
    assert daemon.wait() == 0


def visit(daemon):
    client = daemon.connect()
    client.sendall(b"hello")
    client.shutdown(socket.SHUT_WR)
    return client


def test_a_stop_at_any_moment_of_a_connect_storm_loses_nobody(prepare):
    daemon = prepare({"handler": "echo", "silence": 5}, quiet=0, timeout=20)
    for _ in range(20 if SANITIZE else 200):
        daemon.start()
        clients = [visit(daemon) for _ in range(random.randrange(1, 20))]
        in_time = len(clients)
        daemon.signal(signal.SIGTERM)
        try:
            for _ in range(20):
                clients.append(visit(daemon))
        except OSError:
            pass

        # The kernel resets a client that arrives between the last accept and the close. Any
        # gap before that would be one that lulld took and lost.
        endings = [read_to_end(client) for client in clients]
        answered = endings.count((b"hello", "eof"))
        assert answered >= in_time
        assert endings[answered:] == [(b"", "reset")] * (len(clients) - answered)
        assert daemon.wait() == 0
        daemon.close()


def test_during_the_delay_health_fails_and_new_clients_are_served(lulld):
    daemon = lulld({"handler": "echo"}, {"handler": "status"}, quiet=0, timeout=1, delay=1.5)

    def health():
        return say_and_leave(daemon.connect("status"), b"GET /healthz HTTP/1.0\r\n\r\n")[0]

    assert b" 200 " in health()
    began = begin_stop(daemon)
    assert b" 503 " in health()
    while time.monotonic() - began < 1:
        assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")
        time.sleep(0.02)

    assert daemon.wait() == 0
    assert time.monotonic() - began >= 1.5
    assert daemon.report["reason"] == "quiet"
    assert daemon.report["elapsed_ms"] < 1000, "the drain's clock starts after the delay"
