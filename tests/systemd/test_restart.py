"""Upgrades, restarts and package upgrades, none of which may cost a connection."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.config import LINES, proxy_to
from support.daemon import fields
from support.procfs import is_stopped
from support.sockets import connect, exchange, read_exactly, read_to_end
from support.systemd_unit import (CONFIG, COUNTER_PATH, FIRST_PACKAGE, LATER_PACKAGE, UNRULY_PATH,
                                  is_echoing, run)
from support.traffic import Flow, Storm
from support.waiting import wait_until

REPLACEMENTS = {
    "lullctl upgrade": ["lullctl", "upgrade"],
    "systemctl restart": ["systemctl", "restart", "lulld"],
    "package upgrade": ["dpkg", "--install", LATER_PACKAGE],
}


def processes():
    return Path("/sys/fs/cgroup/system.slice/lulld.service/cgroup.procs").read_text().split()


@pytest.mark.parametrize("way", REPLACEMENTS)
def test_2000_connections_all_work_afterwards(unit, cleanup, way):
    """Half go through the proxy, and all end at a module that counts each one's lines."""
    unit.start({"module": COUNTER_PATH, "listen": "127.0.0.1:9000"}, proxy_to("127.0.0.1:9000"))
    old_pid = unit["MainPID"]
    clients = [cleanup.enter_context(unit.connect(name)) for name in ["counter", "proxy"] * 1000]
    for client in clients:
        exchange(client, b"whole\nhalf of a ", b"1\n")

    run(*REPLACEMENTS[way])

    for client in clients:
        client.sendall(b"line\n")
    assert [read_exactly(client, 2) for client in clients] == [b"2\n"] * 2000
    assert fields(unit.wait_log(r"^stopped "))["reason"] == "handover"
    new_pid = unit["MainPID"]
    assert new_pid != old_pid and processes() == [new_pid]
    assert os.readlink(f"/proc/{new_pid}/exe") == "/usr/bin/lulld"
    assert (unit["ActiveState"], unit["NFileDescriptorStore"]) == ("active", "2")


def test_traffic_goes_on_through_restarts_and_upgrades_in_turn(unit):
    unit.start({"handler": "echo"})
    with unit.connect() as client, Flow(client, client) as flow, Storm(unit.port) as storm:
        for way in ["systemctl restart", "lullctl upgrade"] * 3:
            run(*REPLACEMENTS[way])
            flow.wait_for_progress()
            storm.wait_for_progress()
    assert unit["NRestarts"] == "0"


@pytest.mark.timeout(400)
def test_restarts_in_quick_succession_do_not_fail_the_unit(unit):
    with unit.start({"handler": "echo"}).connect() as client:
        for _ in range(int(unit["StartLimitBurst"]) + 2):
            unit.systemctl("restart")
        exchange(client, b"still here")


def test_the_unit_follows_the_successor_of_an_upgrade(unit):
    unit.start()
    run("lullctl", "upgrade")
    assert int(unit["MainPID"]) == unit.ctl_json("status")["pid"]
    with connect(7007) as client:
        unit.wait_for("StatusText", "Serving 1 connection")
        unit.systemctl("reload")
        unit.systemctl("stop")
        assert read_to_end(client) == (b"", "eof")
    assert fields(unit.wait_log(r"^stopped ", count=2))["reason"] == "quiet"
    assert unit["Result"] == "success"


def test_a_failed_upgrade_leaves_the_unit_as_it_was(unit):
    with unit.start({"handler": "echo"}).connect() as client:
        pid = unit["MainPID"]
        unit.configure({"handler": "echo"}, {"module": UNRULY_PATH, "behaviour": "failed_start"})
        assert run("lullctl", "upgrade", check=False).returncode == 1
        exchange(client, b"still here")
    assert (unit["ActiveState"], unit["MainPID"]) == ("active", pid)
    wait_until(lambda: processes() == [pid], "the successor to go")


def test_a_restart_with_a_bad_config_drains(unit):
    with unit.start({"handler": "echo"}).connect() as client:
        exchange(client, b"hello")
        unit.configure(workers=0)
        assert unit.systemctl("restart", check=False).returncode != 0
        assert read_to_end(client) == (b"", "eof")
    assert fields(unit.wait_log(r"^stopped "))["reason"] == "quiet"


def test_a_restart_is_retried_without_losing_the_connections(unit):
    """The first process after the restart cannot open its spool, and the next one can."""
    unit.edit("[Service]", "RestartSec=3")
    folder = Path("/var/lib/lulld/later")
    with unit.start({"handler": "echo"}).connect() as client:
        exchange(client, b"hello")
        unit.configure({"handler": "echo"}, {"handler": "spool", "path": folder / "events"})
        assert unit.systemctl("restart", check=False).returncode != 0
        folder.mkdir()
        shutil.chown(folder, folder.parent.stat().st_uid)
        exchange(client, b"still here")


def test_a_package_upgrade_with_a_bad_config_leaves_the_old_daemon_serving(unit):
    pid = unit.start({"handler": "echo"})["MainPID"]
    unit.configure(workers=0)
    assert "keeps running" in run("dpkg", "--install", LATER_PACKAGE).stderr
    assert unit["MainPID"] == pid and is_echoing(unit.port)


def only_for_root():
    CONFIG.chmod(0o600)


def in_the_systems_tmp():
    """The daemon has a /tmp of its own."""
    CONFIG.write_text(CONFIG.read_text().replace(COUNTER_PATH, shutil.copy(COUNTER_PATH, "/tmp")))


def emptied():
    CONFIG.write_text("")


@pytest.mark.parametrize("spoil", [only_for_root, in_the_systems_tmp, emptied])
def test_a_package_upgrade_checks_the_config_as_the_daemon_would_see_it(unit, cleanup, spoil):
    pid = unit.start({"handler": "echo"}, {"module": COUNTER_PATH})["MainPID"]
    client = cleanup.enter_context(unit.connect())
    cleanup.callback(CONFIG.chmod, 0o644)
    spoil()
    assert run("lulld", "--check", "--config", CONFIG).returncode == 0

    assert "keeps running" in run("dpkg", "--install", LATER_PACKAGE).stderr
    assert unit["MainPID"] == pid and is_echoing(unit.port)
    exchange(client, b"still here")


def test_a_package_upgrade_checks_the_config_and_groups_that_the_unit_names(unit, cleanup):
    other = Path("/etc/lulld/other.conf")
    cleanup.callback(other.unlink)
    unit.configure({"handler": "echo"})
    shutil.chown(shutil.copy(CONFIG, other), group="adm")
    other.chmod(0o640)
    CONFIG.write_text("nonsense")
    unit.edit("[Service]", "SupplementaryGroups=adm", "ExecStart=",
              f"ExecStart=/usr/bin/lulld --config {other}")
    pid, client = unit.start()["MainPID"], cleanup.enter_context(unit.connect())

    assert "lulld:" not in run("dpkg", "--install", LATER_PACKAGE).stderr
    assert unit["MainPID"] != pid
    exchange(client, b"still here")


def background(cleanup, *command):
    return cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))


def half_way(unit, cleanup):
    """Twenty clients of a line echo, each in the middle of a message."""
    clients = [cleanup.enter_context(unit.connect()) for _ in range(20)]
    for client in clients:
        exchange(client, b"one\ntw", b"one\n")
    return clients


def finish_with(unit, job, verb, clients):
    """After a restart the clients are served on, and in a stop they are answered and closed."""
    for client in clients:
        exchange(client, b"o\n", b"two\n")
        if verb == "stop":
            assert read_to_end(client) == (b"", "eof")
    assert job.wait() == 0
    assert unit["Result"] == "success" and unit["NRestarts"] == "0"
    if verb == "restart":
        assert processes() == [unit["MainPID"]]
        for client in clients:
            exchange(client, b"three\n")
    assert not unit.grep("^systemd: .*Killing process")


@pytest.mark.parametrize("verb", ["restart", "stop"])
def test_systemctl_during_an_upgrade_whose_module_starts_slowly(unit, cleanup, verb):
    clients = half_way(unit.start(LINES), cleanup)
    unit.configure(LINES, {"module": UNRULY_PATH, "behaviour": "slow_start", "duration": 3})
    upgrade = background(cleanup, "lullctl", "upgrade")
    unit.wait_log("starting")

    job = background(cleanup, "systemctl", verb, "lulld")

    assert upgrade.wait() == 1
    finish_with(unit, job, verb, clients)


@pytest.mark.parametrize("verb", ["restart", "stop"])
def test_systemctl_when_the_upgrade_is_past_the_point_of_no_return(unit, cleanup, verb):
    """systemd has begun to stop the unit by the time it hears of the new main process."""
    unit.edit("[Service]", "Environment=LD_PRELOAD=/opt/modules/steps.so",
              f'Environment="STEP=before 9" STEP_SIGNAL={signal.SIGSTOP:d}')
    clients, old_pid = half_way(unit.start(LINES), cleanup), unit["MainPID"]
    os.kill(int(old_pid), signal.SIGUSR2)
    unit.wait_log("reached the step")
    [new_pid] = set(processes()) - {old_pid}

    job = background(cleanup, "systemctl", verb, "lulld")
    unit.wait_for("SubState", "stop-sigterm")
    wait_until(lambda: is_stopped(new_pid), "the halt")
    os.kill(int(new_pid), signal.SIGCONT)

    unit.wait_log("^stopped reason=handover ")
    time.sleep(1)  # Time enough for the old process to exit, and for systemd to kill the new one.
    finish_with(unit, job, verb, clients)


def test_the_package_starts_nothing_keeps_the_config_and_leaves_no_trace(unit):
    run("dpkg", "--purge", "lulld")
    run("dpkg", "--install", FIRST_PACKAGE)
    CONFIG.write_text(edited := CONFIG.read_text() + "workers = 1;\n")
    run("dpkg", "--install", LATER_PACKAGE)
    assert unit["ActiveState"] == "inactive" and CONFIG.read_text() == edited

    unit.systemctl("enable", "--now")
    run("dpkg", "--remove", "lulld")
    unit.wait_log(r"^stopped reason=quiet ")
    assert CONFIG.read_text() == edited
    run("dpkg", "--purge", "lulld")
    assert not list(Path("/etc").rglob("lulld*"))
