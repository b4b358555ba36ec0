"""Peers vanish, packets are lost and the name server is silent, in a network of the test's own."""

import ctypes
import random
import socket
import subprocess
import time

import pytest

from support.config import proxy_to
from support.daemon import assert_stops_cleanly, begin_stop
from support.prefixes import shell, unshare
from support.real_servers import find
from support.sockets import exchange, fill, is_turned_away, read_to_end
from support.status import wait_for_channels
from support.upstreams import echo
from support.waiting import PATIENCE

CLONE_NEWNET = 0x40000000


def run(program, *arguments):
    subprocess.run([find(program), *arguments], check=True)


@pytest.fixture(autouse=True)
def own_network():
    """Moves this thread, and so all that it starts, to a namespace with only a loopback device."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip("making a network namespace needs CAP_SYS_ADMIN")
        try:
            run("ip", "link", "set", "lo", "up", "mtu", "1500", "gso_max_size", "1500")
            run("nft", "add table ip t; add chain ip t in { type filter hook input priority 0; }")
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def drop(packets):
    run("nft", f"add rule ip t in {packets} drop")


def vanish(sock):
    """From now on nothing reaches this end of a connection, and nothing comes from it."""
    for direction in "sport", "dport":
        drop(f"tcp {direction} {sock.getsockname()[1]}")


def test_keep_alive_finds_a_vanished_client_and_a_vanished_upstream(lulld, upstream):
    server = upstream()
    daemon = lulld({"handler": "echo", "keepalive": 1}, proxy_to(server, keepalive=1), quiet=0)
    bystander, client, relayed = daemon.connect(), daemon.connect(), daemon.connect("proxy")
    far_end = server.accept()
    vanish(exchange(client))
    vanish(far_end)
    assert read_to_end(relayed) == (b"", "reset")
    wait_for_channels(daemon, "silence")
    assert_stops_cleanly(daemon, bystander)


def test_a_vanished_client_that_is_owed_nothing_does_not_hold_a_stop(lulld, echoing):
    daemon = lulld({**echoing, "silence": 0.1}, quiet=0, timeout=10)
    client = exchange(daemon.connect())
    wait_for_channels(daemon, "silence")
    vanish(client)
    assert daemon.stop() == 0
    assert daemon.report["reason"] == "quiet"


def test_a_vanished_client_that_is_owed_bytes_is_reported_as_cut(lulld, echoing):
    daemon = lulld({**echoing, "silence": 0}, quiet=0, timeout=1)
    bystander, client = exchange(daemon.connect()), exchange(daemon.connect())
    drop(f"tcp dport {client.getsockname()[1]}")
    client.sendall(b"never acknowledged\n")
    wait_for_channels(daemon, "silence", "output")
    assert daemon.stop() == 75
    assert (daemon.report["channels_cut"], daemon.report["bytes_unsent"]) == (1, 19)
    assert read_to_end(bystander) == (b"", "eof")


def test_a_drain_delivers_every_byte_while_one_packet_in_twenty_is_lost(lulld, echoing):
    daemon = lulld({**echoing, "silence": 5}, quiet=0, timeout=60)
    clients = {exchange(daemon.connect()): random.randbytes(1 << 18) for _ in range(4)}
    drop("numgen inc mod 20 == 0")
    for client, request in clients.items():
        clients[client] = fill(client, request)
    begin_stop(daemon)
    for client in clients:
        client.shutdown(socket.SHUT_WR)
    for client, request in clients.items():
        assert read_to_end(client) == (request, "eof")
    assert daemon.wait() == 0


def test_a_reply_survives_an_outage_that_is_longer_than_the_silence(lulld):
    daemon = lulld(quiet=0, timeout=15)
    client = exchange(daemon.connect())
    drop(f"tcp dport {client.getsockname()[1]}")
    client.sendall(b"lost at first\n")
    begin_stop(daemon)
    time.sleep(0.3)
    wait_for_channels(daemon, "output")
    run("nft", "flush chain ip t in")
    assert read_to_end(client) == (b"lost at first\n", "eof")
    assert daemon.wait() == 0


@pytest.fixture
def start_with_silent_name_server(cleanup):
    """Starts a daemon with `hosts` as its /etc/hosts. Returns the server's socket, unread."""
    server = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind(("127.0.0.1", 53))
    server.settimeout(PATIENCE)

    def start(daemon, hosts="", **options):
        files = {"hosts": hosts, "nsswitch.conf": "hosts: files dns\n",
                 "resolv.conf": "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n"}
        for name, text in files.items():
            (daemon.directory / name).write_text(text)
        mounts = "".join(f"mount --bind {daemon.directory / n} /etc/{n} && " for n in files)
        daemon.start(prefix=unshare("--mount") + shell(mounts + 'exec "$@"'), **options)
        return server
    return start


def test_a_name_server_that_falls_silent_holds_up_no_client_and_no_stop(
        prepare, upstream, start_with_silent_name_server):
    address = f"db.test:{upstream(echo).port}"
    daemon = prepare(proxy_to(address, resolve_interval=0.1, silence=0.25), quiet=0, timeout=1)
    server = start_with_silent_name_server(daemon, "127.0.0.1 db.test\n")
    exchange(daemon.connect()).close()
    (daemon.directory / "hosts").write_text("")
    time.sleep(0.1)
    client = exchange(daemon.connect())
    assert b"\2db\4test" in server.recv(512)
    before = time.monotonic()
    assert_stops_cleanly(daemon, client)
    assert time.monotonic() - before < 3


def test_an_upstream_whose_name_is_never_found_costs_only_its_own_clients(
        prepare, start_with_silent_name_server):
    daemon = prepare({"handler": "echo"}, proxy_to("db.test:1", connect_timeout=0.1),
                     quiet=0, timeout=1)
    start_with_silent_name_server(daemon)
    assert is_turned_away(daemon.ports["proxy"])
    assert daemon.ctl("reload").returncode == 0
    assert_stops_cleanly(daemon)


def test_a_start_that_waits_for_a_listeners_name_can_be_stopped(
        prepare, start_with_silent_name_server):
    daemon = prepare({"handler": "echo", "listen": "me.test:7007"}, quiet=0, timeout=0.3)
    start_with_silent_name_server(daemon, ready=False).recv(512)
    assert daemon.stop() in (0, 75)
    assert daemon.report["channels_cut"] == 0 and not daemon.grep(r"^ready ")
