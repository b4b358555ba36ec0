"""Stops, crashes and the watchdog."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.config import proxy_to
from support.daemon import fields
from support.sockets import connect, exchange, read_to_end
from support.systemd_unit import UNRULY_PATH, is_echoing, run
from support.upstreams import Counting, Upstream, slow_reply
from support.waiting import wait_until


def ask_until_closed(client):
    """Sends requests without a pause, and returns how many were answered."""
    answered = 0
    with client:
        client.sendall(b"request\n")
        while client.recv(64):
            answered += 1
            client.sendall(b"request\n")
    return answered


def test_a_stop_under_load_answers_every_request_that_ran(unit, cleanup):
    server = Counting()
    unit.start(proxy_to(cleanup.enter_context(Upstream(server)), silence=2, last_call=2))
    with ThreadPoolExecutor(20) as pool:
        answered = pool.map(ask_until_closed, [unit.connect() for _ in range(20)])
        wait_until(lambda: len(server.requests) > 200, "load")
        unit.systemctl("stop")
        assert sum(answered) == len(server.requests)
    assert fields(unit.wait_log(r"^stopped "))["channels_cut"] == 0
    assert (unit["Result"], unit["NFileDescriptorStore"]) == ("success", "0")
    with pytest.raises(ConnectionRefusedError):
        unit.connect()


def test_a_drain_outlasts_the_units_stop_timeout_and_its_watchdog(unit, cleanup):
    unit.edit("[Service]", "TimeoutStopSec=3", "WatchdogSec=4")
    upstream = cleanup.enter_context(Upstream(slow_reply(12)))
    unit.start(proxy_to(upstream, silence=1), shutdown={"timeout": 2})
    unit.configure(shutdown={"quiet_period": 0.2, "timeout": 120})
    unit.systemctl("reload")

    with unit.connect() as client:
        client.sendall(b"slow")
        unit.systemctl("stop", "--no-block")
        wait_until(lambda: unit["StatusText"].startswith("Draining: 1 connection"), "progress")
        run("systemctl", "daemon-reload")  # This makes systemd forget an extension.
        assert read_to_end(client) == (b"slow", "eof")
    unit.wait_for("ActiveState", "inactive")
    assert unit["Result"] == "success"


def test_a_cut_is_reported_and_does_not_fail_the_unit(unit):
    unit.start({"module": UNRULY_PATH}, shutdown={"quiet_period": 0, "timeout": 1})
    with unit.connect() as client:
        exchange(client, b"owe\n")
        unit.systemctl("stop")
        assert read_to_end(client) == (b"", "reset")
    assert fields(unit.wait_log(r"^stopped "))["channels_cut"] == 1
    assert (unit["ActiveState"], unit["Result"]) == ("inactive", "success")


def test_lullctl_stop_is_not_undone_by_a_restart(unit):
    unit.start()
    assert run("lullctl", "stop").stdout.startswith("stopped reason=quiet ")
    unit.wait_for("ActiveState", "inactive")
    assert (unit["Result"], unit["NRestarts"]) == ("success", "0")


@pytest.mark.parametrize("upgrades", [0, 1])
def test_the_watchdog_replaces_a_daemon_with_a_stuck_worker(unit, upgrades):
    unit.edit("[Service]", "WatchdogSec=4")
    unit.start({"module": UNRULY_PATH})
    for _ in range(upgrades):
        run("lullctl", "upgrade")
    with unit.connect() as client:
        client.sendall(b"hang\n")
        unit.wait_log(r"^systemd: .*Watchdog timeout")
        assert read_to_end(client) == (b"", "reset")
    assert is_echoing(unit.port)
    assert unit["NRestarts"] == "1"


def test_a_client_waits_out_a_crash(unit):
    unit.edit("[Service]", "RestartSec=5")
    unit.start()
    os.kill(int(unit["MainPID"]), signal.SIGKILL)
    unit.wait_for("SubState", "auto-restart")
    assert is_echoing(7007)
    assert unit["NRestarts"] == "1"


def test_a_drained_service_refuses_clients_though_its_listener_was_stored(unit):
    unit.start()
    assert unit["NFileDescriptorStore"] == "1"
    run("lullctl", "drain", "echo")
    unit.wait_for("NFileDescriptorStore", "0")
    with pytest.raises(ConnectionRefusedError):
        connect(7007)
    run("lullctl", "resume", "echo")
    assert is_echoing(7007)
