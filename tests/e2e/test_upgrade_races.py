"""Something else happens while the new process is held still at one step of an upgrade."""

import signal
import socket
import subprocess
from pathlib import Path
from signal import SIGCONT, SIGQUIT, SIGSTOP, SIGTERM

import pytest

from clients import exchange
from deployment import Deployment, processes
from harness import BUILD, PATIENCE, module, read_to_end, wait_until
from upstreams import proxy_to, reset

LATE = ["after taken", "after serving", "after promoted"]


def wait_for_halt(daemon, count=1):
    """Returns the pid of the new process, once it has halted itself for the count-th time."""
    def halted():
        return [pid for pid in processes(daemon)
                if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"]
    daemon.wait_log("^reached the step", count)
    return wait_until(halted, "the new process to halt")[0]


def upgrade_until(deployment, step):
    """Returns the old pid. `daemon.pid` becomes the new one, which is halted."""
    daemon = deployment.daemon
    deployment.install_tripwire(step, SIGSTOP)
    daemon.signal(signal.SIGUSR2)
    old_pid, daemon.pid = daemon.pid, wait_for_halt(daemon)
    return old_pid


@pytest.mark.parametrize("step", LATE)
@pytest.mark.parametrize("number, ending", [(SIGTERM, "eof"), (SIGQUIT, "reset")])
def test_a_stop_too_late_to_call_it_off_stops_both(deploy, step, number, ending):
    deployment = deploy("upgrade", {"handler": "echo", "framing": "line"})
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    old_pid = upgrade_until(deployment, step)

    daemon.process.send_signal(number)
    if number == SIGQUIT:
        daemon.reap(old_pid)  # It does not wait for the new process.
    daemon.signal(SIGCONT)

    if number == SIGTERM:
        daemon.wait_log("^stopping cause=SIGTERM", 2)
        exchange(client, b"o\n", b"two\n")
        assert (daemon.reap(old_pid), daemon.wait()) == (0, 0)
    else:
        assert daemon.wait() == 75
    assert read_to_end(client) == (b"", ending)
    assert processes(daemon) == []


@pytest.mark.plain
def test_a_successor_that_takes_over_as_the_old_process_gives_up_has_succeeded(prepare):
    deployment = Deployment(prepare(quiet=0), None, "upgrade",
                            prefix=["env", f"LD_PRELOAD={BUILD}/shims/late_verdict.so"])
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    old_pid = upgrade_until(deployment, "before taken")

    daemon.wait_log("^giving up")
    daemon.signal(SIGCONT)

    assert daemon.reap(old_pid) == 0
    assert daemon.control.exists() and daemon.pid_file.exists()
    daemon.wait_log(f"^ready pid={daemon.pid} ")
    daemon.wait_log("^stopped reason=handover ")
    assert daemon.grep("^handed over ") and not daemon.grep("^error")
    assert int(daemon.pid_file.read_text()) == daemon.ctl_json("status")["pid"] == daemon.pid
    exchange(client)


def test_a_stop_does_not_wait_for_a_failed_successor_that_is_slow_to_exit(deploy):
    deployment = deploy("upgrade", quiet=0, timeout=0.3)
    daemon = deployment.daemon
    deployment.install_wrapper("exec 3>&-; echo hung up >&2; exec sleep 600")
    daemon.signal(signal.SIGUSR2)
    daemon.wait_log("^hung up")

    assert daemon.stop() == 0
    assert daemon.grep("^error: upgrade failed") and not daemon.grep("stuck")
    assert processes(daemon) == []


def test_lullctl_stop_too_late_to_call_it_off_stops_both(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    upgrade_until(deployment, "after promoted")

    with subprocess.Popen([BUILD / "lullctl", "-s", daemon.control, "stop"]) as stop:
        wait_until(lambda: daemon.ctl_json("status")["state"] == "draining")
        daemon.signal(SIGCONT)
        assert (stop.wait(PATIENCE), daemon.wait()) == (0, 0)

    assert read_to_end(client) == (b"", "eof")


def test_a_stop_command_that_reaches_only_the_old_process_fails(deploy, cleanup):
    deployment = deploy("upgrade", {"module": module("unruly")}, timeout=60)
    daemon = deployment.daemon
    cleanup.enter_context(exchange(daemon.connect(), b"owe\n"))  # Keeps the old process.
    upgrade_until(deployment, "after promoted")
    session = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    session.connect(str(daemon.control))
    daemon.signal(SIGCONT)
    daemon.wait_log("^handed over ")

    session.sendall(b"stop\n")

    assert read_to_end(session)[0].endswith(b"try again\nexit 1\n")
    assert daemon.ctl_json("status")["state"] == "serving"


def test_a_reload_that_waits_behind_it_is_done_by_the_new_process(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    upgrade_until(deployment, "after serving")

    daemon.configure({"handler": "echo"}, {"name": "added", "handler": "echo"})
    daemon.process.send_signal(signal.SIGHUP)
    daemon.signal(SIGCONT)

    daemon.wait_log("^reloaded ")
    exchange(daemon.connect("added"))


def test_a_restart_that_waits_behind_it_is_done_by_the_new_process(deploy):
    deployment = deploy("upgrade", watchdog=30)
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    old_pid = upgrade_until(deployment, "after taken")

    daemon.process.send_signal(signal.SIGRTMIN)
    daemon.signal(SIGCONT)

    assert (daemon.reap(old_pid), daemon.wait()) == (0, 0)
    deployment.install()
    deployment.manager.start()
    exchange(client)


def test_a_reset_that_the_old_process_has_seen_still_crosses_the_pair(deploy, upstream):
    backend = upstream()
    deployment = deploy("upgrade", proxy_to(backend))
    daemon = deployment.daemon
    client, server = daemon.connect(), backend.accept()
    server.sendall(b"hello")
    exchange(client, b"", b"hello")
    upgrade_until(deployment, "* taken")

    reset(client)
    assert len(daemon.ctl_json("channels")["channels"]) == 1  # Its worker has polled since.
    daemon.signal(SIGCONT)
    wait_for_halt(daemon, 2)
    wait_until(lambda: daemon.ctl_json("status")["channels"] == 0, "the old process to let go")
    daemon.signal(SIGCONT)

    assert read_to_end(server) == (b"", "reset")
