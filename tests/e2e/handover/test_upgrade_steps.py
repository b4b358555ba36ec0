"""The new process is killed, or hangs, at each step of an upgrade."""

import os
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from support.build import module
from support.config import ECHO, proxy_to
from support.handover_format import MESSAGES
from support.procfs import processes
from support.sockets import exchange, read_exactly, read_to_end
from support.status import service_status
from support.traffic import Flow, Storm
from support.waiting import wait_until

STEPS = [f"{when} {message}" for message in MESSAGES if message != "refused"
         for when in ("before", "after")]
EARLY = STEPS[:STEPS.index("after taken")]


def upgrade_and_fail(deployment, step, number):
    """Returns lullctl's complaint."""
    deployment.install_tripwire(step, number)
    result = deployment.daemon.ctl("upgrade")
    deployment.daemon.wait_log("^reached the step")
    assert result.returncode == 1 and "new process" in result.stderr, result.stderr
    assert deployment.daemon.wait_log("^error: upgrade failed: ")[7:] in result.stderr
    deployment.install()
    return result.stderr


def assert_carries_on(deployment):
    daemon = deployment.daemon
    wait_until(lambda: processes(daemon) == [daemon.pid], "the successor to go")
    assert int(daemon.pid_file.read_text()) == daemon.ctl_json("status")["pid"] == daemon.pid
    if deployment.manager:
        deployment.manager.settle()
        assert deployment.manager.main_pid == daemon.pid and len(deployment.manager.stored) == 3


# To the old process, a hang after one message is a hang before the next.
@pytest.mark.parametrize("number, step, managed_too", [
    *[(SIGKILL, step, managed_too) for step in EARLY for managed_too in (False, True)],
    *[(SIGSTOP, step, False) for step in EARLY if step.startswith("before")],
    *[(SIGSTOP, step, True) for step in ("after hello", "before offer", "before taken")]])
def test_before_it_has_taken_over_nothing_is_lost(deploy, upstream, number, step, managed_too):
    backend = upstream()
    deployment = deploy("upgrade", ECHO, proxy_to(backend), {"module": module("counter")},
                        upgrade_timeout=2 if number == SIGSTOP else 30,
                        **{"watchdog": 30} if managed_too else {})
    daemon = deployment.daemon
    client, server = daemon.connect("proxy"), backend.accept()
    halfway = exchange(daemon.connect("counter"), b"a\nb", b"1\n")
    daemon.configure(upgrade_timeout=30)

    with Flow(client, server), Flow(server, client) as flow, Storm(daemon.port, 1) as storm:
        upgrade_and_fail(deployment, step, number)

        assert_carries_on(deployment)
        exchange(halfway, b"\nc", b"2\n")
        flow.wait_for_progress()
        storm.wait_for_progress()
        assert daemon.ctl("reload").returncode == 0
        deployment.hand_over()

    exchange(halfway, b"\n", b"3\n")
    assert service_status(daemon, "echo")["channels_accepted"] == storm.progress


def test_an_orphan_that_hangs_before_it_gives_its_pid_holds_nothing_and_leaves(deploy):
    deployment = deploy("upgrade", upgrade_timeout=2, watchdog=30)
    daemon = deployment.daemon
    client = exchange(daemon.connect())

    upgrade_and_fail(deployment, "before hello", SIGSTOP)

    [orphan] = set(processes(daemon)) - {daemon.pid}
    os.kill(orphan, SIGCONT)
    assert daemon.reap(orphan) == 1
    assert daemon.ctl_json("status")["pid"] == daemon.pid
    exchange(client)


@pytest.mark.parametrize("restore", ["crashes", "hangs", "exits"])
def test_a_module_that_breaks_as_it_restores_loses_nothing_and_is_not_heard(deploy, restore):
    fragile = {"module": module("fragile")}
    deployment = deploy("upgrade", ECHO, fragile)
    daemon = deployment.daemon
    bystander = daemon.connect()
    clients = [exchange(daemon.connect("fragile"), b"one\ntw", b"one\n") for _ in range(4)]
    daemon.configure(ECHO, {**fragile, "restore": restore})

    with Flow(bystander, bystander):
        assert daemon.ctl("upgrade").returncode == 1

        assert_carries_on(deployment)
        for client in clients:
            exchange(client, b"o\n", b"two\n")
        daemon.configure(ECHO, fragile)
        deployment.hand_over()

    for client in clients:
        assert read_exactly(client, 65537) == b"x" * 65536 + b"\n"
        exchange(client)


@pytest.mark.parametrize("number, step", [
    (SIGKILL, "after taken"), (SIGKILL, "before serving"), (SIGSTOP, "before serving")])
def test_once_it_has_the_channels_they_are_reset_but_the_listeners_stay(deploy, number, step):
    deployment = deploy("upgrade", upgrade_timeout=2 if number == SIGSTOP else 30)
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    daemon.configure(upgrade_timeout=30)

    assert "after taking 1 channels, now reset" in upgrade_and_fail(deployment, step, number)

    assert read_to_end(client) == (b"", "reset")
    assert_carries_on(deployment)
    client = exchange(daemon.connect())
    assert daemon.ctl("reload").returncode == 0
    deployment.hand_over()
    exchange(client)


@pytest.mark.parametrize("step", ["before promoted", "after promoted", "before ready"])
def test_once_it_serves_its_death_is_a_crash_like_any_other(deploy, step):
    deployment = deploy("upgrade", watchdog=30)
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect())

    assert "died after it had taken over" in upgrade_and_fail(deployment, step, SIGKILL)

    assert daemon.wait() == 0 and daemon.reap(manager.main_pid) == -SIGKILL
    assert read_to_end(client) == (b"", "reset")
    waiting = daemon.connect()
    manager.start()
    exchange(waiting)


def test_once_it_serves_a_hang_is_reported_and_loses_nothing_if_it_ends(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    client = exchange(daemon.connect())

    assert "stopped answering" in upgrade_and_fail(deployment, "before promoted", SIGSTOP)

    assert daemon.reap(daemon.pid) == 0
    [daemon.pid] = processes(daemon)
    daemon.signal(SIGCONT)
    daemon.wait_log("^ready ", 2)
    assert daemon.ctl_json("status")["pid"] == daemon.pid
    exchange(client)
