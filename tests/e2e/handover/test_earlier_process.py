"""After an upgrade, the new process answers for whatever the old one still drains."""

import os
import re
import signal
import subprocess

import pytest

from support.build import module
from support.commands import spawn
from support.config import STATUS, proxy_to
from support.daemon import fields, paused
from support.prefixes import shell
from support.procfs import processes
from support.sockets import exchange, read_exactly, read_to_end, say_and_leave, stays_silent
from support.status import channel_status, metric, service_status
from support.upstreams import echo
from support.waiting import PATIENCE, wait_until


class Leftover:
    """A proxied request that is not answered yet, whose service an upgrade has renamed."""

    def __init__(self, lulld, upstream, upgrades=1, timeout=60):
        self.server = upstream()
        self.daemon = lulld(proxy_to(self.server, name="old"), STATUS, quiet=0, timeout=timeout)
        self.client, self.backend = self.daemon.connect(), self.server.accept()
        self.client.sendall(b"request")
        assert read_exactly(self.backend, 7) == b"request"
        self.old_pid = self.daemon.pid
        self.daemon.configure(proxy_to(self.server, name="new"), STATUS)
        for _ in range(upgrades):
            self.daemon.pid = self.daemon.ctl_json("upgrade")["pid"]

    def answer(self):
        self.backend.sendall(b"reply")
        self.backend.close()
        assert say_and_leave(self.client, b"") == (b"reply", "eof")


@pytest.fixture(params=[1, 3], ids=["one upgrade", "three upgrades"])
def leftover(request, lulld, upstream):
    return Leftover(lulld, upstream, request.param)


def background(cleanup, daemon, *words):
    return spawn(cleanup, daemon.ctl_command(*words), stdout=subprocess.PIPE, text=True)


def is_running_after(command, seconds):
    try:
        command.wait(seconds)
    except subprocess.TimeoutExpired:
        return True
    return False


def test_every_view_shows_it_until_it_is_done(leftover):
    daemon = leftover.daemon
    status = daemon.ctl_json("status")
    assert status["channels"] == 1
    assert status["earlier_processes"][0] == {
        "pid": leftover.old_pid, "channels": 1, "complete": True}
    assert service_status(daemon, "old").items() >= {
        "state": "removed", "handler": "proxy", "channels": 1, "channels_accepted": 1}.items()
    assert channel_status(daemon, leftover.client).items() >= {
        "service": "old", "pid": leftover.old_pid, "waiting_for": "reply",
        "upstream": leftover.server.address}.items()
    assert re.search(rf"reply +\d+ \(in process {leftover.old_pid}\)", daemon.ctl_ok("channels"))
    assert f"process, {leftover.old_pid}, still drains 1 channel\n" in daemon.ctl("status").stdout
    assert metric(daemon, "channels_open", service="old") == 1
    assert metric(daemon, "upstream_channels_open", service="old",
                  upstream=leftover.server.address) == 1
    assert metric(daemon, "earlier_processes") == len(status["earlier_processes"])

    leftover.answer()

    wait_until(lambda: processes(daemon) == [daemon.pid], "the earlier processes to go")
    status = daemon.ctl_json("status")
    assert (status["channels"], status["earlier_processes"]) == (0, [])
    assert service_status(daemon, "old") is None


@pytest.mark.parametrize("how", ["lullctl stop", "SIGQUIT"])
def test_a_stop_cuts_it_at_its_own_deadline_and_says_so(leftover, how):
    daemon = leftover.daemon
    if how == "SIGQUIT":
        daemon.signal(signal.SIGQUIT)
    else:
        result = daemon.ctl("stop", "--timeout", "0.5")
        assert (result.returncode, fields(result.stdout)["channels_cut"]) == (75, 1)

    assert daemon.wait() == 75
    assert read_to_end(leftover.client) == (b"", "reset")
    assert all(fields(line)["channels_cut"] == 1 for line in daemon.grep("^stopped "))
    assert not daemon.grep("^error")
    wait_until(lambda: processes(daemon) == [], "every process to go")


def test_a_cut_counts_when_a_signal_to_both_reaches_it_first(lulld, upstream):
    leftover = Leftover(lulld, upstream)
    daemon = leftover.daemon
    with paused(daemon):
        daemon.signal(signal.SIGQUIT)
        os.kill(leftover.old_pid, signal.SIGQUIT)
        daemon.wait_log("^stopped ")

    assert fields(daemon.wait_log("^stopped ", 2))["channels_cut"] == 1
    assert daemon.wait() == 75
    assert read_to_end(leftover.client) == (b"", "reset")


def test_a_stop_waits_for_it_and_counts_it(leftover, cleanup):
    stop = background(cleanup, leftover.daemon, "stop")
    assert is_running_after(stop, 0.3)

    leftover.answer()

    report = fields(stop.communicate(timeout=PATIENCE)[0])
    assert (stop.returncode, report["channels_closed"], report["channels_cut"]) == (0, 1, 0)


def test_a_shorter_stop_brings_its_last_call_forward_too(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, name="old"), quiet=0, timeout=600)
    idle = exchange(daemon.connect())
    daemon.configure(proxy_to(server, name="new"))
    daemon.pid = daemon.ctl_json("upgrade")["pid"]

    report = daemon.ctl_json("stop", "--timeout", "2")

    assert (report["closed_on_guess"], report["channels_cut"]) == (1, 0)
    assert read_to_end(idle) == (b"", "eof")


def test_an_upstream_is_not_drained_while_it_uses_it(leftover, cleanup):
    daemon = leftover.daemon
    drain = background(cleanup, daemon, "drain", "--wait", "new", leftover.server.address)
    wait_until(lambda: service_status(daemon, "new")["upstreams"][0]["state"] == "draining")
    assert is_running_after(drain, 0.3)

    leftover.answer()

    assert drain.wait(PATIENCE) == 0
    assert service_status(daemon, "new")["upstreams"][0]["state"] == "drained"


def test_its_cut_fails_drain_wait_and_reaches_the_metrics(lulld, upstream):
    leftover = Leftover(lulld, upstream, timeout=2)
    daemon = leftover.daemon
    assert daemon.ctl("drain", "--wait", "new", leftover.server.address).returncode == 75
    assert metric(daemon, "channels_cut_total", service="old") == 1
    assert daemon.stop() == 0  # The cut came before this stop.


@pytest.mark.parametrize("way", ["upgrade", "reload"])
def test_a_service_is_not_drained_while_the_one_that_it_replaced_has_channels(lulld, way):
    lines = {"handler": "echo", "framing": "line"}
    daemon = lulld(lines, STATUS, quiet=0, timeout=60)
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    daemon.configure({**lines, "framing": "length"}, STATUS)
    assert daemon.ctl(way).returncode == 0
    assert daemon.ctl("drain", "echo").returncode == 0

    assert service_status(daemon, "echo").items() >= {"state": "draining", "channels": 1}.items()
    assert not daemon.grep("^drained ")
    assert say_and_leave(client, b"o\n") == (b"two\n", "eof")

    daemon.wait_log("^drained service=echo")
    assert service_status(daemon, "echo")["state"] == "drained"
    assert metric(daemon, "messages_total", service="echo") == 2


def test_nor_is_one_that_a_reload_has_removed(lulld):
    lines = {"handler": "echo", "framing": "line"}
    daemon = lulld(lines, STATUS, quiet=0, timeout=60)
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    daemon.configure({**lines, "framing": "length"}, STATUS)
    daemon.ctl_json("upgrade")
    daemon.configure(STATUS)
    assert daemon.ctl("reload").returncode == 0

    assert service_status(daemon, "echo")["channels"] == 1 and not daemon.grep("^drained ")
    assert say_and_leave(client, b"o\n") == (b"two\n", "eof")
    daemon.wait_log("^drained service=echo")


def test_its_death_during_a_stop_is_a_loss(lulld, upstream):
    leftover = Leftover(lulld, upstream)
    daemon = leftover.daemon
    assert daemon.ctl_json("status")["channels"] == 1
    daemon.signal(signal.SIGTERM)
    daemon.wait_log("^stopping cause=SIGTERM")

    daemon.process.kill()

    assert daemon.wait() == 75 and daemon.report["channels_cut"] == 1
    assert daemon.grep(f"^error: the previous process, {leftover.old_pid}, ended without a report")


def orphan(leftover):
    """Kills the process between the one that drains and the newest."""
    daemon = leftover.daemon
    oldest, middle = daemon.ctl_json("status")["earlier_processes"]
    assert f"{middle['pid']}, has no channels, and waits for the one" in daemon.ctl("status").stdout
    os.kill(middle["pid"], signal.SIGKILL)
    daemon.wait_log(f"^warning: an earlier process, {oldest['pid']}, still drains")
    assert daemon.ctl_json("status")["earlier_processes"] == [{**oldest, "complete": False}]


def test_the_death_of_a_later_process_does_not_hide_it(lulld, upstream, cleanup):
    leftover = Leftover(lulld, upstream, upgrades=2)
    daemon = leftover.daemon
    orphan(leftover)
    drain = background(cleanup, daemon, "drain", "--wait", "new", leftover.server.address)
    assert is_running_after(drain, 0.3)

    leftover.answer()

    assert drain.wait(PATIENCE) == 75  # Nobody was left to say that it ended well.
    assert daemon.ctl_json("status")["earlier_processes"] == []
    assert daemon.ctl("stop").returncode == 0


def test_nor_does_it_then_outlive_a_stop(lulld, upstream):
    leftover = Leftover(lulld, upstream, upgrades=2)
    orphan(leftover)

    result = leftover.daemon.ctl("stop", "--timeout", "0.3")

    assert (result.returncode, fields(result.stdout)["channels_cut"]) == (75, 1)
    assert read_to_end(leftover.client) == (b"", "reset")


def test_nor_is_it_waited_for_once_it_stays_only_as_the_parent(prepare, upstream):
    def keeping_its_pid(*services, **keys):
        return prepare(*services, **keys).start(prefix=shell('exec "$@" --keep-pid'))

    leftover = Leftover(keeping_its_pid, upstream, upgrades=2)
    daemon = leftover.daemon
    orphan(leftover)

    leftover.answer()

    wait_until(lambda: not daemon.ctl_json("status")["earlier_processes"], "it to be forgotten")
    assert daemon.ctl("stop").returncode == 0 and daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("with_upstream", [False, True])
def test_a_removed_service_can_be_waited_for(lulld, upstream, cleanup, with_upstream):
    leftover = Leftover(lulld, upstream)
    assert service_status(leftover.daemon, "old")["state"] == "removed"
    drain = background(cleanup, leftover.daemon, "drain", "--wait", "old",
                       *[leftover.server.address] * with_upstream)
    assert is_running_after(drain, 0.3)

    leftover.answer()

    assert drain.wait(PATIENCE) == 0


def test_and_it_says_how_that_went_however_late_it_is_asked(lulld, upstream):
    cut, answered = Leftover(lulld, upstream, timeout=0.3), Leftover(lulld, upstream)
    answered.answer()
    for leftover, status in (cut, 75), (answered, 0):
        daemon = leftover.daemon
        wait_until(lambda: processes(daemon) == [daemon.pid], "the earlier process to go")
        assert daemon.ctl("drain", "--wait", "old").returncode == status
        assert daemon.ctl("drain", "--wait", "never").returncode == 1


def test_a_drain_that_it_handed_over_is_not_charged_with_other_cuts(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(proxy_to(server), {"handler": "echo", "framing": "line"}, quiet=0, timeout=0.3)
    assert daemon.ctl("drain", "proxy", server.address).returncode == 0
    assert daemon.upgrade() == 0
    client = exchange(daemon.connect("echo"), b"one\ntw", b"one\n")
    assert daemon.ctl("drain", "--wait", "echo").returncode == 75

    assert daemon.ctl("drain", "--wait", "proxy", server.address).returncode == 0
    assert read_to_end(client) == (b"", "reset")


def test_one_that_does_not_answer_is_named_and_counted_as_cut(lulld, upstream):
    leftover = Leftover(lulld, upstream)
    daemon, new_pid = leftover.daemon, leftover.daemon.pid
    assert daemon.ctl_json("status")["channels"] == 1

    daemon.pid = leftover.old_pid
    with paused(daemon):
        assert daemon.ctl_json("channels")["earlier_processes"] == [
            {"pid": leftover.old_pid, "channels": 1, "complete": False}]
        result = daemon.ctl("stop", "--timeout", "0.2")
        assert (result.returncode, fields(result.stdout)["channels_cut"]) == (75, 1)
    assert (daemon.wait(), daemon.reap(new_pid)) == (75, 75)
    assert daemon.grep(f"^error: stuck: the previous process, {leftover.old_pid},")


def test_what_is_stuck_or_dropped_there_counts_too(lulld):
    daemon = lulld({"module": module("unruly")}, quiet=0, timeout=60, workers=1)
    client = daemon.connect()
    client.sendall(b"hang_task\n")
    daemon.wait_log("hanging")
    daemon.pid = daemon.ctl_json("upgrade")["pid"]
    assert "worker 0 is stuck in a task; its channels are not shown (in process" in daemon.ctl(
        "channels").stdout

    result = daemon.ctl("stop", "--timeout", "0.3")

    assert result.returncode == 75
    assert fields(result.stdout).items() >= {"channels_cut": 1, "tasks_dropped": 1}.items()


def busy_across_an_upgrade(lulld):
    daemon = lulld({"module": module("counter")}, quiet=0, timeout=60)
    busy = exchange(daemon.connect(), b"a\nslow 2000\nc\n", b"1\n")
    daemon.wait_log("working")
    daemon.pid = daemon.ctl_json("upgrade")["pid"]
    return daemon, busy


def test_a_late_channel_is_answered_although_a_reload_has_removed_its_service(lulld):
    daemon, busy = busy_across_an_upgrade(lulld)
    daemon.configure({"handler": "echo"})
    assert daemon.ctl("reload").returncode == 0
    assert read_to_end(busy) == (b"2\n3\n", "eof")


def test_a_late_channel_follows_the_others_through_a_further_upgrade(lulld):
    daemon, busy = busy_across_an_upgrade(lulld)
    daemon.pid = daemon.ctl_json("upgrade")["pid"]
    assert read_exactly(busy, 4) == b"2\n3\n"
    wait_until(lambda: processes(daemon) == [daemon.pid], "the earlier processes to go")
    assert stays_silent(busy, 0)
    exchange(busy, b"d\n", b"4\n")
