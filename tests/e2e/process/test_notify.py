"""What lulld tells systemd: readiness, progress, the stop timeout and the watchdog."""

import itertools
import signal
import socket
import time

import pytest

from support.config import UNRULY
from support.sockets import exchange, read_to_end
from support.waiting import wait_until


def longest_gap(times):
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def pings(manager):
    return [notice.time for notice in manager.sent("WATCHDOG", "1")]


def test_a_client_is_served_the_moment_ready_is_sent(managed):
    manager = managed({**UNRULY, "behaviour": "slow_start", "duration": 0.2})
    began = time.monotonic()
    manager.start(ready=False)

    assert manager.wait_for("READY", "1").time - began >= 0.2
    exchange(manager.daemon.connect())


def test_a_taken_port_fails_without_ready(managed):
    manager = managed()
    with socket.create_server(("127.0.0.1", manager.daemon.port)):
        manager.start(ready=False)
        assert manager.daemon.wait() == 1
    manager.settle()
    assert not manager.sent("READY")


def test_a_module_that_cannot_start_fails_without_ready(managed):
    manager = managed({**UNRULY, "behaviour": "failed_start"}).start(ready=False)

    assert manager.daemon.wait() == 1
    manager.settle()
    assert not manager.sent("READY")


def test_status_follows_the_connection_count_without_a_notice_for_each(managed):
    manager = managed().start()
    manager.wait_for("STATUS", "Serving 0 connections")

    clients = [exchange(manager.daemon.connect()) for _ in range(50)]
    manager.wait_for("STATUS", "Serving 50 connections")
    assert len(manager.sent("STATUS")) < 10

    for client in clients[2:]:
        client.close()
    manager.wait_for("STATUS", "Serving 2 connections")


def test_a_stop_is_announced_with_progress_and_enough_time(managed):
    manager = managed(UNRULY, timeout=300, delay=0.1).start()
    clients = [exchange(manager.daemon.connect(), b"owe\n") for _ in range(2)]

    manager.daemon.signal(signal.SIGTERM)
    stopping = manager.wait_for("STOPPING", "1")
    manager.wait_for("STATUS", "Draining: 2 connections left")
    # A daemon-reload makes systemd forget an extension, so each must be enough by itself.
    manager.wait_for("EXTEND_TIMEOUT_USEC", count=2)
    for notice in manager.sent("EXTEND_TIMEOUT_USEC"):
        granted = int(notice.fields["EXTEND_TIMEOUT_USEC"]) / 1e6
        assert 300.1 + 0.5 <= notice.time - stopping.time + granted < 360

    assert manager.daemon.stop(signal.SIGQUIT) == 75
    assert [read_to_end(client)[1] for client in clients] == ["reset"] * 2
    assert len(manager.sent("READY")) == 1 and not manager.ignored


def test_the_watchdog_starves_while_a_worker_is_stuck_and_is_fed_once_it_is_free(managed):
    manager = managed(UNRULY, watchdog=0.4).start()
    manager.wait_for("WATCHDOG", count=3)

    exchange(manager.daemon.connect(), b"block 1200\n")

    manager.wait_for("WATCHDOG", count=len(pings(manager)) + 2)
    assert longest_gap(pings(manager)) > 0.4


def test_a_drain_never_trips_the_watchdog_even_with_a_stuck_worker(managed):
    manager = managed(UNRULY, watchdog=1, timeout=1.6).start()
    client = manager.daemon.connect()
    client.sendall(b"hang\n")
    manager.daemon.wait_log("hanging")

    began = time.monotonic()
    assert manager.stop() == 75

    assert longest_gap([began, *(t for t in pings(manager) if t > began), began + 1.6]) < 1


def test_the_watchdog_and_health_checks_do_not_keep_a_drain_from_going_quiet(managed, upstream):
    checked = upstream(lambda sock: None)
    proxy = {"handler": "proxy", "upstreams": [checked.address], "health_interval": 0.1}
    manager = managed(proxy, watchdog=0.2, quiet=0.5, timeout=30).start()
    wait_until(lambda: checked.accepted, "a health check")

    assert manager.stop() == 0
    assert manager.daemon.report["reason"] == "quiet"
    assert 500 <= manager.daemon.report["elapsed_ms"] < 2000


@pytest.mark.plain
@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_the_watchdog_is_fed_while_the_next_process_loads_a_slow_module(deploy, way):
    deployment = deploy(way, watchdog=2)
    manager = deployment.manager
    manager.wait_for("WATCHDOG")
    deployment.daemon.configure({"handler": "echo"}, {**UNRULY, "behaviour": "slow_start"})

    deployment.hand_over()

    manager.wait_for("WATCHDOG", count=len(pings(manager)) + 1)
    assert manager.sent("WATCHDOG")[-1].pid == deployment.daemon.pid
    assert longest_gap(pings(manager)) < 1.4


def test_a_watchdog_meant_for_another_process_is_not_fed(managed):
    manager = managed(watchdog=0.1).start(env={"WATCHDOG_PID": "1"})

    assert manager.stop() == 0
    assert not pings(manager)


def test_ready_follows_a_reload_whether_it_worked_or_not(managed):
    manager = managed().start()
    daemon = manager.daemon
    client = exchange(daemon.connect())

    daemon.config.write_text("workers = ;\n")
    asked_usec = time.monotonic() * 1e6
    daemon.signal(signal.SIGHUP)
    manager.wait_for("READY", count=2)
    assert int(manager.wait_for("RELOADING").fields["MONOTONIC_USEC"]) >= asked_usec
    exchange(client)

    daemon.configure({"handler": "echo"}, {"name": "added", "handler": "echo"})
    daemon.signal(signal.SIGHUP)
    manager.wait_for("READY", count=3)
    exchange(daemon.connect("added"))

    states = [key for n in manager.notices for key in n.fields if key in ("READY", "RELOADING")]
    assert states == ["READY", "RELOADING", "READY", "RELOADING", "READY"]


def test_the_main_pid_follows_an_upgrade_and_the_unit_never_stops(deploy):
    deployment = deploy("upgrade", watchdog=20)
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect())

    for upgrades in 1, 2:
        deployment.hand_over()
        notice = manager.wait_for("MAINPID", count=upgrades)
        assert (notice.pid, int(notice.fields["MAINPID"])) == (deployment.old_pid, daemon.pid)

    wait_until(lambda: manager.sent("STATUS")[-1].pid == daemon.pid, "the successor's status")
    assert not manager.sent("STOPPING")
    assert len(manager.stored) == 1
    exchange(client)
    assert manager.stop() == 0
    assert manager.wait_for("STOPPING").pid == daemon.pid
