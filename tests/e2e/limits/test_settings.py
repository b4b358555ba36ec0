"""What every service offers: limits, keep-alive, allow and deny lists, and the connection log."""

import re
import socket
import subprocess
import time
from collections import Counter

import pytest

from support.commands import check_config
from support.config import proxy_to
from support.daemon import fields
from support.ports import free_port
from support.procfs import cpu_seconds
from support.real_servers import find
from support.sockets import (connect, exchange, is_turned_away, read_exactly, read_to_end, reset,
                             say_and_leave, stays_silent)
from support.upstreams import echo
from support.waiting import wait_until


@pytest.mark.quick
def test_clients_past_max_connections_wait_for_a_place(lulld, echoing):
    daemon = lulld({**echoing, "max_connections": 2}, {"name": "other", "handler": "echo"})
    first, second = exchange(daemon.connect()), exchange(daemon.connect())
    third, fourth = daemon.connect(), daemon.connect()
    third.sendall(b"3")
    fourth.sendall(b"4")
    assert stays_silent(third)
    exchange(daemon.connect("other"))
    before = cpu_seconds(daemon)
    assert stays_silent(third, 0.3)
    assert cpu_seconds(daemon) - before < 0.05

    first.close()
    assert third.recv(1) == b"3"
    assert stays_silent(fourth, 0.1)
    reset(second)
    assert fourth.recv(1) == b"4"


@pytest.mark.quick
def test_100_clients_with_room_for_64_descriptors_are_served_in_turn(prepare, echoing):
    daemon = prepare(echoing).start(prefix=["prlimit", "--nofile=64"])
    early = exchange(daemon.connect())
    clients = [daemon.connect() for _ in range(100)]
    for client in clients:
        client.sendall(b"hello")
    daemon.wait_log(r"^warning: .*descriptors")

    before = cpu_seconds(daemon)
    assert stays_silent(clients[-1], 0.5)
    assert cpu_seconds(daemon) - before < 0.2
    exchange(early)
    for client in clients:
        with client:
            assert read_exactly(client, 5) == b"hello"
    daemon.wait_log("^warning: ")
    assert len(daemon.grep(r"^warning: ")) == 1


@pytest.mark.quick
def test_idle_timeout_counts_from_the_last_byte(lulld, echoing):
    daemon = lulld({**echoing, "idle_timeout": 0.6, "log_connections": True})
    client = daemon.connect()
    for _ in range(4):
        assert stays_silent(client, 0.18)
        last = time.monotonic()
        exchange(client)

    assert read_to_end(client) == (b"", "eof")
    assert time.monotonic() - last >= 0.59
    client.close()
    assert fields(daemon.wait_log(r"^connection "))["reason"] == "idle"


@pytest.mark.quick
def test_idle_timeout_resets_a_channel_whose_reply_never_came(lulld, upstream):
    server = upstream()
    client = lulld(proxy_to(server, idle_timeout=0.3)).connect()
    client.sendall(b"request")
    assert read_to_end(client) == (b"", "reset")
    assert read_to_end(server.accept()) == (b"request", "reset")


@pytest.mark.parametrize("keys, timer", [
    ({}, r"timer:\(keepalive,(1min|[345]\d(sec|\.))"),
    ({"keepalive": "10m"}, r"timer:\(keepalive,(9|10)min"),
    ({"keepalive": 0}, None)], ids=["default", "set", "off"])
@pytest.mark.parametrize("moves_at_once", [False, True])
def test_keep_alive_on_both_sides(lulld, upstream, keys, timer, moves_at_once):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, **keys))

    def timers():
        sockets = subprocess.check_output(
            [find("ss"), "-Htno", "state", "established",
             f"( sport = :{daemon.port} or dport = :{server.port} )"], text=True).splitlines()
        return [bool(re.search(timer or "timer", line)) for line in sockets]

    with exchange(daemon.connect()):
        if moves_at_once:
            assert daemon.upgrade() == 0
        wait_until(lambda: timers() == [bool(timer)] * 2, "the kernel's timers")


@pytest.mark.quick
def test_deny_wins_over_allow_and_a_denied_client_never_reaches_the_upstream(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, allow=["127.0.0.0/30", "127.0.1.1"], deny=["127.0.0.2"]))
    for source in "127.0.0.2", "127.0.0.4", "127.0.1.2":
        assert is_turned_away(daemon.port, source=source)
    for source in "127.0.0.1", "127.0.0.3", "127.0.1.1":
        exchange(connect(daemon.port, source=source))

    assert server.accepted == 3
    assert daemon.ctl_json("status")["services"][0]["channels_denied"] == 3


def test_lists_of_ipv6_networks(lulld):
    daemon = lulld(*({"name": name, "handler": "echo", "listen": f"[::1]:{free_port()}", **keys}
                     for name, keys in [("allowed", {"allow": ["::/64"]}),
                                        ("denied", {"deny": ["::1"]}),
                                        ("unlisted", {"allow": ["0.0.0.0/0"]})]))
    exchange(connect(daemon.ports["allowed"], "::1"))
    assert is_turned_away(daemon.ports["denied"], "::1")
    assert is_turned_away(daemon.ports["unlisted"], "::1")


@pytest.mark.quick
def test_the_connection_log_line(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, log_connections=True), {"handler": "echo"})
    say_and_leave(daemon.connect("echo"))
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"12345")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(backend) == (b"12345", "eof")
    assert stays_silent(client, 0.1)
    backend.sendall(b"123")
    backend.close()

    line = fields(daemon.wait_log(r"^connection "))
    assert line.pop("duration_ms") >= 99
    assert line == {"service": "proxy", "peer": "%s:%d" % client.getsockname(), "reason": "peer",
                    "bytes_received": 5, "bytes_sent": 3, "upstream": server.address}


def test_every_connection_is_logged_with_its_reason(lulld):
    daemon = lulld({"handler": "echo", "framing": "line", "log_connections": True}, timeout=1)
    for _ in range(50):
        say_and_leave(daemon.connect())
    reset(exchange(daemon.connect()))
    with exchange(daemon.connect()), daemon.connect() as stalled:
        stalled.sendall(b"half a line")
        assert daemon.stop() == 75

    reasons = Counter(fields(line)["reason"] for line in daemon.grep(r"^connection "))
    assert reasons == {"peer": 50, "reset": 1, "drain": 1, "cut": 1}


@pytest.mark.parametrize("listen, target, keys, warns", [
    ("0.0.0.0", "127.0.0.1:6379", {}, True),
    ("[::]", "localhost:6379", {}, True),
    ("0.0.0.0", "unix:/run/redis.sock", {}, True),
    ("0.0.0.0", "[::1]:6379", {"deny": ["10.0.0.0/8"]}, True),
    ("0.0.0.0", "127.0.0.1:6379", {"allow": ["10.0.0.0/8"]}, False),
    ("0.0.0.0", "10.0.0.1:6379", {}, False),
    ("127.0.0.1", "127.0.0.1:6379", {}, False),
    ("localhost", "127.0.0.1:6379", {}, False)])
def test_check_warns_of_a_public_way_to_a_local_upstream(prepare, listen, target, keys, warns):
    daemon = prepare(proxy_to(target, listen=f"{listen}:6380", **keys))
    result = check_config(daemon.config)
    assert result.returncode == 0
    assert bool(re.match(r"warning: proxy: .*allow", result.stderr)) == warns
