"""Steps 3 and 6 of the drain: a channel closes once it has settled and been silent."""

import random
import socket
import time

import pytest

from support.config import MIB, proxy_to
from support.daemon import begin_stop
from support.sockets import exchange, fill, read_exactly, read_to_end, say_and_leave, stays_silent
from support.status import wait_for_channels
from support.traffic import Background
from support.upstreams import echo, slow_reply
from support.waiting import wait_until

pytestmark = pytest.mark.quick


def test_24_mib_reach_a_slow_reader(lulld, echoing):
    daemon = lulld(echoing, quiet=0.5, timeout=20)
    client, data, received = daemon.connect(), random.randbytes(24 * MIB), bytearray()

    with Background(lambda: client.sendall(data)):
        for mebibyte in range(24):
            received += read_exactly(client, MIB)
            if mebibyte == 0:
                begin_stop(daemon)
            time.sleep(0.02)

    assert read_to_end(client) == (b"", "eof")
    assert received == data
    assert daemon.wait() == 0


def test_100_idle_connections_take_the_quiet_period(lulld, echoing):
    daemon = lulld(echoing, quiet=0.5, timeout=10)
    clients = [exchange(daemon.connect()) for _ in range(100)]

    assert daemon.stop() == 0
    assert [read_to_end(client) for client in clients] == [(b"", "eof")] * 100
    report = daemon.report
    assert 500 <= report.pop("elapsed_ms") < 1500
    assert report == {"reason": "quiet", "channels_closed": 100, "closed_on_silence": 100,
                      "channels_cut": 0, "bytes_unsent": 0, "bytes_refused": 0, "tasks_run": 0,
                      "tasks_dropped": 0, "closed_on_guess": 0, "channels_no_upstream": 0}


@pytest.mark.parametrize("quiet", [0, 1])
def test_with_no_clients_a_stop_takes_the_quiet_period_despite_health_checks(
        lulld, upstream, quiet):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, health_interval=0.05), quiet=quiet, timeout=30)
    wait_until(lambda: server.accepted, "a health check")

    assert daemon.stop() == 0
    assert daemon.report["reason"] == "quiet"
    assert quiet <= daemon.report["elapsed_ms"] / 1000 < quiet + 0.9


def test_a_slow_reply_arrives_whole_and_then_the_stream_ends(lulld, upstream):
    daemon = lulld(proxy_to(upstream(slow_reply(1)), silence=0.1), timeout=10)
    client = daemon.connect()
    client.sendall(b"think")
    wait_for_channels(daemon, "reply")

    assert daemon.stop() == 0
    assert read_to_end(client) == (b"think", "eof")


def test_silence_before_the_stop_counts(lulld):
    daemon = lulld({"handler": "echo", "silence": 1}, quiet=0, timeout=10)
    client = exchange(daemon.connect())
    assert stays_silent(client, 1)

    assert daemon.stop() == 0
    assert daemon.report["elapsed_ms"] < 900
    assert read_to_end(client) == (b"", "eof")


@pytest.mark.parametrize("handler, keys, quiet, timeout, silence", [
    ("echo", {}, 0.4, 20, 0.4),
    ("echo", {}, 1.6, 1.6, 0.4),
    ("proxy", {"last_call": 0}, 0, 20, 0.5),
    ("proxy", {"last_call": 0}, 3, 3, 0.3),
    ("proxy", {"silence": 0.7}, 0, 20, 0.7),
], ids=["the quiet period", "a quarter of the timeout", "the proxy's least",
        "a tenth of the timeout for a guess", "as set"])
def test_how_long_a_channel_must_be_silent(lulld, upstream, handler, keys, quiet, timeout, silence):
    service = proxy_to(upstream(echo)) if handler == "proxy" else {"handler": "echo"}
    daemon = lulld({**service, "last_call": timeout, **keys}, quiet=quiet, timeout=timeout)
    client, before = daemon.connect(), time.monotonic()
    exchange(client)
    begin_stop(daemon)

    assert read_to_end(client) == (b"", "eof")
    assert silence - 0.01 <= time.monotonic() - before < silence + 1


def test_a_client_that_leaves_is_not_counted_as_silent(lulld):
    daemon = lulld({"handler": "echo", "silence": 30}, quiet=0, timeout=60)
    say_and_leave(daemon.connect())
    wait_for_channels(daemon)
    client = exchange(daemon.connect())
    begin_stop(daemon)
    assert say_and_leave(client) == (b"hello\n", "eof")

    assert daemon.wait() == 0
    assert (daemon.report["channels_closed"], daemon.report["closed_on_silence"]) == (1, 0)


def test_half_a_message_is_read_to_its_end_and_answered(lulld):
    daemon = lulld({"handler": "echo", "framing": "line", "silence": 0}, quiet=0, timeout=20)
    client = daemon.connect()
    client.sendall(b"first half, ")
    wait_for_channels(daemon, "message")
    begin_stop(daemon)
    assert stays_silent(client)

    client.sendall(b"second half\n")
    assert read_to_end(client) == (b"first half, second half\n", "eof")
    assert daemon.wait() == 0


def test_output_that_only_the_kernel_holds_is_waited_for(lulld):
    daemon = lulld({"handler": "echo", "silence": 0}, quiet=0, timeout=20)
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", daemon.port))
    sent = fill(client, random.randbytes(32 * 1024))
    wait_for_channels(daemon, "output")
    begin_stop(daemon)
    time.sleep(0.3)

    assert wait_for_channels(daemon, "output")[0]["bytes_unsent"] > 0
    assert read_to_end(client) == (sent, "eof")
    assert daemon.wait() == 0


def test_the_proxy_half_closes_the_upstream_and_relays_what_still_comes(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, silence=0.1), timeout=20)
    client, backend = daemon.connect(), server.accept()
    backend.sendall(b"the start, ")
    begin_stop(daemon)

    assert read_to_end(backend) == (b"", "eof")
    wait_for_channels(daemon, "upstream_end")
    backend.sendall(b"and the rest")
    backend.close()
    assert read_to_end(client) == (b"the start, and the rest", "eof")
    assert daemon.wait() == 0


def test_a_one_way_service_owes_no_reply(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, expects_reply=False, silence=0.1), timeout=60)
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"a log line\n")
    begin_stop(daemon)

    assert read_to_end(backend) == (b"a log line\n", "eof")
    backend.close()
    assert read_to_end(client) == (b"", "eof")
    assert daemon.wait() == 0
