"""An upgrade as its administrator sees it, and every way in which it can be called off."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support.build import BUILD
from support.config import ECHO, UNRULY
from support.daemon import fields
from support.ports import free_port
from support.prefixes import as_pid_1
from support.procfs import batch_threads, children_of, processes
from support.sockets import exchange, is_refused, read_to_end
from support.status import http_get
from support.traffic import Flow, Storm
from support.waiting import wait_until

pytestmark = pytest.mark.quick


def test_the_binary_now_on_disk_takes_over_and_the_old_process_is_gone_at_once(deploy):
    deployment = deploy("upgrade", quiet=30, timeout=60, delay=30)
    daemon = deployment.daemon
    clients = [exchange(daemon.connect()) for _ in range(3)]
    deployment.install()
    daemon.configure(ECHO, {"handler": "status"})

    assert daemon.upgrade() == 0

    assert os.path.samefile(f"/proc/{daemon.pid}/exe", deployment.binary)
    assert processes(daemon) == [daemon.pid] == [daemon.ctl_json("status")["pid"]]
    assert fields(daemon.wait_log("^handed over ")).items() >= {
        "pid": daemon.pid, "channels": 3}.items()
    assert fields(daemon.wait_log("^stopped ")).items() >= {
        "reason": "handover", "channels_closed": 0, "channels_cut": 0}.items()
    daemon.wait_log("^took over channels=3")
    assert http_get(daemon.ports["status"], "/healthz") == (200, "ok\n")
    for client in clients:
        exchange(client)
    assert daemon.stop(signal.SIGQUIT) == 75
    assert not daemon.pid_file.exists() and not daemon.control.exists()


@pytest.mark.parametrize("prefix", [[], ["chrt", "--reset-on-fork", "--other", "0"]])
def test_only_the_boss_is_a_batch_thread_after_an_upgrade_by_lullctl(prepare, prefix):
    daemon = prepare().start(prefix=prefix)
    daemon.upgrade()
    assert batch_threads(daemon.pid) == ["boss"]


@pytest.mark.parametrize("command", ["./current/lulld", "lulld"])
def test_a_switched_symbolic_link_is_followed(prepare, command):
    daemon = prepare()
    current = daemon.directory / "current"
    for release in "1", "2":
        (daemon.directory / release).mkdir()
        shutil.copy(BUILD / "lulld", daemon.directory / release)
    current.symlink_to("1")
    daemon.start(binary=command, cwd=daemon.directory, env={"PATH": str(current)})

    current.unlink()
    current.symlink_to("2")
    assert daemon.upgrade() == 0

    assert os.path.samefile(f"/proc/{daemon.pid}/exe", daemon.directory / "2" / "lulld")


def test_the_pid_file_and_the_control_socket_can_change(lulld):
    daemon = lulld()
    old_paths = daemon.pid_file, daemon.control
    daemon.pid_file, control = daemon.directory / "new.pid", daemon.directory / "new"
    daemon.configure(pid_file=daemon.pid_file, control_socket=control)

    assert daemon.upgrade() == 0

    daemon.control = control
    assert daemon.ctl_json("status")["pid"] == daemon.pid
    assert not any(path.exists() for path in old_paths)


def test_the_old_process_serves_until_the_new_one_is_ready(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    daemon.configure(ECHO, {**UNRULY, "behaviour": "slow_start", "duration": 600})

    daemon.signal(signal.SIGUSR2)
    daemon.wait_log("starting")

    client = exchange(daemon.connect())
    assert daemon.ctl_json("status")["pid"] == daemon.pid
    assert daemon.ctl("upgrade").returncode == 1, "one at a time"
    assert daemon.stop() == 0, "a stop calls the upgrade off"
    assert read_to_end(client) == (b"", "eof")
    assert processes(daemon) == []


FAULTS = {
    "missing": "No such file",
    "exits": "status 3",
    "hangs": "upgrade_timeout",
    "other_version": "unknown version",
    "bad_config": "status 78",
    "port_taken": "status 1",
    "module_fails": "status 1",
    "module_hangs": "upgrade_timeout",
}
WRAPPERS = {
    "exits": "exit 3", "hangs": "exec sleep 600", "other_version": "LULLD_HANDOVER_VERSION=999"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_successor_that_fails_costs_nothing_and_the_next_upgrade_works(deploy, cleanup, fault):
    deployment = deploy("upgrade", upgrade_timeout=0.3 if "hangs" in fault else 30)
    daemon = deployment.daemon
    client = daemon.connect()
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", free_port())))
    daemon.configure(ECHO, {"name": "added", "handler": "echo"}, {"name": "bad", **{
        "bad_config": {"handler": "ehco"},
        "port_taken": {**ECHO, "listen": "%s:%d" % taken.getsockname()},
        "module_fails": {**UNRULY, "behaviour": "failed_start"},
        "module_hangs": {**UNRULY, "behaviour": "slow_start", "duration": 600}}.get(fault, ECHO)})
    if fault == "missing":
        deployment.binary.unlink()
    elif fault in WRAPPERS:
        deployment.install_wrapper(WRAPPERS[fault])

    with Flow(client, client), Storm(daemon.port) as storm:
        result = daemon.ctl("upgrade")

        assert result.returncode == 1 and FAULTS[fault] in result.stderr
        assert FAULTS[fault] in daemon.wait_log("^error: upgrade failed: ")
        wait_until(lambda: processes(daemon) == [daemon.pid], "the successor to go")
        assert int(daemon.pid_file.read_text()) == daemon.pid
        assert is_refused(daemon.ports["added"])
        storm.wait_for_progress()

        deployment.install()
        daemon.configure(ECHO, upgrade_timeout=30)
        daemon.ctl("reload")
        deployment.hand_over()


def test_a_successor_with_too_few_descriptors_for_the_channels_costs_nothing(deploy):
    deployment = deploy("upgrade")
    clients = [exchange(deployment.daemon.connect()) for _ in range(200)]
    deployment.install_wrapper("ulimit -n 100")

    result = deployment.daemon.ctl("upgrade")

    assert result.returncode == 1 and "Too many open files" in result.stderr
    for client in clients:
        exchange(client)


def test_twenty_upgrades_that_each_leave_a_connection_open_leave_one_process(deploy):
    deployment = deploy("upgrade")
    daemon, clients = deployment.daemon, []

    for _ in range(20):
        clients.append(exchange(daemon.connect()))
        deployment.hand_over()

    assert processes(daemon) == [daemon.pid]
    for client in clients:
        exchange(client)


@pytest.mark.plain
@pytest.mark.parametrize("last_words, status", [(b"ping\n", 0), (b"half", 75)])
def test_as_pid_1_a_parent_stays_to_forward_signals_and_the_status(prepare, last_words, status):
    daemon = prepare({**ECHO, "framing": "line"}, quiet=0, timeout=0.3).start(prefix=as_pid_1())
    [init] = children_of(daemon.pid)
    client = exchange(daemon.connect())

    for upgrades in 1, 2, 3:
        os.kill(init, signal.SIGUSR2)
        daemon.wait_log("^ready ", upgrades + 1)
        daemon.wait_log("^stopped reason=handover", upgrades)
        wait_until(lambda: len(children_of(init)) == 1 and len(processes(daemon)) == 3,
                   "one lulld under its parent")
        exchange(client)
    os.kill(init, signal.SIGHUP)
    daemon.wait_log("^reloaded ")
    assert not any(os.readlink(fd).startswith("socket:")
                   for fd in Path(f"/proc/{init}/fd").iterdir())

    exchange(client, b"ping\n" + last_words, b"ping\n")
    os.kill(init, signal.SIGTERM)
    assert daemon.wait() == status
    assert daemon.report["channels_cut"] == bool(status)
