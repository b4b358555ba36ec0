"""The one test that every handler must pass: a conversation that spans two hand-overs."""

import re

import pytest

from support.build import module
from support.commands import run_lulld
from support.config import proxy_to
from support.deployment import WAYS
from support.sockets import exchange, read_exactly, read_to_end
from support.status import service_status
from support.upstreams import named

pytestmark = pytest.mark.quick

# Each step is a request and the reply to it. A hand-over comes between each two steps.
CONVERSATIONS = {
    "echo": [(b"one\ntw", b"one\n"), (b"o\nthr", b"two\n"), (b"ee\n", b"three\n")],
    "proxy": [(b"one", b"hello one"), (b"two", b"two"), (b"three", b"three")],
    "spool": [(b"one\ntw", b"ok\n"), (b"o\nthr", b"ok\n"), (b"ee\n", b"ok\n")],
    "status": [(b"GET /hea", b""), (b"lthz HTTP/1.1\r\nHo", b""),
               (b"st: x\r\n\r\n", b"HTTP/1.1 200 OK\r\n")],
    "counter": [(b"a\nb", b"1\n"), (b"\nc", b"2\n"), (b"\n", b"3\n")],
}


def test_every_built_in_handler_has_a_conversation(prepare):
    daemon = prepare({"handler": "unheard-of"})

    check = run_lulld("-tc", daemon.config)

    assert set(re.findall(r'"(\w+)"', check.stderr)) == CONVERSATIONS.keys() - {"counter"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("handler", CONVERSATIONS)
def test_a_conversation_goes_on_where_it_was(deploy, upstream, handler, way):
    backend = upstream(named(b"hello "))
    deployment = deploy(way, {
        "echo": {"handler": "echo", "framing": "line"},
        "proxy": proxy_to(backend, silence=0.5),
        "spool": {"handler": "spool", "path": "spooled"},
        "status": {"handler": "status"},
        "counter": {"module": module("counter")}}[handler])
    daemon = deployment.daemon
    clients = [daemon.connect() for _ in range(3)]

    for step, (request, reply) in enumerate(CONVERSATIONS[handler]):
        if step:
            deployment.hand_over()
            assert service_status(daemon, handler)["channels"] == len(clients)
        for client in clients:
            exchange(client, request, reply)

    assert daemon.stop() == 0
    if handler == "spool":
        spooled = (daemon.directory / "spooled").read_text()
        assert spooled == "one\n" * 3 + "two\n" * 3 + "three\n" * 3
    assert backend.accepted == (len(clients) if handler == "proxy" else 0)
    for client in clients:
        rest, end = read_to_end(client)
        assert end == "eof" and (rest.endswith(b"ok\n") if handler == "status" else not rest)


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize("framing, message", [
    ("length", b"\0\0\0\3abc"), ("octet_count", b"10 0123456789"), ("line", b"abc\n")])
def test_a_message_can_be_split_at_any_byte(deploy, way, framing, message):
    deployment = deploy(way, {"handler": "echo", "framing": framing})
    clients = [exchange(deployment.daemon.connect(), message + message[:split], message)
               for split in range(len(message))]

    deployment.hand_over()

    for split, client in enumerate(clients):
        client.sendall(message[split:])
        assert read_exactly(client, len(message)) == message
