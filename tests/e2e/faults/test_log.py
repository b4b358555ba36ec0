"""The log's reader or the notify socket is slow, stuck or gone."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import time

import pytest

from support.daemon import assert_stops_cleanly, wait_until_serving
from support.prefixes import shell
from support.sockets import exchange, say_and_leave
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.quick

CHATTY = {"handler": "echo", "log_connections": True}


def log_to(path):
    """The pipe to Daemon stays open as 9, since Daemon takes that for a sign of life."""
    return shell(f'exec "$@" 9>&2 2>{path}')


def open_small_pipe(path, cleanup):
    os.mkfifo(path)
    log = cleanup.enter_context(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
    fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(log.fileno(), True)
    return log


@pytest.fixture
def piped(prepare, cleanup):
    """Starts lulld with its log in a pipe of one page, and returns both."""
    def start(service=CHATTY):
        daemon = prepare(service, quiet=0, timeout=0.5)
        path = daemon.directory / "log"
        log = open_small_pipe(path, cleanup)
        wait_until_serving(daemon.start(prefix=log_to(path), ready=False))
        return daemon, log
    return start


def visit(daemon, times):
    for _ in range(times):
        assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")


def test_a_stuck_log_holds_up_no_client_no_reload_no_upgrade_and_no_stop(piped):
    daemon, _ = piped()
    client = exchange(daemon.connect())
    visit(daemon, 100)
    assert daemon.ctl("reload").returncode == 0
    assert daemon.upgrade() == 0
    before = time.monotonic()
    assert_stops_cleanly(daemon, client)
    assert time.monotonic() - before < 3


@pytest.mark.plain
def test_a_slow_log_gets_whole_lines_a_count_of_the_lost_ones_and_the_report(piped):
    daemon, log = piped({**CHATTY, "name": "n" * 63})
    visit(daemon, 7000)
    connections = 0
    while not (lost := re.match(r"warning: (\d+) log lines were lost", line := log.readline())):
        assert re.fullmatch(r"(listening|ready|connection .* reason=peer).*\n", line)
        connections += line.startswith("connection ")
    daemon.signal(signal.SIGTERM)
    rest = log.readlines()
    assert connections + int(lost[1]) + sum(x.startswith("connection ") for x in rest) == 7001
    assert rest[-1].startswith("stopped reason=quiet ")
    assert daemon.wait() == 0


def test_the_logs_reader_goes_away(piped):
    daemon, log = piped()
    log.close()
    visit(daemon, 10)
    assert daemon.upgrade() == 0
    assert_stops_cleanly(daemon)


def test_the_logs_disk_is_full(prepare):
    daemon = prepare(CHATTY, quiet=0).start(prefix=log_to("/dev/full"), ready=False)
    wait_until_serving(daemon)
    assert_stops_cleanly(daemon)


def test_a_flood_of_one_warning_is_summed_up(lulld):
    daemon = lulld({"handler": "echo", "framing": "octet_count"}, quiet=0)
    for _ in range(200):
        assert say_and_leave(daemon.connect(), b"nonsense") == (b"", "reset")
    assert daemon.stop() == 0
    warnings = daemon.grep(r"framing is malformed")
    assert len(warnings) < 100
    assert len(warnings) + sum(map(int, re.findall(r"and (\d+) more like it", daemon.log))) == 200


@pytest.fixture
def notified(prepare, cleanup):
    """Starts lulld with a notify socket whose queue is full, and returns both."""
    daemon = prepare(quiet=0, timeout=0.5)
    path = str(daemon.directory / "notify")
    receiver = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    receiver.bind(path)
    receiver.settimeout(PATIENCE)
    sent = True
    while sent:  # One sender's own buffer may fill before the queue does.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sent = False
            with contextlib.suppress(BlockingIOError):
                while True:
                    sent = sender.sendto(b"-", path)
    return daemon.start(env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "200000"}), receiver


def test_a_stuck_notify_socket_holds_up_no_client_no_reload_and_no_stop(notified):
    daemon, _ = notified
    assert daemon.ctl("reload").returncode == 0
    before = time.monotonic()
    assert_stops_cleanly(daemon)
    assert time.monotonic() - before < 3
    assert daemon.report["reason"] == "quiet"


def test_a_restart_that_cannot_reach_the_store_drains_instead(notified):
    daemon, _ = notified
    client = exchange(daemon.connect())
    assert daemon.stop(signal.SIGRTMIN) == 0
    assert daemon.report["reason"] == "quiet"
    assert client.recv(1) == b""


def test_a_slow_notify_socket_still_gets_ready_and_the_watchdog(notified):
    daemon, receiver = notified
    visit(daemon, 3)
    for notice in b"READY=1", b"WATCHDOG=1":
        wait_until(lambda: notice in receiver.recv(4096), notice)
    assert_stops_cleanly(daemon)


def test_the_notify_socket_goes_away(notified):
    daemon, receiver = notified
    receiver.close()
    assert daemon.ctl("reload").returncode == 0
    assert_stops_cleanly(daemon)


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_lines_that_a_stalled_log_loses_in_a_hand_over_are_counted(managed, cleanup, way):
    manager = managed(CHATTY, quiet=0, timeout=0.5)
    daemon = manager.daemon
    log = open_small_pipe(daemon.directory / "log", cleanup)
    keep_open = cleanup.enter_context(open(daemon.directory / "log", "w"))
    manager.start(prefix=log_to(daemon.directory / "log"), ready=False)
    manager.wait_for("READY")
    visit(daemon, 300)

    if way == "upgrade":
        assert daemon.upgrade() == 0
    else:
        assert manager.stop_for_restart() == 0
        manager.start(ready=False)
    manager.wait_for("READY", count=2)
    keep_open.close()
    manager.begin_stop()
    lines = log.readlines()

    [lost] = re.findall(r"warning: (\d+) log lines were lost", "".join(lines))
    others = 4 if way == "upgrade" else 3  # What the old process logs about the hand-over.
    assert int(lost) + sum(line.startswith("connection ") for line in lines) == 300 + others
