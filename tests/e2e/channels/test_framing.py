"""Each framing over a real socket. tests/unit/test_framing.c has the properties."""

import random
import socket

import pytest

from support.build import module
from support.daemon import begin_stop
from support.sockets import exchange, read_exactly, read_to_end, say_and_leave
from support.status import service_status, wait_for_channels

pytestmark = pytest.mark.quick


def prefixed(size, order):
    return ({"framing": "length", "length_bytes": size, "byte_order": order},
            lambda message: len(message).to_bytes(size, order) + message)


FRAMINGS = {
    "line": ({"framing": "line"}, lambda message: message + b"\n"),
    "octet_count": ({"framing": "octet_count"}, lambda message: b"%d %s" % (len(message), message)),
    "1": prefixed(1, "big"),
    **{f"{size}_{order}": prefixed(size, order) for size in (2, 4) for order in ("big", "little")},
}
MAIN_FRAMINGS = ["line", "octet_count", "4_big"]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_handler_sees_each_message_once_however_it_arrives(lulld, framing):
    keys, wrap = FRAMINGS[framing]
    client, draw = lulld({"module": module("counter"), **keys}).connect(), random.Random(framing)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream = b"".join(wrap(b"7" * draw.randint(1, 255)) for _ in range(200))
    while stream:
        stream = stream[client.send(stream[:draw.choice([1, 2, 3, 50, 1000])]):]
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == (b"".join(wrap(b"%d" % n) for n in range(1, 201)), "eof")


def test_a_line_may_end_with_crlf_or_be_empty(lulld):
    client = lulld({"handler": "echo", "framing": "line"}).connect()
    assert say_and_leave(client, b"a\r\n\nb\0c\n") == (b"a\n\nb\0c\n", "eof")


@pytest.mark.parametrize("framing", MAIN_FRAMINGS)
def test_one_byte_past_max_message_costs_only_that_channel(lulld, framing):
    keys, wrap = FRAMINGS[framing]
    daemon = lulld({"handler": "echo", **keys})
    client, other = daemon.connect(), daemon.connect()
    exchange(client, wrap(b"x" * (1 << 20)))
    with pytest.raises(ConnectionError):
        client.sendall(wrap(b"x" * ((1 << 20) + 1)))
        client.recv(1)
    assert "127.0.0.1:%d" % client.getsockname()[1] in daemon.wait_log(
        r"^warning: echo: closing .*longer than max_message \(1MiB\)")
    exchange(other, wrap(b"hello"))


@pytest.mark.parametrize("bad, cause", [(b"<13>hello\n", "malformed"), (b"11 ", "max_message")])
def test_earlier_replies_arrive_before_the_reset(lulld, bad, cause):
    daemon = lulld({"module": module("counter"), "framing": "octet_count", "max_message": 10})
    client = daemon.connect()
    client.sendall(b"1 a7 slow 50" + bad)
    assert read_to_end(client) == (b"1 11 2", "reset")
    daemon.wait_log(f"^warning: counter: closing .*{cause}")


def test_half_a_message_at_the_end_of_input_is_not_handled_and_never_looks_whole(lulld):
    daemon = lulld({"handler": "echo", "framing": "length", "length_bytes": 1})
    assert say_and_leave(daemon.connect(), b"\2ab\5cd") == (b"\2ab", "reset")


def test_a_backlog_that_takes_many_turns_is_handled_ahead_of_the_end_of_input(lulld):
    backlog = b"block 7\n" * 10
    assert say_and_leave(lulld({"module": module("unruly")}).connect(), backlog) == (backlog, "eof")


@pytest.mark.parametrize("framing", MAIN_FRAMINGS)
def test_the_drain_reads_a_message_to_its_end_even_after_last_call(lulld, framing):
    keys, wrap = FRAMINGS[framing]
    daemon = lulld({"handler": "echo", "last_call": 0, **keys}, quiet=0, timeout=30, workers=1)
    message = wrap(b"hello, world")
    with daemon.connect() as client:
        client.sendall(message + message[:1])
        assert read_exactly(client, len(message)) == message
        with exchange(daemon.connect(), message) as idle:
            begin_stop(daemon)
            assert read_to_end(idle) == (b"", "eof")  # So the worker has been told.
        wait_for_channels(daemon, "message")
        client.sendall(message[1:] + wrap(b"too late"))
        assert read_to_end(client) == (message, "eof")
    assert daemon.wait() == 0
    assert daemon.report["bytes_refused"] == len(wrap(b"too late"))


def test_a_reset_for_bad_input_is_counted_as_aborted(lulld):
    daemon = lulld({"handler": "echo", "framing": "octet_count"})
    assert say_and_leave(daemon.connect(), b"nonsense") == (b"", "reset")
    assert say_and_leave(daemon.connect(), b"2 ok") == (b"2 ok", "eof")
    wait_for_channels(daemon)
    assert service_status(daemon, "echo").items() >= {
        "channels_closed": 2, "channels_aborted": 1}.items()
