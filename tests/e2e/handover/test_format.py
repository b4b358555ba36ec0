"""Version 1 of the format: a recorded sample, and a peer that knows only docs/handover.md."""

import os
import socket
import struct
import sys
import time
from pathlib import Path

import pytest

from support.build import module
from support.deployment import MESSAGES
from support.sockets import connect, exchange, is_refused, read_exactly, read_to_end
from support.status import open_channels, service_status
from support.waiting import PATIENCE

pytestmark = pytest.mark.quick

SERVICES = [
    {"handler": "echo", "framing": "line"}, {"handler": "proxy", "upstreams": ["127.0.0.1:19874"]},
    {"handler": "status"}, {"module": module("counter")}, {"handler": "spool", "path": "spooled"},
    {"name": "resting", "handler": "echo"}]
PROBE_OPENED_MS = 0x095664  # A status channel lives for 10 s, so the sample's is made young again.


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def string(data):
    return numbers(len(data)) + data


def message(name, records=b""):
    return b"lulld-ho" + numbers(1, MESSAGES[name], len(records)) + records


def read_sample():
    """Its messages: the estate, channels with seven sockets, and two of counts."""
    paragraphs = Path(__file__).with_name("handover_v1.sample").read_text().split("\n\n")[1:]
    then, now = numbers(PROBE_OPENED_MS), numbers(int(time.monotonic() * 1000))
    return [bytes.fromhex(text.partition("\n")[2]).replace(then, now) for text in paragraphs]


def send(wire, data, sockets=()):
    with open(os.memfd_create("records"), "wb", buffering=0) as records:
        files = [records, *sockets] if records.write(data[32:]) else []
        socket.send_fds(wire, [data[:32]], [file.fileno() for file in files])


def receive(wire):
    data, fds, _, _ = socket.recv_fds(wire, 64, 1)
    for fd in fds:
        data += os.pread(fd, 1 << 16, 0)
        os.close(fd)
    return data


@pytest.fixture
def connections(cleanup):
    """Seven connections to stand for the sample's: lulld's ends, and their peers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peers = [cleanup.enter_context(connect(listener.getsockname()[1])) for _ in range(7)]
        ends = [cleanup.enter_context(listener.accept()[0]) for _ in peers]
    for end in ends:
        end.setblocking(False)
    return ends, peers


@pytest.fixture
def greeted(prepare, cleanup):
    """A lulld that takes the test for its predecessor and has said hello; and the wire."""
    daemon = prepare(*SERVICES)
    wire, theirs = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
    wire.settimeout(PATIENCE)
    daemon.start(ready=False, cwd=daemon.directory, pass_fds=[theirs.fileno()],
                 env={"LULLD_UPGRADE_FD": str(theirs.fileno()), "LULLD_HANDOVER_VERSION": "1"})
    theirs.close()
    assert receive(wire) == message("hello", numbers(daemon.pid))
    return daemon, wire


@pytest.fixture
def successor(greeted):
    """The same, once it has made its offer."""
    daemon, wire = greeted
    with socket.create_server(("127.0.0.1", daemon.port)) as listener:
        send(wire, message("listeners", numbers(0) + string(b"")), [listener])
        inode = numbers(os.fstat(listener.fileno()).st_ino)
    send(wire, read_sample()[0])
    offer = receive(wire)
    assert offer[:24] == message("offer")[:24] and offer[40:48] == inode
    assert string(b"echo") + string(b"echo 1 0 0") + string(b"proxy") * 2 in offer
    return daemon, wire


def assert_goes_on_from_the_sample(daemon, peers):
    slow, halfway, client, server, probe, counter, spool = peers
    assert service_status(daemon, "counter").items() >= {
        "channels": 1, "channels_accepted": 1, "bytes_received": 4, "messages": 2}.items()
    assert is_refused(daemon.ports["resting"])
    assert read_exactly(slow, 24) == b"." * 16 + b" unsent\n"
    exchange(halfway, b"o\n", b"two\n")
    exchange(probe, b"st: x\r\n\r\n", b"HTTP/1.1 200 OK\r\n")
    exchange(counter, b"c\n", b"3\n")
    exchange(spool, b"o\n", b"ok\n")
    assert (daemon.directory / "spooled").read_text() == "two\n"

    [pair] = (c for c in open_channels(daemon) if c["service"] == "proxy")
    assert pair.items() >= {"peer": "127.0.0.1:56216", "upstream": "127.0.0.1:19874",
                            "waiting_for": "reply"}.items()
    server.sendall(b"reply")
    server.close()
    assert read_to_end(client) == (b"reply", "eof")


def test_the_sample_is_collected_after_a_restart(managed, connections):
    manager, (ends, peers) = managed(*SERVICES), connections
    wire, carrier = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with wire:
        for index, data in enumerate(read_sample()):
            send(wire, data, ends if index == 1 else ())
    for end in ends:
        end.close()
    manager.store("lulld-carrier", carrier.detach())

    manager.start(cwd=manager.daemon.directory)

    assert_goes_on_from_the_sample(manager.daemon, peers)


def test_the_sample_is_taken_in_an_upgrade(successor, connections):
    (daemon, wire), (ends, peers) = successor, connections
    _, channels, counts, _ = read_sample()

    send(wire, channels, ends)
    send(wire, counts)
    assert receive(wire) == message("taken")
    for end in ends:
        end.close()
    assert receive(wire) == message("serving")
    send(wire, message("promoted"))
    assert receive(wire) == message("ready")

    assert_goes_on_from_the_sample(daemon, peers)


def test_a_listener_that_a_stop_has_closed_on_its_way_is_not_called_malformed(greeted):
    daemon, wire = greeted
    with socket.create_server(("127.0.0.1", daemon.port)) as listener:
        listener.shutdown(socket.SHUT_RD)
        send(wire, message("listeners", numbers(0) + string(b"")), [listener])

    assert b"a stop called it off" in receive(wire)
    assert daemon.wait() == 1


@pytest.mark.parametrize("fault", ["version", "magic", "size", "record", "socket"])
def test_a_damaged_sample_is_refused_with_its_sockets_untouched(successor, connections, fault):
    (daemon, wire), (ends, peers) = successor, connections
    channels = read_sample()[1]
    for peer in peers:
        peer.sendall(b"unread\n")

    send(wire, {"version": channels[:8] + numbers(2) + channels[16:],
                "magic": b"L" + channels[1:],
                "size": channels[:-1],
                "record": message("channels", channels[32:-1])}.get(fault, channels),
         ends[:-1] if fault == "socket" else ends)

    refusal = receive(wire)
    assert refusal[:24] == message("refused")[:24] and refusal[32:40] == numbers(1)
    assert (b"unknown version" if fault == "version" else b"malformed") in refusal
    assert daemon.wait() == 1
    for end, peer in zip(ends, peers):
        assert end.recv(64) == b"unread\n"
        end.sendall(b"first")
        assert peer.recv(64) == b"first"


OFFERER = """
import os, socket, struct
wire = socket.socket(fileno=int(os.environ["LULLD_UPGRADE_FD"]))
for kind, records in (1, struct.pack("<Q", os.getpid())), (4, {offer!r}):
    os.write(fd := os.memfd_create("records"), records)
    socket.send_fds(wire, [b"lulld-ho" + struct.pack("<3Q", 1, kind, len(records))], [fd])
while wire.recv(64):
    pass
"""


@pytest.mark.parametrize("offer", [string(bytes(7)), string(bytes(9)), string(b"") + string(b"x")],
                         ids=["short_id", "long_id", "no_protocol"])
def test_a_malformed_offer_calls_the_upgrade_off(deploy, offer):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    (daemon.directory / "offerer.py").write_text(OFFERER.format(offer=offer))
    deployment.install_wrapper(f"exec {sys.executable} offerer.py")

    result = daemon.ctl("upgrade")

    assert result.returncode == 1 and "malformed" in result.stderr
    exchange(client)
    exchange(daemon.connect())
