"""The order of shutdown hooks, and their misuse, through tests/modules/hooked.c."""

import shutil
import signal

import pytest

from support.build import module
from support.daemon import begin_stop
from support.sockets import exchange

pytestmark = pytest.mark.quick

HOOKED = {"module": module("hooked")}


def test_the_order_of_the_end(prepare):
    daemon = prepare(quiet=0, workers=1)
    copy = shutil.copy(HOOKED["module"], daemon.directory)
    daemon.configure({**HOOKED, "name": "a"}, {"module": copy, "name": "b"})
    client = exchange(daemon.start().connect("a"))
    assert daemon.stop() == 0
    client.close()
    assert daemon.grep("^[ab]: ") == [
        "a: on_close",
        "b: loop hook 2", "b: loop hook 1", "a: loop hook 2", "a: loop hook 1",
        "b: task from a hook", "a: task from a hook",
        "b: on_stop, post: ESHUTDOWN", "b: module hook 2", "b: module hook 1",
        "a: on_stop, post: ESHUTDOWN", "a: module hook 2", "a: module hook 1",
        "b: process hook 2", "b: process hook 1", "a: process hook 2", "a: process hook 1"]


def test_a_module_s_hooks_follow_on_stop_of_all_its_services(lulld):
    daemon = lulld({**HOOKED, "name": "a"}, {**HOOKED, "name": "b"}, quiet=0)
    assert daemon.stop() == 0
    assert [line.split()[1] for line in daemon.grep("on_stop|module hook")] == [
        "on_stop,"] * 2 + ["module"] * 4


def test_hooks_that_ask_for_the_stop_and_add_and_remove_hooks(lulld):
    daemon = lulld({**HOOKED, "meddle": True}, quiet=0, workers=2)
    assert daemon.stop() == 0
    assert len(daemon.grep("^stopping ")) == 1
    assert len(daemon.grep(r" hook \d")) == 8
    assert daemon.grep("meddled") == ["hooked: meddled" + " ESHUTDOWN" * 4] * 8


def test_every_hook_runs_in_a_forced_stop(lulld):
    daemon = lulld({**HOOKED, "silence": 10}, quiet=10, timeout=60, workers=1)
    client = exchange(daemon.connect())
    assert daemon.stop(signal.SIGQUIT) == 75
    client.close()
    assert len(daemon.grep(r" hook \d")) == 6
    assert daemon.grep("on_stop")


def test_a_stuck_loop_costs_its_own_hooks_and_on_stop_but_no_others(lulld):
    daemon = lulld(HOOKED, {"module": module("unruly")}, quiet=0, timeout=0.2, workers=2)
    client = daemon.connect("unruly")
    client.sendall(b"hang\n")
    daemon.wait_log("hanging")
    begin_stop(daemon)
    assert daemon.wait() == 75
    assert [line.split()[1] for line in daemon.grep(r" hook \d|on_stop")] == [
        "loop", "loop", "module", "module", "process", "process"]


def test_a_service_that_a_reload_removes_ends_alone(lulld):
    daemon = lulld({"handler": "echo"}, HOOKED, quiet=0, workers=1)
    daemon.configure({"handler": "echo"})
    assert daemon.ctl("reload").returncode == 0
    daemon.wait_log("on_stop, post: ESHUTDOWN")
    assert daemon.grep(r" hook \d") == ["hooked: loop hook 2", "hooked: loop hook 1"]
    exchange(daemon.connect())
    assert daemon.stop() == 0
    assert len(daemon.grep(r" hook \d")) == 6
    assert len(daemon.grep("on_stop")) == 1
