"""What moves with a channel, by either way in."""

import random
import socket
import threading

import pytest

from support.build import module
from support.config import ECHO, proxy_to
from support.deployment import WAYS
from support.sockets import exchange, read_exactly, read_to_end, reset
from support.status import (buffered_bytes, channel_status, open_channels, service_status,
                            settled_status, wait_for_channel)
from support.traffic import Background, Flow
from support.upstreams import blackhole, echo
from support.waiting import wait_until

pytestmark = pytest.mark.parametrize("way", WAYS[:2])


def pair(daemon, backend):
    """A client of the proxy and the upstream's end of it."""
    return daemon.connect("proxy"), backend.accept()


def test_clients_in_the_accept_queue(deploy, way):
    deployment = deploy(way, {**ECHO, "max_connections": 1})
    clients = [exchange(deployment.daemon.connect())]
    clients += [deployment.daemon.connect() for _ in range(20)]

    deployment.hand_over()

    for client in clients:
        exchange(client).close()


def test_numbered_bytes_both_ways_with_every_buffer_full(deploy, upstream, way):
    backend = upstream()
    deployment = deploy(way, ECHO, proxy_to(backend))
    daemon = deployment.daemon
    looped, (client, server) = daemon.connect("echo"), pair(daemon, backend)

    with Flow(looped, looped, 60), Flow(client, server, 60), Flow(server, client, 60):
        for sock in looped, client:
            wait_for_channel(daemon, sock, "output")
        wait_until(lambda: buffered_bytes(daemon), "bytes held by lulld")
        deployment.hand_over()
        wait_until(lambda: buffered_bytes(daemon), "the bytes to be counted")


def test_a_large_message_half_received_and_then_half_sent(deploy, way):
    deployment = deploy(way, {**ECHO, "framing": "length", "max_message": "16MiB"})
    message = (12 << 20).to_bytes(4, "big") + random.randbytes(12 << 20)
    client = deployment.daemon.connect()

    client.sendall(message[:-1])
    deployment.hand_over()
    client.sendall(message[-1:])
    client.shutdown(socket.SHUT_WR)
    wait_for_channel(deployment.daemon, client, "output")
    deployment.hand_over()

    intact = read_to_end(client) == (message, "eof")
    assert intact


def test_a_channel_whose_socket_never_stirs_is_still_accounted_and_timed(deploy, way):
    framed = {**ECHO, "framing": "length", "max_message": "16MiB"}
    deployment = deploy(way, framed)
    daemon = deployment.daemon
    client = daemon.connect()
    client.sendall((12 << 20).to_bytes(4, "big") + bytes(12 << 20))
    wait_until(lambda: wait_for_channel(daemon, client, "output")["idle_ms"] > 300, "a standstill")

    deployment.hand_over()
    wait_until(lambda: buffered_bytes(daemon), "the bytes to be counted")
    daemon.configure({**framed, "idle_timeout": 0.3, "log_connections": True})
    deployment.hand_over()

    daemon.wait_log("^connection .* reason=idle")
    assert read_to_end(client)[1] == "reset"


def test_which_directions_have_ended(deploy, upstream, way):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend))
    ends = [pair(deployment.daemon, backend), pair(deployment.daemon, backend)[::-1]]
    for finished, talking in ends:
        finished.shutdown(socket.SHUT_WR)
        assert read_to_end(talking) == (b"", "eof")

    deployment.hand_over()

    for finished, talking in ends:
        talking.sendall(b"last words")
        talking.close()
        assert read_to_end(finished) == (b"last words", "eof")
    wait_until(lambda: deployment.daemon.ctl_json("status")["channels"] == 0)


def test_a_reset_still_crosses_a_pair(deploy, upstream, way):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend))
    ends = [pair(deployment.daemon, backend), pair(deployment.daemon, backend)[::-1]]

    deployment.hand_over()

    for failing, other in ends:
        reset(failing)
        assert read_to_end(other) == (b"", "reset")


def test_a_reply_that_is_owed_holds_the_next_stop(deploy, upstream, way):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend, silence=0))
    daemon = deployment.daemon
    (client, server), (idle, idle_server) = pair(daemon, backend), pair(daemon, backend)
    client.sendall(b"request")
    assert read_exactly(server, 7) == b"request"

    deployment.hand_over()

    assert channel_status(daemon, client)["waiting_for"] == "reply"
    with Background(daemon.stop):
        assert read_to_end(idle_server) == (b"", "eof")
        idle_server.close()
        server.sendall(b"reply")
        assert read_to_end(server) == (b"", "eof")
        server.close()
    assert daemon.status == 0
    assert [read_to_end(client), read_to_end(idle)] == [(b"reply", "eof"), (b"", "eof")]


def test_a_client_whose_upstream_is_not_connected_yet(deploy, upstream, cleanup, way):
    deployment = deploy(way, proxy_to(cleanup.enter_context(blackhole()), connect_timeout=0.5))
    daemon = deployment.daemon
    daemon.configure(proxy_to(*daemon.services[0]["upstreams"], upstream(echo),
                              connect_timeout=0.5))
    assert daemon.ctl("reload").returncode == 0
    clients = [daemon.connect() for _ in range(4)]
    for client in clients:
        client.sendall(b"early")

    deployment.hand_over()

    assert [read_exactly(client, 5) for client in clients] == [b"early"] * 4


def test_the_proxy_header_is_read_once_and_sent_once(deploy, upstream, way):
    header = b"PROXY TCP4 192.0.2.1 192.0.2.2 1111 2222\r\n"
    deployment = deploy(
        way, proxy_to(upstream(echo), accept_proxy_protocol=True, send_proxy_protocol="v1"))
    daemon = deployment.daemon
    begun, through = daemon.connect(), exchange(daemon.connect(), header + b"one")
    begun.sendall(header[:20])
    wait_for_channel(daemon, begun, "proxy_header")

    deployment.hand_over()

    exchange(through, b"two")
    exchange(begun, header[20:] + b"one", header + b"one")
    assert [c["peer"] for c in open_channels(daemon)] == ["192.0.2.1:1111"] * 2


def test_counters_ages_and_each_upstream_s_share(deploy, upstream, way):
    deployment = deploy(way, {**ECHO, "framing": "line", "log_connections": True},
                        proxy_to(upstream(echo), upstream(echo)))
    daemon = deployment.daemon
    clients = [exchange(daemon.connect(name)) for name in ["echo"] * 2 + ["proxy"] * 3]
    clients.pop(0).close()
    daemon.wait_log("^connection ")
    services, channel = settled_status(daemon)["services"], channel_status(daemon, clients[0])

    deployment.hand_over()

    for row in services[1]["upstreams"]:
        row["health"] = "unknown"  # That starts afresh.
    assert settled_status(daemon)["services"] == services
    moved = channel_status(daemon, clients[0])
    assert moved["age_ms"] > channel["age_ms"] and moved["idle_ms"] > channel["idle_ms"]
    exchange(clients[0]).close()
    daemon.wait_log("^connection .* bytes_received=12 bytes_sent=12 reason=peer")


def test_the_spool_stays_exact_under_writers_that_never_pause(deploy, way):
    deployment = deploy(way, {"handler": "spool", "path": "spooled"})
    daemon, sent, enough = deployment.daemon, {}, threading.Event()

    def write():
        with daemon.connect() as client:
            name = b"%d" % client.getsockname()[1]
            lines = sent[name] = []
            while not enough.is_set():
                batch = [b"%s %d\n" % (name, len(lines) + i) for i in range(20)]
                exchange(client, b"".join(batch), b"ok\n" * len(batch))
                lines += batch

    with Background(*[write] * 4):
        try:
            for _ in range(5):
                so_far = sum(map(len, list(sent.values())))
                wait_until(lambda: len(sent) == 4 and sum(map(len, sent.values())) > so_far)
                deployment.hand_over()
        finally:
            enough.set()

    stored = {}
    for line in (daemon.directory / "spooled").read_bytes().splitlines(keepends=True):
        stored.setdefault(line.split()[0], []).append(line)
    assert stored == sent
    assert not daemon.grep("torn")


def test_channels_spread_over_a_changed_number_of_workers(deploy, way):
    deployment = deploy(way, {"module": module("counter")})
    daemon = deployment.daemon
    clients = [exchange(daemon.connect(), b"a\n", b"1\n") for _ in range(20)]

    for count, workers in enumerate([1, 5], 2):
        daemon.configure(workers=workers)
        deployment.hand_over()
        for client in clients:
            exchange(client, b"a\n", b"%d\n" % count)
        used = {channel["worker"] for channel in open_channels(daemon)}
        assert used == set(range(workers))
    assert service_status(daemon, "counter")["messages"] == 3 * len(clients)
