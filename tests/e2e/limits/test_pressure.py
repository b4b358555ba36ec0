"""Limits that are reached in earnest: each costs only what it must, and only those at fault."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.build import module
from support.config import ECHO, MIB, STATUS, proxy_to
from support.daemon import paused
from support.prefixes import limited
from support.procfs import threads, wake_ups
from support.sockets import exchange, fill, read_exactly, stays_silent
from support.spool import locked
from support.status import buffered_bytes, http_get, wait_for_channels
from support.upstreams import blackhole, refusing
from support.waiting import PATIENCE, wait_until


def stall_in_mid_message(daemon, cleanup, count, size):
    """Connects clients that each send part of a line, and waits until lulld holds all of it."""
    clients = [cleanup.enter_context(daemon.connect()) for _ in range(count)]
    for client in clients:
        client.sendall(bytes(size))
    wait_until(lambda: buffered_bytes(daemon) == count * size)
    return clients


@pytest.mark.plain
def test_reloads_that_rename_services_leave_memory_flat(lulld):
    upstreams = [f"127.0.0.1:{port}" for port in range(1, 9)]
    services = [proxy_to(*upstreams, name=f"s{n}") for n in range(256)]
    daemon = lulld(*services)
    services = daemon.services

    def resident_kib_after(renamed):
        for n in renamed:
            services[n]["name"] += "x"
            daemon.reload(*services)
        return int(threads(daemon)[0]["RssAnon"].split()[0])

    before = resident_kib_after(range(20))
    assert resident_kib_after(range(20, 120)) - before < 2048  # One config takes 1,000.


def many_services(_):
    return [{"name": f"added{n}", "handler": "echo"} for n in range(20)]


def many_spools(directory):
    return [{"name": f"added{n}", "handler": "spool", "path": directory / f"spool{n}"}
            for n in range(20)]


@pytest.mark.parametrize("added", [many_services, many_spools, "hung checks"])
def test_the_reserve_of_descriptors_holds_after_a_reload(prepare, cleanup, added):
    daemon = prepare(ECHO, STATUS, quiet=0).start(prefix=limited("nofile", 256))
    if added == "hung checks":
        hung = [cleanup.enter_context(blackhole()) for _ in range(20)]
        more = [proxy_to(*hung, health_interval=0.01, connect_timeout=0.1)]
    else:
        more = added(daemon.directory)
    daemon.reload(ECHO, STATUS, *more)
    clients = [cleanup.enter_context(daemon.connect()) for _ in range(300)]
    daemon.wait_log("^warning: echo: clients must wait")

    assert http_get(daemon.ports["status"], "/healthz")[0] == 200
    daemon.reload(ECHO, STATUS, *more, {"name": "one_more", "handler": "echo"})
    assert daemon.upgrade() == 0
    for client in clients:
        exchange(client).close()


def test_health_checks_hold_descriptors_only_while_they_run(prepare, cleanup):
    checked = [proxy_to(*(refusing() for _ in range(60)), name=f"p{n}", health_interval=60)
               for n in range(4)]
    daemon = prepare(ECHO, *checked).start(prefix=limited("nofile", 256))
    wait_until(lambda: daemon.ctl("status").stdout.count(" down ") == 240, "every check")
    for _ in range(150):
        cleanup.enter_context(exchange(daemon.connect()))


def test_a_reload_that_would_use_up_the_reserve_is_refused(prepare, cleanup):
    daemon = prepare(ECHO, STATUS, quiet=0).start(prefix=limited("nofile", 256))
    clients = [cleanup.enter_context(daemon.connect()) for _ in range(300)]
    daemon.wait_log("^warning: echo: clients must wait")

    daemon.configure(ECHO, STATUS, *many_services(None)[:14])
    result = daemon.ctl("reload")

    assert result.returncode == 1 and "open files" in result.stderr
    assert http_get(daemon.ports["status"], "/healthz")[0] == 200
    daemon.reload(ECHO, STATUS)
    exchange(clients[0])


@pytest.mark.plain  # ThreadSanitizer has a thread that wakes by itself.
def test_half_closed_clients_that_do_not_read_are_polled_ever_less(lulld, cleanup):
    daemon = lulld(ECHO, workers=1)
    client = cleanup.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    client.connect(("127.0.0.1", daemon.port))
    client.sendall(bytes(8000))
    client.shutdown(socket.SHUT_WR)
    wait_for_channels(daemon, "output")

    wait_until(lambda: wake_ups(daemon, 0.5) == 0, "half a second of rest")
    assert read_exactly(client, 8000) == bytes(8000) and client.recv(1) == b""
    wait_for_channels(daemon)


def test_past_max_buffered_the_longest_stalled_go_first_on_any_worker(lulld, cleanup):
    daemon = lulld({**ECHO, "framing": "line"}, workers=16, max_buffered="8MiB")
    stalled = stall_in_mid_message(daemon, cleanup, 116, 70_000)

    fast = daemon.connect()
    for _ in range(3):
        exchange(fast, bytes(MIB - 1) + b"\n")

    assert 0 < sum(not stays_silent(client, 0) for client in stalled) < 40


@pytest.mark.parametrize("workers", [1, 3])
def test_a_client_that_reads_what_the_kernel_holds_is_not_stalled(lulld, cleanup, workers):
    """It reads too little to make the socket writable, so no event tells lulld."""
    daemon = lulld({"module": module("unruly")}, workers=workers, max_buffered="50MiB")
    reader, stalled, last = (cleanup.enter_context(daemon.connect()) for _ in range(3))
    size = 24 * MIB
    for client in reader, stalled:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB // 8)  # Or it would grow.
        before = buffered_bytes(daemon)
        client.sendall(b"download %d\n" % size)
        wait_until(lambda: buffered_bytes(daemon) > before + size // 2)
        time.sleep(0.5)  # Until the kernel has stopped sending.
    begun = len(read_exactly(reader, MIB // 2))

    last.sendall(b"download %d\n" % size)

    daemon.wait_log(f"closing 127.0.0.1:{stalled.getsockname()[1]}: .*max_buffered")
    assert read_exactly(reader, size - begun) == b"x" * (size - begun)


def test_a_pause_in_a_short_message_is_spared(lulld, cleanup):
    daemon = lulld({**ECHO, "framing": "line"}, workers=1, max_buffered="1MiB")
    lines = b"a whole line\n" * 1000
    slow = exchange(daemon.connect(), b"a whole line\na who", b"a whole line\n")
    exchange(slow, lines[5:] + b"half a", lines)

    for _ in range(6):
        with contextlib.suppress(ConnectionError):
            fill(cleanup.enter_context(daemon.connect()), bytes(300_000))
    wait_until(lambda: len(daemon.grep("max_buffered")) >= 3, "resets")

    exchange(slow, b" line\n", b"half a line\n")


def test_a_crowd_of_short_messages_is_not_spared_at_the_cost_of_a_long_one(lulld, cleanup):
    daemon = lulld({**ECHO, "framing": "line"}, workers=1, max_buffered="1MiB")
    stall_in_mid_message(daemon, cleanup, 260, 4000)

    exchange(daemon.connect(), bytes(20_000) + b"\n")

    daemon.wait_log("max_buffered")


def test_when_none_is_stalled_the_largest_go_first(lulld, cleanup):
    """One hoarder takes the turn and stalls. Then all are let in, with their input waiting."""
    daemon = lulld({**ECHO, "framing": "line"}, workers=1, max_buffered="1MiB")
    hoarders = stall_in_mid_message(daemon, cleanup, 9, 60_000)
    honest = [cleanup.enter_context(exchange(daemon.connect())) for _ in range(8)]
    line = bytes(50_000) + b"\n"

    with paused(daemon):
        for client in hoarders:
            client.sendall(bytes(56_000))
        for client in honest:
            client.sendall(line)
        time.sleep(0.5)  # Until all of it has arrived.

    assert all(read_exactly(client, len(line)) == line for client in honest)
    wait_until(lambda: len(daemon.grep("max_buffered")) >= 2, "resets")


@pytest.mark.parametrize("workers", [2, 16])
def test_waiting_for_a_turn_is_not_stalling(lulld, cleanup, workers):
    daemon = lulld({**ECHO, "framing": "line"}, workers=workers, max_buffered="8MiB")
    fast = daemon.connect()

    def stall(client):
        with contextlib.suppress(ConnectionError):
            client.sendall(bytes(500_000))

    with ThreadPoolExecutor(116) as pool:
        for _ in range(116):
            pool.submit(stall, cleanup.enter_context(daemon.connect()))
        for _ in range(20):
            exchange(fast, bytes(20_000) + b"\n")
    daemon.wait_log("max_buffered")
    exchange(fast, bytes(20_000) + b"\n")


def test_those_that_wait_for_a_turn_cannot_pass_max_buffered_either(lulld, cleanup):
    daemon = lulld({**ECHO, "framing": "line"}, workers=1, max_buffered="1MiB")
    fast = daemon.connect()
    for _ in range(400):
        with contextlib.suppress(ConnectionError):
            cleanup.enter_context(daemon.connect()).sendall(bytes(20_000))
        exchange(fast)
        assert buffered_bytes(daemon) <= MIB + 2 * 20_000
    daemon.wait_log("max_buffered")


@pytest.mark.plain
def test_the_time_that_it_takes_to_cut_many_channels_is_not_being_stuck(lulld, cleanup):
    """The handler adds the time that a slower machine would take over so many resets."""
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 13_000:
        pytest.skip("too few descriptors")
    daemon = lulld({"module": module("unruly")}, workers=1, quiet=0, timeout=60)
    clients = [cleanup.enter_context(exchange(daemon.connect())) for _ in range(12_000)]
    clients[0].sendall(b"block 500\n")
    daemon.wait_log("blocking")

    daemon.signal(signal.SIGQUIT)

    assert daemon.wait() == 75
    assert daemon.report["channels_cut"] == 12_000 and not daemon.grep("stuck")


def test_a_lower_max_buffered_applies_to_those_that_are_kept_waiting(prepare, cleanup, tmp_path):
    path = tmp_path / "spool"
    path.touch()
    services = [{"handler": "spool", "path": path}, {**ECHO, "framing": "line"}]
    daemon = prepare(*services, workers=1, quiet=0, max_buffered="64MiB").start()
    with locked(path):
        for _ in range(200):
            cleanup.enter_context(daemon.connect("spool")).sendall((b"x" * 999 + b"\n") * 60)
        wait_until(lambda: buffered_bytes(daemon) > 8 * MIB)
        daemon.configure(*services, max_buffered="4MiB")
        assert daemon.ctl("reload").returncode == 0

        client = exchange(daemon.connect("echo"), b"one\ntw", b"one\n")

        exchange(client, b"o\n", b"two\n")
        assert buffered_bytes(daemon) <= 4 * MIB


def test_a_stuck_worker_does_not_switch_max_buffered_off(lulld, cleanup):
    daemon = lulld({"module": module("unruly")}, workers=2, max_buffered="1MiB")
    clients = [cleanup.enter_context(exchange(daemon.connect())) for _ in range(12)]
    clients[0].sendall(b"the oldest holder, too large to be spared" * 250)
    wait_until(lambda: buffered_bytes(daemon))
    clients[2].sendall(b"hang\n")
    daemon.wait_log("hanging")

    for client in clients[1::2]:
        with contextlib.suppress(ConnectionError):
            fill(client, bytes(400_000))
    daemon.wait_log("max_buffered")
    wait_until(lambda: buffered_bytes(daemon) <= MIB)


@pytest.mark.parametrize("handler", ["spool", "echo"])
def test_long_messages_take_turns_rather_than_pass_max_buffered_together(prepare, handler):
    """The senders keep step with each other, as they do when they share a network."""
    daemon = prepare(max_buffered="8MiB")
    keys = {"path": daemon.directory / "spool"} if handler == "spool" else {"framing": "line"}
    daemon.configure({"handler": handler, "max_message": "256KiB", **keys})
    daemon.start()
    line = b"x" * 200_000 + b"\n"
    reply = b"ok\n" if handler == "spool" else line

    clients = [daemon.connect() for _ in range(100)]
    for client in clients:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(line))
        client.sendall(line[:40_000])
    wait_until(lambda: buffered_bytes(daemon) == 100 * 40_000)
    with paused(daemon):
        for client in clients:
            client.sendall(line[40_000:])
    with ThreadPoolExecutor(len(clients)) as pool:
        replies = pool.map(lambda client: read_exactly(client, len(reply)), clients)
        assert all(each == reply for each in replies)

    assert not daemon.grep("^warning")


def test_an_on_reload_that_is_stuck_holds_up_no_later_command(lulld):
    stuck = {"module": module("unruly"), "behaviour": "slow_reload", "duration": 600}
    daemon = lulld(ECHO, stuck, quiet=0, timeout=0.3)

    result = daemon.ctl("reload")

    assert result.returncode == 0 and "unruly: its on_reload has not returned" in result.stderr
    assert daemon.ctl("drain", "--wait", "echo").returncode == 0
    assert daemon.stop() == 75 and daemon.grep("^error: stuck")


def test_a_command_that_waits_behind_a_stuck_file_names_it(lulld, cleanup):
    daemon = lulld()
    text = daemon.config.read_text()
    daemon.config.unlink()
    os.mkfifo(daemon.config)
    daemon.signal(signal.SIGHUP)
    with daemon.config.open("w") as config:
        drain = cleanup.enter_context(subprocess.Popen(daemon.ctl_command("drain", "echo")))
        daemon.wait_log(f"^warning: a command waits for a reload, which is reading {daemon.config}")
        config.write(text)
    assert drain.wait(PATIENCE) == 0


def test_a_lock_on_the_run_directory_does_not_hang_the_start(prepare, cleanup):
    daemon = prepare(pid_file=None)
    directory = os.open(daemon.directory, os.O_RDONLY)
    cleanup.callback(os.close, directory)
    fcntl.flock(directory, fcntl.LOCK_EX)
    assert daemon.start().grep(f"^warning: another program keeps {daemon.directory} locked")
