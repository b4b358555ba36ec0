"""What a process may inherit or find: signal masks, closed streams, PID 1, another one's files."""

import os
import signal
import socket
import sys
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2

import pytest

from support.daemon import assert_stops_cleanly, wait_until_serving
from support.prefixes import as_pid_1, shell
from support.procfs import children_of
from support.sockets import exchange, read_to_end
from support.traffic import Storm

ALL = "signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}"
BLOCK_ALL = f"signal.pthread_sigmask(signal.SIG_BLOCK, {ALL})"
IGNORE_ALL = f"[signal.signal(number, signal.SIG_IGN) for number in {ALL}]"


def after(*statements):
    """A `prefix` that runs these in the process that then becomes lulld."""
    program = ["import os, signal, sys", *statements, "os.execv(sys.argv[1], sys.argv[1:])"]
    return [sys.executable, "-IS", "-c", "\n".join(program)]


@pytest.mark.parametrize("legacy", [BLOCK_ALL, IGNORE_ALL], ids=["blocked", "ignored"])
@pytest.mark.parametrize("last", [SIGTERM, SIGINT, SIGQUIT])
def test_signals_work_however_they_were_inherited(prepare, legacy, last):
    daemon = prepare(quiet=0).start(prefix=after(legacy))
    daemon.signal(SIGHUP)
    daemon.wait_log(r"^reloaded ")
    assert daemon.stop(last) == 0
    assert daemon.grep(f"^stopping cause={last.name} ")


def test_a_restart_learns_what_the_check_said_although_sigchld_was_ignored(managed):
    manager = managed(quiet=0).start(prefix=after(IGNORE_ALL))
    client = exchange(manager.daemon.connect())
    assert manager.restart() == 0
    assert_stops_cleanly(manager.daemon, client)


@pytest.mark.parametrize("number", [SIGTERM, SIGINT, SIGQUIT, signal.SIGRTMIN])
def test_a_stop_that_is_pending_at_the_first_instruction(prepare, number):
    daemon = prepare(quiet=0)
    daemon.start(prefix=after(BLOCK_ALL, f"os.kill(os.getpid(), {number:d})"), ready=False)
    assert daemon.wait() == 0
    assert daemon.report["channels_cut"] == 0
    assert not daemon.pid_file.exists() and not daemon.control.exists()


@pytest.mark.parametrize("number, then", [
    (SIGHUP, "reloaded"), (SIGUSR2, "stopped reason=handover"), (signal.SIGUSR1, "ready"),
    (signal.SIGPIPE, "ready")])
def test_another_signal_that_is_pending_at_the_first_instruction(prepare, number, then):
    daemon = prepare(quiet=0)
    daemon.start(prefix=after(BLOCK_ALL, f"os.kill(os.getpid(), {number:d})"))
    daemon.wait_log(f"^{then} ")
    wait_until_serving(daemon)
    daemon.pid = daemon.ctl_json("status")["pid"]
    assert_stops_cleanly(daemon)


def test_a_hail_of_signals_harms_no_client(lulld, echoing):
    daemon = lulld(echoing, quiet=0)
    with Storm(daemon.port) as storm:
        while storm.progress < 30:
            for number in SIGHUP, signal.SIGCHLD, signal.SIGPIPE, signal.SIGSTOP, signal.SIGCONT:
                daemon.signal(number)
            storm.wait_for_progress()
    assert_stops_cleanly(daemon)


@pytest.mark.parametrize("closed", ["0<&- 1>&-", "2>&-", "0<&- 1>&- 2>&-"])
def test_no_socket_or_file_takes_the_place_of_a_closed_standard_stream(prepare, closed):
    daemon = prepare({"handler": "echo", "log_connections": True}, quiet=0)
    wait_until_serving(daemon.start(prefix=shell(f'exec "$@" 9>&2 {closed}'), ready=False))
    client = exchange(daemon.connect())
    assert daemon.upgrade() == 0
    for stream in closed.split():
        assert os.readlink(f"/proc/{daemon.pid}/fd/{stream[0]}") == "/dev/null"
    assert_stops_cleanly(daemon, client)


@pytest.mark.parametrize("number", [SIGTERM, SIGINT])
def test_as_pid_1_it_reloads_and_drains(prepare, number):
    daemon = prepare(quiet=0).start(prefix=as_pid_1())
    assert daemon.grep(r"^ready pid=1 ")
    [first] = children_of(daemon.pid)
    client = exchange(daemon.connect())
    os.kill(first, SIGHUP)
    daemon.wait_log(r"^reloaded ")
    os.kill(first, number)
    assert read_to_end(client) == (b"", "eof")
    assert daemon.wait() == 0
    assert daemon.report["channels_closed"] == 1


def test_the_files_of_a_killed_daemon_are_replaced(lulld):
    daemon = lulld(quiet=0)
    assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
    assert daemon.control.is_socket()
    daemon.pid_file.write_text(f"{os.getpid()}\nthe number of a live process, and more\n")
    daemon.start()
    assert daemon.pid_file.read_text() == f"{daemon.pid}\n"
    assert daemon.ctl_json("status")["pid"] == daemon.pid


@pytest.mark.parametrize("key", ["pid_file", "control_socket"])
@pytest.mark.parametrize("upgraded", [False, True])
def test_a_second_daemon_fails_and_leaves_the_files_of_the_first_alone(lulld, prepare, key,
                                                                       upgraded):
    first = lulld(quiet=0)
    assert not upgraded or first.upgrade() == 0
    second = prepare(**{key: first.settings[key]}).start(ready=False)
    assert second.wait() == 1
    assert second.grep(f"^error: .*{first.settings[key]}") and not second.grep(r"^ready ")
    assert int(first.pid_file.read_text()) == first.ctl_json("status")["pid"] == first.pid


@pytest.mark.parametrize("shared, unused", [("pid_file", "control_socket"),
                                            ("control_socket", "pid_file")])
def test_of_daemons_that_start_together_exactly_one_runs(prepare, shared, unused):
    first = prepare(**{unused: None})
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(first.control))
    rivals = [first, *(prepare(**{shared: first.settings[shared], unused: None}) for _ in range(5))]
    for rival in rivals:
        rival.start(ready=False)
    outcomes = [rival.wait_log(r"^(ready|error:) ").split()[0] for rival in rivals]
    assert sorted(outcomes) == ["error:"] * 5 + ["ready"]


def test_a_file_in_the_place_of_the_control_socket_is_not_destroyed(prepare):
    daemon = prepare()
    daemon.control.write_text("precious")
    assert daemon.start(ready=False).wait() == 1
    assert daemon.control.read_text() == "precious"


def test_a_link_in_the_place_of_the_pid_file_is_not_written_through(prepare):
    daemon = prepare()
    target = daemon.directory / "target"
    target.write_text("precious")
    daemon.pid_file.symlink_to(target)
    daemon.start(ready=False).wait_log(r"^(ready|error:) ")
    assert target.read_text() == "precious"


def test_a_daemon_whose_files_were_deleted_does_not_remove_those_of_the_next(lulld):
    first = lulld(quiet=0)
    first.pid_file.unlink()
    first.control.unlink()
    second = lulld(pid_file=first.pid_file, control_socket=first.control)
    assert first.stop() == 0
    assert int(first.pid_file.read_text()) == first.ctl_json("status")["pid"] == second.pid
