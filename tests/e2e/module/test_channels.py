"""The callbacks and channel functions of lull.h, through tests/modules/probe.c."""

import socket

import pytest

from support.build import module
from support.config import MIB
from support.daemon import begin_stop
from support.sockets import (ask, exchange, read_line, read_to_end, reset, say_and_leave,
                             stays_silent)
from support.status import wait_for_channels

pytestmark = pytest.mark.quick

PROBE = {"module": module("probe")}


def closed_once(daemon):
    """Stops the daemon, and returns the reason given to the only on_close."""
    daemon.wait_log("on_close")
    assert daemon.stop() == 0
    [line] = daemon.grep("on_close")
    assert line.endswith(", write: EPIPE")
    return line.split()[2].rstrip(",")


@pytest.fixture
def probe(lulld):
    return lambda workers=2, **keys: lulld({**PROBE, **keys}, quiet=0, workers=workers)


def test_the_callbacks_of_a_whole_life_in_order(probe):
    daemon = probe(workers=1)
    client = exchange(daemon.connect())
    assert daemon.ctl("reload").returncode == 0
    assert daemon.stop() == 0
    assert read_to_end(client) == (b"goodbye\n", "eof")
    assert [line.removeprefix("probe: ") for line in daemon.grep("^probe: ")] == [
        "on_start", "on_loop_start", "on_open", "on_reload", "on_drain",
        "on_close drain, write: EPIPE", "on_stop"]


def test_state_for_each_channel_loop_and_service(lulld):
    daemon = lulld(PROBE, {**PROBE, "name": "other"}, workers=2)
    first, second, third = (exchange(daemon.connect()) for _ in range(3))
    assert [ask(client, "visit") for client in (first, first, second, third)] == [
        "1 1 1", "2 2 2", "1 1 3", "1 3 4"]
    assert ask(daemon.connect("other"), "visit") == "1 1 1"
    assert len(daemon.grep("^probe: on_loop_start")) == 2


def test_the_peer_s_address(probe):
    client = probe().connect()
    assert ask(client, "peer") == "%s:%d" % client.getsockname()


def test_a_handler_can_still_write_at_the_end_of_input(probe):
    daemon = probe()
    assert say_and_leave(daemon.connect()) == (b"hello\nended\n", "eof")
    assert closed_once(daemon) == "peer"


def test_close_delivers_the_output_and_takes_no_more_messages(probe):
    daemon = probe()
    with daemon.connect() as client:
        client.sendall(b"close %d\nnever handled\n" % (8 * MIB))
        assert read_to_end(client) == (bytes(8 * MIB), "eof")
    assert closed_once(daemon) == "handler"
    assert daemon.grep("write after close: EPIPE")


def test_abort_resets(probe):
    daemon = probe()
    client = daemon.connect()
    client.sendall(b"abort\nnever handled\n")
    assert read_to_end(client) == (b"", "reset")
    assert closed_once(daemon) == "aborted"
    assert daemon.grep("write after abort: EPIPE")


@pytest.mark.parametrize("keys, act, reason", [
    ({}, reset, "reset"),
    ({"idle_timeout": "200ms"}, lambda client: None, "idle"),
    ({"max_message": 8}, lambda client: client.sendall(b"123456789"), "refused"),
], ids=["reset", "idle", "refused"])
def test_other_reasons_for_closing(probe, keys, act, reason):
    daemon = probe(**keys)
    client = exchange(daemon.connect())
    act(client)
    assert closed_once(daemon) == reason


def test_a_reply_that_is_never_paid_is_cut(lulld):
    daemon = lulld(PROBE, quiet=0, timeout=0.3)
    client = daemon.connect()
    assert ask(client, "owe") == "kept"
    assert daemon.stop() == 75
    assert read_to_end(client) == (b"goodbye\n", "reset")
    assert daemon.grep("on_close") == ["probe: on_close cut, write: EPIPE"]
    assert daemon.grep("^warning: cut .*waiting_for=reply")


def test_backpressure_carries_a_stream_far_past_max_output(probe):
    daemon = probe(max_output="1MiB")
    client = daemon.connect()
    client.sendall(b"stream %d\n" % (32 * MIB))
    daemon.wait_log("^probe: full ")
    assert read_to_end(client) == (bytes(32 * MIB), "eof")


def test_ignoring_backpressure_resets_the_channel(probe):
    daemon = probe(max_output="1MiB")
    client = daemon.connect()
    client.sendall(b"overflow\n")
    daemon.wait_log("overflow: ENOBUFS")
    assert read_to_end(client)[1] == "reset"
    assert closed_once(daemon) == "refused"
    assert daemon.grep("^warning: probe: closing .*max_output")


def test_a_paused_channel_gets_its_messages_and_its_end_only_when_resumed(probe):
    daemon = probe()
    client = daemon.connect()
    assert ask(client, "hold\nheld back") == "kept"
    client.shutdown(socket.SHUT_WR)
    assert stays_silent(client)
    assert ask(daemon.connect(), "poke") == "null ok"
    assert read_to_end(client) == (b"poked\nheld back\nended\n", "eof")


def test_a_paused_channel_learns_of_a_reset(probe):
    daemon = probe()
    client = daemon.connect()
    assert ask(client, "hold") == "kept"
    reset(client)
    assert closed_once(daemon) == "reset"


def test_owed_replies_nest_and_outlast_the_end_of_input(probe):
    daemon = probe(workers=1)
    client, other = daemon.connect(), daemon.connect()
    client.sendall(b"owe\nowe\n")
    client.shutdown(socket.SHUT_WR)
    assert [read_line(client) for _ in range(3)] == ["kept", "kept", "ended"]
    assert (ask(other, "poke"), read_line(client)) == ("channel ok", "poked")
    assert stays_silent(client, 0.1)
    ask(other, "poke")
    assert read_to_end(client) == (b"poked\n", "eof")


def test_close_waits_for_an_owed_reply(probe):
    daemon = probe()
    client = daemon.connect()
    assert ask(client, "owe 1\nnever handled") == "kept"
    ask(daemon.connect(), "poke")
    assert read_to_end(client) == (b"poked\n", "eof")


def test_the_drain_waits_for_an_owed_reply(lulld):
    daemon = lulld({**PROBE, "silence": 10}, quiet=0, timeout=60)
    client, other = daemon.connect(), daemon.connect()
    assert ask(client, "owe") == "kept"
    begin_stop(daemon)
    assert read_line(client) == read_line(other) == "goodbye"
    wait_for_channels(daemon, "reply", "silence")
    ask(other, "poke")
    assert read_line(client) == "poked"
    client.close(), other.close()
    assert daemon.wait() == 0


def test_a_reference_outlives_its_channel(probe):
    daemon = probe(workers=1)
    assert say_and_leave(daemon.connect(), b"keep\n")[1] == "eof"
    daemon.wait_log("on_close")
    assert ask(daemon.connect(), "poke") == "null ok"
    daemon.wait_log("poked nothing")


def test_misuse_is_an_error_and_the_channel_lives_on(probe):
    client = probe().connect()
    assert ask(client, "misuse") == "EMSGSIZE EINVAL EINVAL ok"
    exchange(client)


def test_a_loop_s_functions_fail_on_another_thread(probe):
    daemon = probe()
    client = daemon.connect()
    assert ask(client, "trespass") == "done"
    daemon.wait_log("trespass 12")
    assert [line for line in daemon.grep("trespass") if not line.endswith("EPERM")] == []
    exchange(client)
