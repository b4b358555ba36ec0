"""Each format: a recorded sample, and a peer that knows only docs/handover-format.md."""

import os
import socket
import sys
import time
from pathlib import Path

import pytest

from support.build import module
from support.handover_format import (
    CHANNEL, HANDLER, KEPT_LISTENERS, KNOWN_TAGS, LISTENER, NAME, NESTED, OFFERED_SERVICE,
    OFFERED_SIGNATURE, SERVICE, SERVICE_HANDLER, STREAM, UNASSIGNED, Message, insert, numbers, pack,
    receive, send, string, unpack)
from support.sockets import connect, exchange, is_refused, read_exactly, read_to_end
from support.status import open_channels, service_status, upstream_states
from support.waiting import PATIENCE

pytestmark = pytest.mark.quick

SERVICES = [
    {"handler": "echo", "framing": "line"},
    {"handler": "proxy", "upstreams": ["127.0.0.1:19874", "127.0.0.1:19875"]},
    {"handler": "status"}, {"module": module("counter")}, {"handler": "spool", "path": "spooled"},
    {"name": "resting", "handler": "echo"}]
# A status channel lives for 10 s, so each sample's is made young again.
PROBE_OPENED_MS = {1: 0x095664, 2: 0x1c0d04}


@pytest.fixture(params=[1, 2], ids=["format1", "format2"])
def version(request):
    return request.param


def read_sample(version):
    """Its messages: the process state, channels with seven sockets, counts, and what followed."""
    sample = Path(__file__).with_name(f"handover_v{version}.sample").read_text()
    then, now = numbers(PROBE_OPENED_MS[version]), numbers(int(time.monotonic() * 1000))
    return [Message.parse(bytes.fromhex(text.partition("\n")[2]).replace(then, now))
            for text in sample.split("\n\n")[1:]]


def one_listener(version):
    records = numbers(0) + string(b"") if version == 1 else pack((LISTENER, b""))
    return Message(version, "listeners", records)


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
def greeted(prepare, cleanup, version):
    """A lulld that takes the test for its predecessor and has said hello; and the wire."""
    daemon = prepare(*SERVICES)
    wire, theirs = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
    wire.settimeout(PATIENCE)
    env = {"LULLD_UPGRADE_FD": str(theirs.fileno()), "LULLD_HANDOVER_VERSION": "1"}
    if version > 1:
        env["LULLD_HANDOVER_NEWEST"] = str(version)
    daemon.start(ready=False, cwd=daemon.directory, pass_fds=[theirs.fileno()], env=env)
    theirs.close()
    choice = numbers(version) if version > 1 else b""
    assert receive(wire) == Message(1, "hello", numbers(daemon.pid) + choice)
    return daemon, wire


@pytest.fixture
def successor(greeted, version):
    """The same, once it has made its offer."""
    daemon, wire = greeted
    with socket.create_server(("127.0.0.1", daemon.port)) as listener:
        send(wire, one_listener(version), [listener])
        inode = numbers(os.fstat(listener.fileno()).st_ino)
    send(wire, read_sample(version)[0])
    offer = receive(wire)
    assert (offer.version, offer.name) == (version, "offer")
    if version == 1:
        assert offer.records[8:16] == inode
        assert string(b"echo") + string(b"echo 1 0 0") + string(b"proxy") * 2 in offer.records
    else:
        fields = unpack(offer.records)
        assert dict(fields)[KEPT_LISTENERS][:8] == inode
        assert numbers(STREAM) in dict(fields)[KNOWN_TAGS]
        for name, signature in (b"echo", b"echo 1 0 0"), (b"proxy", b"proxy"):
            assert (OFFERED_SERVICE, pack((NAME, name), (OFFERED_SIGNATURE, signature))) in fields
    return daemon, wire


def assert_goes_on_from_the_sample(daemon, peers, version):
    slow, halfway, client, server, probe, counter, spool = peers
    assert service_status(daemon, "counter").items() >= {
        "channels": 1, "channels_accepted": 1, "bytes_received": 4, "messages": 2}.items()
    assert is_refused(daemon.ports["resting"])
    assert upstream_states(daemon) == ["up", "up" if version == 1 else "drained"]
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


def start_with_carrier(manager, messages, ends):
    wire, carrier = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with wire:
        for message in messages:
            send(wire, message, ends if message.name == "channels" else ())
    for end in ends:
        end.close()
    manager.store("lulld-carrier", carrier.detach())
    manager.start(cwd=manager.daemon.directory)


def test_the_sample_is_collected_after_a_restart(managed, connections, version):
    manager, (ends, peers) = managed(*SERVICES), connections

    start_with_carrier(manager, read_sample(version), ends)

    assert_goes_on_from_the_sample(manager.daemon, peers, version)


LEVELS = {"message": [], "service": [SERVICE], "service_handler": [SERVICE, SERVICE_HANDLER],
          "channel": [CHANNEL], "stream": [CHANNEL, STREAM], "handler": [CHANNEL, HANDLER]}


@pytest.mark.parametrize("level", LEVELS)
def test_an_unknown_optional_field_in_the_sample_is_skipped(managed, connections, level):
    manager, (ends, peers) = managed(*SERVICES), connections
    messages = read_sample(2)
    for message in messages:
        for tag in UNASSIGNED, UNASSIGNED | NESTED:  # Neither value is looked into.
            message.records = insert(message.records, LEVELS[level], tag)
    assert any(numbers(UNASSIGNED) in message.records for message in messages)

    start_with_carrier(manager, messages, ends)

    assert_goes_on_from_the_sample(manager.daemon, peers, 2)
    assert not manager.daemon.grep("^(error|warning)")


def test_the_sample_is_taken_in_an_upgrade(successor, connections, version):
    (daemon, wire), (ends, peers) = successor, connections
    _, channels, counts, *rest = read_sample(version)

    send(wire, channels, ends)
    send(wire, counts)
    assert receive(wire) == Message(version, "taken")
    for end in ends:
        end.close()
    assert receive(wire) == Message(version, "serving")
    send(wire, Message(version, "promoted"))
    assert receive(wire) == Message(version, "ready")
    for message in rest:
        send(wire, message)

    assert_goes_on_from_the_sample(daemon, peers, version)


def test_a_listener_that_a_stop_has_closed_on_its_way_is_not_called_malformed(greeted, version):
    daemon, wire = greeted
    with socket.create_server(("127.0.0.1", daemon.port)) as listener:
        listener.shutdown(socket.SHUT_RD)
        send(wire, one_listener(version), [listener])

    assert b"a stop called it off" in receive(wire).records
    assert daemon.wait() == 1


@pytest.mark.parametrize("fault", ["version", "other_version", "magic", "size", "record", "socket"])
def test_a_damaged_sample_is_refused_with_its_sockets_untouched(successor, connections, version,
                                                                fault):
    (daemon, wire), (ends, peers) = successor, connections
    channels, other = read_sample(version)[1], read_sample(3 - version)[1]
    for peer in peers:
        peer.sendall(b"unread\n")

    send(wire, {"version": Message(999, "channels", channels.records),
                "other_version": other,  # It is valid, but not in the version that was agreed.
                "magic": b"L" + bytes(channels)[1:],
                "size": bytes(channels)[:-1],
                "record": Message(version, "channels", channels.records[:-1])}.get(fault, channels),
         ends[:-1] if fault == "socket" else ends)

    refusal = receive(wire)
    assert (refusal.version, refusal.name, refusal.records[:8]) == (1, "refused", numbers(1))
    assert (b"unknown version" if "version" in fault else b"malformed") in refusal.records
    assert daemon.wait() == 1
    for end, peer in zip(ends, peers):
        assert end.recv(64) == b"unread\n"
        end.sendall(b"first")
        assert peer.recv(64) == b"first"


OFFERER = """
import os, socket, struct
wire = socket.socket(fileno=int(os.environ["LULLD_UPGRADE_FD"]))
hello = struct.pack("<Q", os.getpid()) + {choice!r}
for version, kind, records in (1, 1, hello), ({version}, 4, {offer!r}):
    os.write(fd := os.memfd_create("records"), records)
    socket.send_fds(wire, [b"lulld-ho" + struct.pack("<3Q", version, kind, len(records))], [fd])
while wire.recv(64):
    pass
"""
BAD_OFFERS = {
    "format1-short_id": (1, string(bytes(7))),
    "format1-long_id": (1, string(bytes(9))),
    "format1-no_signature": (1, string(b"") + string(b"x")),
    "format2-short_id": (2, pack((KEPT_LISTENERS, bytes(7)))),
    "format2-long_tag": (2, pack((KNOWN_TAGS, bytes(9)))),
    "format2-broken_service": (2, pack((OFFERED_SERVICE, pack((NAME, b"echo"))[:-1]))),
}


@pytest.mark.parametrize("fault", BAD_OFFERS)
def test_a_malformed_offer_calls_the_upgrade_off(deploy, fault):
    version, offer = BAD_OFFERS[fault]
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    (daemon.directory / "offerer.py").write_text(OFFERER.format(
        version=version, choice=numbers(version) if version > 1 else b"", offer=offer))
    deployment.install_wrapper(f"exec {sys.executable} offerer.py")

    result = daemon.ctl("upgrade")

    assert result.returncode == 1 and "malformed" in result.stderr
    exchange(client)
    exchange(daemon.connect())
