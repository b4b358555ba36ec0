"""The first process stays as a bare parent, for a supervisor or a container that watches it."""

import os
import pty
import signal
from pathlib import Path

import pytest

from support.config import LINES
from support.prefixes import shell, under_init
from support.procfs import processes
from support.sockets import exchange, read_to_end, stays_silent
from support.waiting import wait_until

KEEP_PID = shell('exec "$@" --keep-pid')


def upgrade_twice(daemon, others):
    """Returns a client in mid-message, once only the daemon and that many others are left."""
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    for _ in range(2):
        daemon.ctl_json("upgrade")
    daemon.wait_log("^stopped reason=handover ", 2)
    wait_until(lambda: len(processes(daemon)) == 1 + others and any(
        Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"lulld-minder")
        for pid in processes(daemon)), "a bare parent")
    return client


@pytest.mark.parametrize("rest, status", [(b"o\n", 0), (b"", 75)])
def test_with_keep_pid_signals_and_the_status_pass_through_it(prepare, rest, status):
    daemon = prepare(LINES, quiet=0, timeout=1).start(prefix=KEEP_PID)
    client = upgrade_twice(daemon, others=1)

    daemon.signal(signal.SIGHUP)
    daemon.wait_log("^reloaded ")
    daemon.signal(signal.SIGTERM)
    daemon.wait_log("^stopping cause=SIGTERM")
    client.sendall(rest)

    assert daemon.wait() == status
    assert read_to_end(client) == ((b"two\n", "eof") if rest else (b"", "reset"))
    assert processes(daemon) == []


def test_under_a_containers_init_it_stays_by_itself(prepare):
    daemon = prepare(LINES, quiet=0).start(prefix=under_init())
    client = upgrade_twice(daemon, others=3)

    exchange(client, b"o\n", b"two\n")
    assert daemon.ctl("stop").returncode == 0
    assert daemon.wait() == 0


def test_one_ctrl_c_on_a_terminal_counts_once(prepare, cleanup):
    terminal, device = pty.openpty()
    cleanup.callback(os.close, terminal)
    cleanup.callback(os.close, device)
    daemon = prepare(LINES, quiet=0, timeout=60)
    daemon.start(prefix=shell(f'exec "$@" --keep-pid <{os.ttyname(device)}'))
    client = upgrade_twice(daemon, others=1)

    os.write(terminal, b"\x03")

    daemon.wait_log("^stopping cause=SIGINT")
    assert stays_silent(client)
    exchange(client, b"o\n", b"two\n")
    assert daemon.wait() == 0
