"""What echo and the proxy have in common: every byte, in order, in bounded memory."""

import random
import socket
import subprocess
from pathlib import Path

import pytest

from support.build import module
from support.config import MIB, proxy_to
from support.ports import free_port
from support.real_servers import find
from support.sockets import connect, exchange, fill, read_to_end, reset, say_and_leave
from support.status import buffered_bytes, open_channels, wait_for_channels
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until


@pytest.mark.quick
def test_streams_on_every_worker_come_back_intact(lulld, echoing):
    daemon = lulld(echoing, workers=3)
    clients = [daemon.connect() for _ in range(3)]
    flows = [Flow(client, client, read_pause=0) for client in clients]
    wait_until(lambda: all(flow.progress > 200 for flow in flows), "traffic")

    assert {c["worker"] for c in open_channels(daemon)} == {0, 1, 2}
    for flow in flows:
        flow.finish()


def test_a_client_that_never_reads_is_held_back_and_loses_nothing(lulld, echoing):
    daemon = lulld(echoing, workers=1)
    client, data = daemon.connect(), random.randbytes(MIB) * 128
    sent = fill(client, memoryview(data))

    assert len(sent) < len(data)
    assert buffered_bytes(daemon) <= 2 * MIB
    exchange(daemon.connect())
    client.shutdown(socket.SHUT_WR)
    received, ending = read_to_end(client)
    assert (received == sent, ending) == (True, "eof")


def test_clients_that_vanish_leave_nothing_behind(lulld, echoing):
    daemon = lulld(echoing)
    idle, blocked = exchange(daemon.connect()), daemon.connect()
    fill(blocked, memoryview(bytes(128 * MIB)))
    reset(idle)
    reset(blocked)

    wait_for_channels(daemon)
    assert buffered_bytes(daemon) == 0


def test_the_end_is_sent_though_another_process_has_a_copy_of_the_socket(lulld, echoing):
    daemon = lulld(echoing, {"name": "parent", "module": module("unruly")})
    client = exchange(daemon.connect())
    exchange(daemon.connect("parent"), b"fork\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == (b"", "eof")


@pytest.mark.parametrize("listen, host", [("[::1]", "::1"), ("localhost", "127.0.0.1")])
def test_listening_on_ipv6_and_on_a_name(lulld, echoing, listen, host):
    port = free_port()
    lulld({**echoing, "listen": f"{listen}:{port}"})
    assert say_and_leave(connect(port, host)) == (b"hello\n", "eof")


def congestion_control(which):
    """The words that describe the one connection that matches, among them its algorithm."""
    return subprocess.check_output(
        [find("ss"), "-Htni", "state", "established", which], text=True).split()


def test_only_loopback_addresses_give_up_the_system_s_congestion_control(lulld, upstream):
    usual = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    server, port = upstream(echo), free_port()
    wildcard = {"handler": "echo", "listen": f"0.0.0.0:{port}", "allow": ["127.0.0.0/8"]}
    daemon = lulld(proxy_to(server), wildcard)

    with exchange(daemon.connect()), exchange(connect(port)):
        assert "reno" in congestion_control(f"sport = :{daemon.port}")
        assert "reno" in congestion_control(f"dport = :{server.port}")
        assert usual in congestion_control(f"sport = :{port}")


@pytest.mark.parametrize("size", [3, 100_000], ids=["copied", "spliced"])
def test_an_urgent_byte_stays_in_the_stream(lulld, echoing, size):
    client, before = lulld(echoing).connect(), b"a" * size
    for _ in range(3):
        client.sendall(before)
        client.send(b"!", socket.MSG_OOB)
        exchange(client, b"def", before + b"!def")


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_an_urgent_byte_from_the_upstream_does_too(lulld, upstream, tmp_path, family):
    server = upstream(path=tmp_path / "s") if family == "unix" else upstream()
    client, backend = lulld(proxy_to(server)).connect(), server.accept()
    backend.sendall(b"abc")
    try:
        backend.send(b"!", socket.MSG_OOB)
    except OSError:
        pytest.skip("this kernel's unix sockets have no urgent data")
    backend.sendall(b"def")
    backend.close()
    assert read_to_end(client) == (b"abc!def", "eof")
