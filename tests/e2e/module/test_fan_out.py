"""A module of lull.h's version 1 that passes messages between loops: tests/modules/broker.c."""

import subprocess

import pytest

from support.build import RELEASE, ROOT, module
from support.publishing import Listener, Sender
from support.sockets import ask, read_line
from support.waiting import wait_until

WORKERS = 4


def subscribers_on_every_loop(daemon):
    subscribers = [daemon.connect() for _ in range(WORKERS)]
    assert {ask(each, "subscribe") for each in subscribers} == {"ok"}
    return subscribers


@pytest.fixture
def first_release_broker(tmp_path):
    if not RELEASE.exists():
        return module("broker")
    subprocess.run(["gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-I", RELEASE / "daemon/include",
                    ROOT / "tests/modules/broker.c", "-o", tmp_path / "broker.so"], check=True)
    return tmp_path / "broker.so"


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_no_acknowledged_message_is_lost_in_a_hand_over(deploy, first_release_broker, way):
    deployment = deploy(way, {"module": first_release_broker}, workers=WORKERS)
    daemon = deployment.daemon
    listeners = [Listener(each) for each in subscribers_on_every_loop(daemon)]
    publisher = Sender(daemon.connect(), lambda number: b"publish %d\n" % number, depth=200)

    for _ in range(5):
        deployment.hand_over()

    assert publisher.finish() == "done"
    count = len(publisher.answers)
    wait_until(lambda: all(each.heard[-1:] == [b"%d\n" % (count - 1)] for each in listeners),
               "the last message")
    for each in listeners:
        assert list(map(int, each.heard)) == list(range(count))


@pytest.mark.parametrize("event", ["upgrade", "drain broker"])
def test_a_timer_that_holds_work_for_the_drain_runs_while_the_channels_are_there(deploy, event):
    deployment = deploy("upgrade", {"module": module("broker"), "silence": 4}, workers=WORKERS)
    subscribers = subscribers_on_every_loop(deployment.daemon)
    assert ask(deployment.daemon.connect(), "batch 7") == "ok"

    deployment.daemon.ctl_ok(*event.split())

    assert {read_line(each) for each in subscribers} == {"7"}


@pytest.mark.plain
def test_work_that_is_too_slow_to_wait_for_is_reported(deploy):
    deployment = deploy("upgrade", {"module": module("broker")}, workers=WORKERS)
    subscribers = subscribers_on_every_loop(deployment.daemon)
    assert ask(subscribers[0], "slowly 7") == "ok"

    old_pid = deployment.daemon.pid

    assert "broker: its tasks had not finished" in deployment.daemon.ctl("upgrade").stderr

    assert deployment.daemon.reap(old_pid) == 75
    deployment.daemon.wait_log("^warning: broker: its tasks have not finished")
