"""exit() from anywhere drains once and keeps its status, through tests/modules/exiting.c."""

import signal
import socket

import pytest

from support.build import module
from support.config import UNRULY
from support.sockets import ask, exchange, is_refused, read_line, read_to_end

ANSWER_BYTES = 8 << 20  # More than the kernel holds.


def exiting(place, **keys):
    return {"module": module("exiting"), "exit_in": place, **keys}


def assert_one_whole_ending(daemon, loops=2):
    assert len(daemon.grep("^stopping ")) == len(daemon.grep("^stopped ")) == 1
    assert (daemon.report["reason"], daemon.report["channels_cut"]) == ("quiet", 0)
    assert daemon.report["tasks_dropped"] == 0
    assert [line.split()[1] for line in daemon.grep("^exiting: (.*_hook|on_stop)")] == [
        *["loop_hook"] * loops, "on_stop", "module_hook", "process_hook", "last_hook"]


@pytest.mark.parametrize("place", [
    "on_open", "on_message", "on_input_end", "on_writable", "on_close", "task", "timer", "work",
    "done", "thread", "two_threads", "every_loop"])
def test_every_loop_drains_in_full_the_caller_s_too(lulld, place):
    daemon = lulld(exiting(place, answer_size=ANSWER_BYTES, silence=1),
                   {"module": module("counter")}, quiet=0, timeout=20)
    bystanders = [daemon.connect("counter") for _ in range(2)]
    for bystander in bystanders:
        bystander.sendall(b"slow 150\n")
    daemon.wait_log("working", 2)

    with daemon.connect() as client:
        client.sendall(b"go\n")
        client.shutdown(socket.SHUT_WR)
        daemon.wait_log("answered")  # A reader that kept pace would never fill the channel.
        assert read_to_end(client) == (bytes(ANSWER_BYTES), "eof")
    for bystander in bystanders:
        with bystander:
            assert read_to_end(bystander) == (b"1\n", "eof")
    assert daemon.wait() == 3
    assert daemon.grep("^stopping cause=exit ")
    assert len(daemon.grep("on_close")) == 1
    assert_one_whole_ending(daemon)


@pytest.mark.parametrize("place", [
    "on_drain", "on_close", "loop_hook", "on_stop", "module_hook", "process_hook"])
def test_during_a_stop_it_only_sets_the_status(lulld, place):
    daemon = lulld(exiting(place), quiet=0)
    clients = [daemon.connect() for _ in range(4)]
    assert daemon.stop() == 3
    assert [read_to_end(client) for client in clients] == [(b"", "eof")] * 4
    assert len(daemon.grep("on_close")) == 4
    assert_one_whole_ending(daemon)


def test_the_first_status_stands(lulld):
    daemon = lulld(exiting("thread", again=True), quiet=0)
    with daemon.connect() as client:
        client.sendall(b"go\n")
        assert daemon.wait() == 3
    assert_one_whole_ending(daemon)


@pytest.mark.parametrize("place", ["on_message", "two_threads"])
def test_a_module_s_atexit_handler_runs_once_after_the_drain(lulld, place):
    daemon = lulld(exiting(place, atexit=True), quiet=0)
    with daemon.connect() as client:
        client.sendall(b"go\n")
        assert daemon.wait() == 3
    assert [line.split()[0] for line in daemon.grep("^stopped |^atexit")] == ["stopped", "atexit"]


@pytest.mark.parametrize("place", ["on_start", "on_loop_start"])
def test_during_the_start(prepare, place):
    daemon = prepare(exiting(place), quiet=0).start(ready=False)
    assert daemon.wait() == 3
    assert len(daemon.grep("process_hook")) == 1
    assert is_refused(daemon.port)


def test_during_a_reload(lulld):
    daemon = lulld(exiting("on_reload"), quiet=0)
    assert daemon.stop(signal.SIGHUP) == 3
    assert_one_whole_ending(daemon)


@pytest.mark.plain
def test_a_forked_child_s_exit_is_its_own(lulld):
    daemon = lulld(exiting("child"), {"handler": "echo"}, quiet=0)
    with daemon.connect() as client:
        client.sendall(b"go\n")
        daemon.wait_log("child status=3")
        exchange(daemon.connect("echo"))
    assert daemon.stop() == 0
    assert_one_whole_ending(daemon)


def test_the_caller_s_other_channels_get_their_output_and_its_message_runs_once(lulld):
    daemon = lulld(UNRULY, workers=1, quiet=0, timeout=20)
    slow, caller = daemon.connect(), daemon.connect()
    slow.sendall(b"download %d\n" % ANSWER_BYTES)
    slow.recv(1, socket.MSG_PEEK)
    caller.sendall(b"before\nexit 0\nafter\n")
    assert read_to_end(caller) == (b"before\nafter\n", "eof")
    assert read_to_end(slow) == (b"x" * ANSWER_BYTES, "eof")
    assert daemon.wait() == 0


def test_messages_behind_the_caller_s_run_once_when_they_had_been_kept(lulld):
    daemon = lulld(UNRULY, quiet=0, timeout=20)
    client = daemon.connect()
    client.sendall(b"before\nexi")
    assert read_line(client) == "before"
    client.sendall(b"t 5\nbetween\nexit 6\nafter\n")
    assert read_to_end(client) == (b"between\nafter\n", "eof")
    assert daemon.wait() == 5


@pytest.mark.parametrize("given, status", [(0, 75), (9, 9)])
def test_a_cut_changes_only_a_status_of_0(lulld, given, status):
    daemon = lulld(UNRULY, quiet=0, timeout=0.2)
    client = daemon.connect()
    assert ask(client, f"owe\nexit {given}") == "owe"
    assert daemon.wait() == status
    assert daemon.report["channels_cut"] == 1


def test_a_handler_asks_for_the_stop_twice(lulld):
    daemon = lulld(UNRULY, quiet=0)
    client = daemon.connect()
    client.sendall(b"stop\nstop\n")
    assert read_to_end(client) == (b"stop\nstop\n", "eof")
    assert daemon.wait() == 0
    assert [line.split()[1] for line in daemon.grep("^stopping ")] == ["cause=handler"]
