"""Clients that trickle, never read or never rest cost bounded memory and starve nobody."""

import contextlib
import resource
import select
import socket

import pytest

from support.build import module
from support.config import MIB
from support.daemon import assert_stops_cleanly
from support.ports import free_port
from support.prefixes import limited
from support.procfs import threads, wake_ups
from support.sockets import exchange, fill, read_to_end
from support.status import buffered_bytes
from support.traffic import Flow
from support.waiting import PATIENCE, wait_until

CROWD = 10_000


def start_capped(managed, timeout):
    """Starts a line echo that may buffer 16 MiB, in a process that cannot have more than 128 MiB.

    Its sockets inherit a small send buffer, so that unread output piles up in lulld and not in the
    kernel.
    """
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < CROWD + 1000:
        pytest.skip(f"the descriptor limit has no room for {CROWD} clients")
    listener = socket.create_server(("127.0.0.1", free_port()), backlog=4096)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    service = {"handler": "echo", "framing": "line", "listen": "%s:%d" % listener.getsockname()}
    manager = managed(service, max_buffered="16MiB", quiet=0, timeout=timeout)
    manager.store("echo", listener.detach())
    return manager.start(prefix=limited("data", 128 * MIB)).daemon


def connect_crowd(daemon, cleanup):
    clients = [cleanup.enter_context(socket.socket()) for _ in range(CROWD)]
    for client in clients:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", daemon.port))
    return clients


def count_resets(clients):
    poller = select.poll()
    for client in clients:
        poller.register(client, 0)
    return len(poller.poll(0))


def channels(daemon):
    return daemon.ctl_json("status")["channels"]


@pytest.mark.plain
def test_ten_thousand_that_trickle_are_all_answered(managed, cleanup):
    capped = start_capped(managed, timeout=60)
    clients = connect_crowd(capped, cleanup)
    for byte in b"ab\n":
        exchange(capped.connect()).close()
        for client in clients:
            client.send(bytes([byte]))
    assert all(client.recv(16) == b"ab\n" for client in clients)
    assert capped.stop() == 0


@pytest.mark.plain
@pytest.mark.parametrize("ending", [b"", b"\n"], ids=["never finish", "never read"])
def test_ten_thousand_that_hoard_are_held_to_max_buffered(managed, cleanup, ending):
    capped = start_capped(managed, timeout=2)
    bystander, clients = exchange(capped.connect()), connect_crowd(capped, cleanup)
    for client in clients:
        client.sendall(bytes(20_000) + ending)
    capped.wait_log(r"max_buffered")
    wait_until(lambda: buffered_bytes(capped) <= 16 * MIB, "the limit")
    wait_until(lambda: channels(capped) < CROWD / 4, "the hoarders to go")
    exchange(bystander)
    # While the crowd's bytes still pour in, a long message may be the one that has waited longest.
    wait_until(lambda: wake_ups(capped, 0.1) == 0, "the crowd to be read")
    exchange(bystander, bytes(100_000) + b"\n")
    assert int(threads(capped)[0]["VmHWM"].split()[0]) < 64 * 1024
    assert not capped.grep(r"memory")

    assert capped.stop() == 75
    assert read_to_end(bystander) == (b"", "eof")
    assert count_resets(clients) == CROWD


def test_max_buffered_resets_the_stalled_and_spares_one_that_reads(lulld, cleanup):
    daemon = lulld({"handler": "echo", "framing": "line"}, {"name": "raw", "handler": "echo"},
                   max_buffered="2MiB", workers=1)
    reader = daemon.connect("raw")
    with Flow(reader, reader, read_pause=0) as flow:
        stalled = [cleanup.enter_context(daemon.connect()) for _ in range(12)]
        for client in stalled:
            with contextlib.suppress(ConnectionError):
                fill(client, bytes(MIB // 2))
            flow.wait_for_progress()
        wait_until(lambda: count_resets(stalled) >= 8, "resets")
    assert count_resets(stalled) < len(stalled)


def test_max_buffered_is_for_all_workers_together(lulld, cleanup):
    daemon = lulld({"handler": "echo", "framing": "line"}, max_buffered="1MiB", workers=4)
    stalled = [cleanup.enter_context(exchange(daemon.connect())) for _ in range(4)]
    for client in stalled:
        with contextlib.suppress(ConnectionError):
            fill(client, bytes(400_000))
    wait_until(lambda: count_resets(stalled) >= 2, "resets")
    assert daemon.wait_log(r"max_buffered")


def test_one_busy_channel_does_not_starve_the_rest_of_its_worker(lulld, echoing):
    daemon = lulld(echoing, workers=1, quiet=0)
    busy = daemon.connect()
    with Flow(busy, busy, read_pause=0) as flow:
        for _ in range(50):
            flow.wait_for_progress()
            exchange(daemon.connect()).close()
    assert_stops_cleanly(daemon)


def test_a_backlog_of_slow_messages_does_not_starve_the_rest_of_its_worker(lulld):
    daemon = lulld({"module": module("unruly")}, workers=1)
    busy, other = daemon.connect(), daemon.connect()
    busy.sendall(b"block 5\n" * 7000)
    daemon.wait_log(r"blocking")
    assert exchange(other)


def test_a_flood_of_tasks_does_not_starve_the_channels(lulld):
    daemon = lulld({"module": module("unruly"), "behaviour": "repost"}, workers=1)
    for _ in range(100):
        exchange(daemon.connect()).close()
    assert daemon.ctl("reload").returncode == 0
