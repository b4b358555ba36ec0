"""Something else happens while the new process is held still at one step of an upgrade."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from signal import SIGCONT, SIGQUIT, SIGTERM

import pytest

from support.build import module, shim
from support.config import proxy_to
from support.deployment import Deployment
from support.procfs import processes
from support.sockets import exchange, read_to_end, reset, stays_silent
from support.status import open_channels
from support.waiting import PATIENCE, wait_until

LATE = ["after taken", "after serving", "after promoted"]


@pytest.mark.parametrize("step", LATE)
@pytest.mark.parametrize("number, ending", [(SIGTERM, "eof"), (SIGQUIT, "reset")])
def test_a_stop_too_late_to_call_it_off_stops_both(deploy, step, number, ending):
    deployment = deploy("upgrade", {"handler": "echo", "framing": "line"})
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    old_pid = deployment.upgrade_until(step)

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
def test_the_old_process_has_the_new_one_s_status_even_if_it_is_slow_to_read_it(prepare):
    deployment = Deployment(prepare(quiet=0), None, "upgrade",
                            prefix=["env", f"LD_PRELOAD={shim('slow_reporter')}"])
    daemon = deployment.daemon
    old_pid = deployment.upgrade_until("after promoted")

    daemon.process.send_signal(SIGTERM)
    daemon.signal(SIGCONT)

    assert (daemon.reap(old_pid), daemon.wait()) == (0, 0)


@pytest.mark.plain
def test_a_successor_that_takes_over_as_the_old_process_gives_up_has_succeeded(prepare):
    deployment = Deployment(prepare(quiet=0), None, "upgrade",
                            prefix=["env", f"LD_PRELOAD={shim('late_verdict')}"])
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    old_pid = deployment.upgrade_until("before taken")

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
    deployment.upgrade_until("after promoted")

    with subprocess.Popen(daemon.ctl_command("stop")) as stop:
        wait_until(lambda: daemon.ctl_json("status")["state"] == "draining")
        daemon.signal(SIGCONT)
        assert (stop.wait(PATIENCE), daemon.wait()) == (0, 0)

    assert read_to_end(client) == (b"", "eof")


def test_a_stop_command_that_reaches_only_the_old_process_fails(deploy, cleanup):
    deployment = deploy("upgrade", {"module": module("unruly")}, timeout=60)
    daemon = deployment.daemon
    cleanup.enter_context(exchange(daemon.connect(), b"owe\n"))  # Keeps the old process.
    deployment.upgrade_until("after promoted")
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
    deployment.upgrade_until("after serving")

    daemon.configure({"handler": "echo"}, {"name": "added", "handler": "echo"})
    daemon.process.send_signal(signal.SIGHUP)
    daemon.signal(SIGCONT)

    daemon.wait_log("^reloaded ")
    exchange(daemon.connect("added"))


@pytest.mark.parametrize("words, logged", [(["reload"], "^reloaded "),
                                           (["drain", "--wait", "echo"], "^drained ")])
def test_so_is_a_command_that_waits_behind_it(deploy, words, logged):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    deployment.upgrade_until("before offer")

    with ThreadPoolExecutor() as pool:
        command = pool.submit(daemon.ctl, *words)
        daemon.wait_log("waits for an upgrade")
        daemon.signal(SIGCONT)
        assert (command.result().returncode, command.result().stderr) == (0, "")

    daemon.wait_log(logged)
    assert daemon.ctl_json("status")["pid"] == daemon.pid


@pytest.mark.parametrize("step", ["before hello", "before offer", "before taken", *LATE])
@pytest.mark.parametrize("verb", ["restart", "stop"])
def test_systemctl_at_any_step_loses_nothing(deploy, step, verb):
    deployment = deploy("upgrade", {"handler": "echo", "framing": "line"}, watchdog=30)
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    deployment.upgrade_until(step)
    deployment.install()

    manager.begin_stop(signal.SIGRTMIN if verb == "restart" else SIGTERM)
    with ThreadPoolExecutor() as pool:
        status = pool.submit(manager.finish_stop)
        if step in LATE:
            daemon.signal(SIGCONT)
        if verb == "stop":
            daemon.wait_log("^stopping cause=SIGTERM")
            assert stays_silent(client, 0.3)  # Time enough for the old process to exit.
            exchange(client, b"o\n", b"two\n")
            assert read_to_end(client) == (b"", "eof")
        assert status.result() == 0

    assert step in LATE or daemon.grep("^error: upgrade failed: .*called it off")
    if verb == "restart":
        manager.start()
        exchange(client, b"o\n", b"two\n")


def test_a_stop_that_comes_too_late_reports_what_the_new_process_cuts(deploy):
    deployment = deploy("upgrade", {"handler": "echo", "framing": "line"}, timeout=60)
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    old_pid = deployment.upgrade_until("after promoted")

    with subprocess.Popen(daemon.ctl_command("stop", "--timeout", "1"),
                          stdout=subprocess.PIPE, text=True) as stop:
        wait_until(lambda: daemon.ctl_json("status")["state"] == "draining")
        daemon.signal(SIGCONT)
        assert " channels_cut=1 " in stop.communicate(timeout=PATIENCE)[0]

    assert (stop.returncode, daemon.reap(old_pid), daemon.wait()) == (75, 75, 75)
    assert read_to_end(client) == (b"", "reset")


def test_a_reset_that_the_old_process_has_seen_still_crosses_the_pair(deploy, upstream):
    backend = upstream()
    deployment = deploy("upgrade", proxy_to(backend))
    daemon = deployment.daemon
    client, server = daemon.connect(), backend.accept()
    server.sendall(b"hello")
    exchange(client, b"", b"hello")
    deployment.upgrade_until("* taken")

    reset(client)
    assert len(open_channels(daemon)) == 1  # Its worker has polled since.
    daemon.signal(SIGCONT)
    deployment.wait_for_halt(2)
    wait_until(lambda: daemon.ctl_json("status")["channels"] == 0, "the old process to let go")
    daemon.signal(SIGCONT)

    assert read_to_end(server) == (b"", "reset")
