"""lullctl: its reports, its stop, and who may use it."""

import json
import os
import pty
import shutil
import signal
import socket
import stat
import subprocess

import pytest

from support.build import BUILD, module
from support.commands import spawn
from support.config import ECHO, UNRULY, proxy_to
from support.daemon import fields
from support.deployment import NOBODY
from support.sockets import exchange, peer_name, read_to_end
from support.status import open_channels, settled_status, wait_for_channel
from support.upstreams import blackhole, echo
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.quick


def lullctl(*words, program=BUILD / "lullctl", **options):
    return subprocess.run([program, *words], capture_output=True, text=True, timeout=PATIENCE,
                          **options)


def test_help_and_version_need_no_daemon():
    usage = lullctl("--help")

    assert usage.returncode == 0
    for command in "status", "channels", "reload", "upgrade", "drain", "resume", "stop":
        assert command in usage.stdout
    assert lullctl("--version").stdout.startswith("lullctl 1.")


def test_a_missing_daemon_is_a_failure_that_names_the_socket(prepare):
    daemon = prepare()
    result = daemon.ctl("status")

    assert (result.returncode, result.stdout) == (1, "")
    assert str(daemon.control) in result.stderr


def test_bad_usage_is_64_and_does_nothing(lulld):
    daemon = lulld()

    for words in ([], ["dance"], ["--loud", "status"], ["status", "now"], ["drain"],
                  ["resume", "a", "b", "c"], ["stop", "--timeout"], ["stop", "--timeout", "soon"],
                  ["stop", "--quiet-period", "-1"], ["stop", "now"]):
        result = daemon.ctl(*words)
        assert (result.returncode, result.stdout) == (64, ""), words
        assert result.stderr
    assert daemon.ctl_json("status")["state"] == "serving"


def test_status_shows_the_process_its_services_and_their_upstreams(lulld, upstream):
    backend = upstream(echo)
    daemon = lulld({**ECHO, "framing": "line"}, proxy_to(backend))
    clients = [exchange(daemon.connect(name)) for name in ("echo", "echo", "proxy")]

    status = settled_status(daemon)

    assert status.items() >= {"pid": daemon.pid, "state": "serving", "workers": 2,
                              "channels": len(clients), "buffered_bytes": 0}.items()
    lines, proxy = status["services"]
    assert lines.items() >= {
        "name": "echo", "handler": "echo", "listen": f"127.0.0.1:{daemon.port}", "channels": 2,
        "state": "serving", "channels_accepted": 2, "bytes_received": 12, "bytes_sent": 12,
        "messages": 2}.items()
    assert proxy["upstreams"] == [{"address": backend.address, "state": "up", "channels": 1,
                                   "health": "up", "backup": False}]
    text = daemon.ctl("status").stdout
    for fact in str(daemon.pid), "serving", lines["listen"], backend.address:
        assert fact in text


def test_channels_says_what_each_one_is_waiting_for(lulld, upstream, cleanup):
    backend = upstream()
    daemon = lulld(UNRULY, {"module": module("counter")}, proxy_to(backend),
                   proxy_to(cleanup.enter_context(blackhole()), name="far", connect_timeout=60),
                   {**ECHO, "accept_proxy_protocol": True})
    entries = {}

    for service, request, reason in [
            ("echo", b"PROXY ", "proxy_header"), ("far", b"", "connect"),
            ("unruly", b"", "silence"), ("unruly", b"half", "message"),
            ("unruly", b"owe\n", "reply"), ("unruly", b"download 20000000\n", "output"),
            ("counter", b"slow 60000\n", "work"), ("proxy", b"request", "reply")]:
        client = cleanup.enter_context(daemon.connect(service))
        client.sendall(request)
        entry = entries[service, reason] = wait_for_channel(daemon, client, reason)
        assert entry["service"] == service and entry["age_ms"] >= entry["idle_ms"] >= 0

    assert entries["proxy", "reply"]["upstream"] == backend.address
    assert entries["unruly", "reply"]["upstream"] is None
    assert 10_000_000 < entries["unruly", "output"]["bytes_unsent"] <= 20_000_000
    assert {entry["worker"] for entry in entries.values()} == {0, 1}
    row, = (row for row in daemon.ctl("channels").stdout.splitlines() if peer_name(client) in row)
    assert "proxy" in row and "reply" in row


def test_channels_lists_thousands(lulld):
    daemon = lulld()
    clients = [daemon.connect() for _ in range(2000)]
    wait_until(lambda: daemon.ctl_json("status")["channels"] == len(clients))

    wait_until(lambda: {channel["peer"] for channel in open_channels(daemon)}
               == set(map(peer_name, clients)), "every channel")


def test_reports_come_even_with_a_stuck_worker(lulld):
    daemon = lulld(UNRULY)
    stuck, sound = (exchange(daemon.connect()) for _ in range(2))
    stuck.sendall(b"hang\n")
    daemon.wait_log("hanging")

    report = daemon.ctl_json("channels")

    assert [channel["peer"] for channel in report["channels"]] == [peer_name(sound)]
    assert report["stuck_workers"] == [1 - report["channels"][0]["worker"]]
    assert daemon.ctl_json("status")["channels"] == 2


def test_reports_come_all_through_a_stop(lulld):
    daemon = lulld(UNRULY, timeout=60)
    owed = exchange(daemon.connect(), b"owe\n")

    daemon.signal(signal.SIGTERM)
    daemon.wait_log("^stopping ")

    assert daemon.ctl_json("status")["state"] == "draining"
    wait_for_channel(daemon, owed, "reply")
    for words in ["reload"], ["upgrade"], ["resume", "unruly"]:
        result = daemon.ctl(*words)
        assert result.returncode == 1 and "stop" in result.stderr


def test_stop_prints_the_final_report_and_nothing_else(lulld):
    daemon = lulld(quiet=30, timeout=60)
    client = exchange(daemon.connect())

    result = daemon.ctl("stop", "--quiet-period", "100ms")

    assert (result.returncode, daemon.wait()) == (0, 0)
    assert (result.stdout, result.stderr) == (daemon.lines[-1] + "\n", "")
    assert daemon.grep("^stopping cause=lullctl quiet_period_ms=100 timeout_ms=60000")
    assert read_to_end(client) == (b"", "eof")
    assert not daemon.control.exists()


@pytest.mark.parametrize("line", [b"owe\n", b"hang\n"])
def test_stop_exits_with_the_status_of_a_daemon_that_cut_something(lulld, line):
    daemon = lulld(UNRULY, quiet=0, timeout=60)
    client = exchange(daemon.connect(), b"first\n", b"first\n")
    if line == b"hang\n":
        client.sendall(line)
        daemon.wait_log("hanging")
    else:
        exchange(client, line, line)

    result = daemon.ctl("--json", "stop", "--timeout", "0.2")

    assert (result.returncode, daemon.wait()) == (75, 75)
    assert json.loads(result.stdout) == {**daemon.report, "status": 75}
    assert read_to_end(client)[1] == "reset"


def test_upgrade_reports_in_text_and_in_json(lulld):
    daemon = lulld()
    client = exchange(daemon.connect(), b"a", b"a")

    text = daemon.ctl("upgrade").stdout
    report = daemon.ctl_json("upgrade")

    assert text == daemon.wait_log("^handed over ") + "\n"
    assert report == fields(daemon.wait_log("^handed over ", 2))
    assert (report["pid"], report["channels"]) == (int(daemon.pid_file.read_text()), 1)
    exchange(client, b"b", b"b")


def test_stop_refuses_a_timeout_below_the_quiet_period(lulld):
    daemon = lulld()

    result = daemon.ctl("stop", "--quiet-period", "2s", "--timeout", "1s")

    assert result.returncode != 0 and "quiet" in result.stderr
    assert daemon.ctl_json("status")["state"] == "serving"


def test_stop_shows_progress_on_a_terminal_and_others_can_join_or_leave(lulld, cleanup):
    daemon = lulld({**ECHO, "framing": "line"}, quiet=0, timeout=60)
    clients = [exchange(daemon.connect(), b"one\nhalf", b"one\n") for _ in range(3)]
    screen, terminal = pty.openpty()
    cleanup.callback(os.close, screen)

    def stop():
        process = spawn(cleanup, daemon.ctl_command("stop"), stdout=subprocess.PIPE,
                        stderr=terminal, text=True)
        return process

    def wait_for_screen(text):
        shown = b""
        while text not in shown:
            shown += os.read(screen, 4096)

    impatient = stop()
    wait_for_screen(b"3 connections left")
    impatient.kill()
    impatient.wait()
    clients.pop().close()
    patient = stop()
    os.close(terminal)
    wait_for_screen(b"2 connections left")
    for client in clients:
        client.close()

    assert fields(patient.communicate(timeout=PATIENCE)[0])["channels_closed"] == 3
    assert (patient.returncode, daemon.wait()) == (0, 0)


def test_stop_fails_if_the_daemon_dies_without_a_report(lulld):
    daemon = lulld(quiet=30, timeout=60)
    with subprocess.Popen(daemon.ctl_command("stop")) as stop:
        daemon.wait_log("^stopping ")
        daemon.stop(signal.SIGKILL)
        assert stop.wait(PATIENCE) == 1


def test_silent_and_senseless_sessions_do_not_lock_the_administrator_out(lulld, cleanup):
    daemon = lulld()

    for request in b"", b"stat", b"\n", b"\xff\0\xfe\n", b"x" * 5000:
        session = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        session.connect(str(daemon.control))
        session.sendall(request)

    assert daemon.ctl_json("status")["state"] == "serving"
    assert daemon.stop() == 0


def test_the_socket_is_private_whatever_the_umask(prepare):
    daemon = prepare().start(umask=0)

    assert stat.S_IMODE(daemon.control.stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_another_user_is_refused_even_if_the_mode_is_loosened(lulld, mode):
    daemon = lulld()
    daemon.directory.chmod(0o755)
    daemon.control.chmod(mode)

    result = lullctl("-s", daemon.control, "stop", user=NOBODY, group=NOBODY, extra_groups=[],
                     program=shutil.copy(BUILD / "lullctl", daemon.directory))

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr
    assert daemon.ctl_json("status")["state"] == "serving"
