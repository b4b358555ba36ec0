"""The deadline holds whatever a module does, and the log names the cause."""

import socket
import time

import pytest

from support.build import SANITIZE, module
from support.daemon import begin_stop, paused
from support.sockets import exchange, read_to_end

TIMEOUT = 0.3
STUCK_MS = 500  # What a stuck thread may add to the timeout.
SLACK_MS = 400 if SANITIZE else 200  # For a busy machine.


def unruly(behaviour="none"):
    return {"module": module("unruly"), "behaviour": behaviour, "duration": 60}


def stop_in_time(daemon, limit_ms=TIMEOUT * 1000 + STUCK_MS):
    began = begin_stop(daemon)
    status = daemon.wait()
    assert daemon.report["elapsed_ms"] <= limit_ms + SLACK_MS
    assert (time.monotonic() - began) * 1000 <= limit_ms + 5 * SLACK_MS
    return status


def test_a_task_that_posts_itself_is_gone_at_the_timeout(lulld):
    daemon = lulld(unruly("repost"), quiet=0.5, timeout=2, workers=1)
    client = exchange(daemon.connect())
    status = stop_in_time(daemon, 2100)
    assert read_to_end(client) == (b"", "eof")
    assert daemon.report["reason"] == "timeout"
    assert daemon.report["elapsed_ms"] >= 2000
    assert (status, daemon.report["tasks_dropped"]) == (75, 1)
    assert daemon.grep("^warning: .*dropped")


def test_a_timer_that_arms_itself_again_does_not_prolong_the_drain(lulld):
    daemon = lulld(unruly("rearm"), quiet=0.1, timeout=30)
    assert stop_in_time(daemon, 200) == 0
    assert daemon.report["reason"] == "quiet"


@pytest.mark.parametrize("line, cause", [(b"hang\n", "a handler"), (b"hang_task\n", "a task")])
def test_a_stuck_worker_s_download_is_reset_and_the_other_worker_drains(lulld, line, cause):
    daemon = lulld(unruly(), quiet=0, timeout=TIMEOUT)
    download, healthy, culprit = (exchange(daemon.connect()) for _ in range(3))
    download.sendall(b"download 20000000\n")
    download.recv(1, socket.MSG_PEEK)
    culprit.sendall(line)
    daemon.wait_log("hanging")

    assert stop_in_time(daemon) == 75
    assert daemon.grep(rf"^error: stuck: worker \d is in {cause}")
    assert [read_to_end(c)[1] for c in (download, healthy, culprit)] == ["reset", "eof", "reset"]
    assert (daemon.report["channels_closed"], daemon.report["channels_cut"]) == (1, 2)


def test_a_long_line_of_slow_callbacks_is_cut_and_not_taken_for_stuck(lulld):
    daemon = lulld(unruly(), quiet=0, timeout=TIMEOUT, workers=1)
    clients = [exchange(daemon.connect()) for _ in range(100)]
    with paused(daemon):
        for client in clients:
            client.sendall(b"block 30\n")
    daemon.wait_log("blocking")

    assert stop_in_time(daemon) == 75
    assert not daemon.grep("stuck")
    assert len(daemon.grep("blocking")) < 50


@pytest.mark.parametrize("behaviour, cause", [
    ("slow_offload", "offloaded"), ("stuck_loop_hook", "hook"), ("slow_stop", "on_stop"),
    ("stuck_module_hook", "hook"), ("stuck_process_hook", "hook")])
def test_other_things_that_never_return(lulld, behaviour, cause):
    daemon = lulld(unruly(behaviour), quiet=0, timeout=TIMEOUT)
    assert stop_in_time(daemon) == 75
    assert daemon.grep(f"^error: stuck: .*{cause}")


def test_exit_does_not_wait_for_offloaded_work(lulld):
    daemon = lulld(unruly("slow_offload"), quiet=0, timeout=TIMEOUT)
    client = daemon.connect()
    client.sendall(b"exit 4\n")
    assert daemon.wait() == 4
    assert daemon.report["elapsed_ms"] <= TIMEOUT * 1000 + STUCK_MS + SLACK_MS
    assert daemon.report["tasks_dropped"] == 1


def test_a_stop_while_on_start_is_stuck(prepare):
    daemon = prepare(unruly("slow_start"), quiet=0, timeout=TIMEOUT).start(ready=False)
    daemon.wait_log("starting")
    daemon.stop()
    assert daemon.grep("^error: stuck: .*start")
    assert not daemon.grep("^ready ")
