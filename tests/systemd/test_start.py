"""Starting, watching and reloading the unit."""

import socket
from pathlib import Path

import pytest

from support.sockets import connect, exchange
from support.systemd_unit import is_echoing, run

ERROR, WARNING, INFO = 3, 4, 6


def test_the_shipped_config_serves_once_start_returns(unit):
    unit.start()
    assert is_echoing(7007)
    assert "echo" in run("lullctl", "status").stdout

    unit.systemctl("stop")
    unit.wait_log(r"^stopped reason=quiet ")
    assert unit["Result"] == "success"
    assert not Path("/run/lulld").exists()


def test_systemctl_status_counts_the_connections(unit):
    unit.start()
    with connect(7007), connect(7007), connect(7007):
        unit.wait_for("StatusText", "Serving 3 connections")
        assert "Serving 3 connections" in unit.systemctl("status").stdout
    unit.wait_for("StatusText", "Serving 0 connections")


def test_a_bad_config_fails_the_start_and_is_not_retried(unit):
    unit.configure(workers=0)
    assert unit.systemctl("start", check=False).returncode != 0
    assert unit.priorities[unit.wait_log(r"lulld.conf:1: workers: ")] == ERROR
    assert (unit["ActiveState"], unit["ExecMainStatus"], unit["NRestarts"]) == ("failed", "78", "0")


def test_a_port_in_use_fails_the_start(unit):
    with socket.create_server(("127.0.0.1", 7007)):
        assert unit.systemctl("start", check=False).returncode != 0
        unit.wait_log(r"127.0.0.1:7007.*in use")
        assert not unit.grep(r"^ready ")


@pytest.mark.timeout(400)
def test_the_start_limit_ends_a_loop_of_starts_that_fail_slowly(unit):
    """Fewer than 20 of these fit into systemd's default interval of 10 s."""
    unit.edit("[Service]", "ExecStartPre=sleep 0.6")
    with socket.create_server(("127.0.0.1", 7007)):
        unit.systemctl("start", check=False)
        unit.wait_log("^systemd: .*Start request repeated too quickly", timeout=300)
    assert len(unit.grep(r"127.0.0.1:7007.*in use")) <= int(unit["StartLimitBurst"])
    unit.wait_for("ActiveState", "failed")

    unit.systemctl("reset-failed")
    unit.start()
    assert is_echoing(7007)


def test_it_ends_a_loop_of_crashes_after_the_start_too(unit):
    unit.edit("[Unit]", "StartLimitBurst=3")
    unit.start()
    for count in 1, 2, 3:
        unit.wait_log("^ready ", count)
        unit.wait_for("SubState", "running")
        unit.systemctl("kill", "--signal=KILL")
    unit.wait_log("^systemd: .*Start request repeated too quickly")
    unit.wait_for("ActiveState", "failed")


def test_a_bad_reload_fails_and_a_good_one_applies(unit):
    echo = {"handler": "echo"}
    unit.start(echo)
    pid = unit["MainPID"]
    with unit.connect() as client:
        unit.configure(echo, {"name": "second", "handler": "ecko"})
        assert unit.systemctl("reload", check=False).returncode != 0
        unit.wait_log(r"lulld.conf:\d+: handler: .*ecko")
        assert unit["ActiveState"] == "active"

        unit.configure(echo, {"name": "second", "handler": "echo"})
        unit.systemctl("reload")
        assert is_echoing(unit.ports["second"])
        exchange(client, b"still here")
    assert (unit["ActiveState"], unit["MainPID"]) == ("active", pid)


def test_sighup_leaves_the_unit_active(unit):
    unit.start()
    unit.systemctl("kill", "--signal=HUP")
    unit.wait_log(r"^reloaded ")
    unit.wait_for("ActiveState", "active")


def test_journal_lines_carry_their_priority(unit):
    unit.start({"handler": "echo", "framing": "line", "max_message": 4})
    with unit.connect() as client:
        client.sendall(b"far too long\n")
        warning = unit.wait_log(r"^echo: closing .*max_message")
    unit.configure(workers=0)
    unit.systemctl("reload", check=False)

    assert unit.priorities[unit.wait_log(r"^ready ")] == INFO
    assert unit.priorities[warning] == WARNING
    assert unit.priorities[unit.wait_log(r"^reload failed")] == ERROR
