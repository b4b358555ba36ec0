"""Tasks, timers and offloaded work, through tests/modules/tasks.c."""

import socket
import time

import pytest

from support.build import module
from support.daemon import fields
from support.sockets import ask, exchange, read_line, read_to_end, reset

TASKS = {"module": module("tasks")}


@pytest.fixture
def daemon(lulld):
    return lulld(TASKS, quiet=0, timeout=30, workers=1)


def test_tasks_run_after_the_callback_in_order(daemon):
    client = daemon.connect()
    assert ask(client, "post 1000") == "posted"
    assert [read_line(client) for _ in range(1000)] == [f"done {n}" for n in range(1000)]


def test_the_mailbox_is_bounded(daemon):
    client = daemon.connect()
    assert ask(client, "fill") == "65536 EAGAIN"
    exchange(client)
    assert daemon.stop() == 0


@pytest.mark.parametrize("line, begun, done", [
    ("thread 300", "begun", b"done 300\n"),
    ("offload 300", "ok", b"done 300 elsewhere\n"),
    ("offload_for", "ok", b"done\n"),
])
def test_the_drain_waits_for_a_reply_from_another_thread(daemon, line, begun, done):
    client = daemon.connect()
    assert ask(client, line) == begun
    assert daemon.stop() == 0
    assert read_to_end(client) == (done, "eof")


def test_offloaded_work_leaves_the_loop_free(daemon):
    client = daemon.connect()
    assert ask(client, "offload 60000") == "ok"
    assert ask(client, "offload 0") == "ok"
    assert read_line(client) == "done 0 elsewhere"


def test_work_for_a_channel_keeps_it_open_past_the_end_of_input(daemon):
    client = daemon.connect()
    client.sendall(b"offload_for\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == (b"ok\ndone\n", "eof")


def test_work_for_a_channel_that_was_reset_still_completes(daemon):
    client = daemon.connect()
    assert ask(client, "offload_for") == "ok"
    reset(client)
    assert daemon.stop() == 0
    assert daemon.grep("done for") == ["tasks: done for nothing"]


def test_a_timer_runs_after_its_delay(daemon):
    client, began = daemon.connect(), time.monotonic()
    assert (ask(client, "after 100"), read_line(client)) == ("ok", "done 100")
    assert time.monotonic() - began >= 0.1


def test_a_repeating_timer_runs_until_cancelled(daemon):
    client = daemon.connect()
    client.sendall(b"ticks 3\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == (b"tick\ntick\ntick\ndone 0\n", "eof")


def test_the_drain_cancels_timers_or_runs_them_early_and_takes_no_more(lulld):
    daemon = lulld({**TASKS, "silence": 10}, quiet=0, timeout=60)
    with daemon.connect() as client:
        assert ask(client, "cancel") == "ok ENOENT ok"
        assert ask(client, "after 3600000") == "ok"
        daemon.process.terminate()
        assert read_line(client) == "done 3600000"
        assert (ask(client, "after 1"), read_line(client)) == ("ESHUTDOWN", "done 1")
    assert daemon.wait() == 0
    assert (daemon.report["tasks_run"], daemon.report["tasks_dropped"]) == (1, 0)


def test_each_task_posted_through_a_stop_ran_once_or_was_refused_or_is_counted(lulld):
    daemon = lulld(TASKS, quiet=0.3, timeout=0.3)
    assert ask(daemon.connect(), "numbered") == "begun"
    status = daemon.stop()
    account, dropped = fields(daemon.wait_log("numbered ")), daemon.report["tasks_dropped"]
    assert account["out_of_turn"] == 0
    assert account["taken"] == account["ran"] + dropped
    assert status == (75 if dropped or daemon.report["channels_cut"] else 0)
