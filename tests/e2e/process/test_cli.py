"""The command line, the start, the pid file, and their exit statuses."""

import os
import re
import socket

import pytest

from support.build import ROOT
from support.commands import run_lulld
from support.daemon import fields
from support.sockets import exchange

pytestmark = pytest.mark.quick


def test_version():
    result = run_lulld("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"lulld \d+\.\d+\.\d+\n", result.stdout)


def test_help_names_every_option():
    result = run_lulld("--help")
    assert result.returncode == 0
    assert all(option in result.stdout for option in ("--config", "--check", "--version"))


@pytest.mark.parametrize("arguments", [["--frobnicate"], ["-x"], ["-c"], ["-t", "lulld.conf"]])
def test_a_bad_command_line(arguments):
    result = run_lulld(*arguments)
    assert (result.returncode, result.stdout) == (64, "")
    assert result.stderr


def test_the_shipped_config_passes_the_check():
    result = run_lulld("--check", "--config", ROOT / "conf/lulld.conf")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith(": ok\n")


def test_a_check_without_a_file_says_that_it_read_none():
    result = run_lulld("-t")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("no file was read") and "--config /etc/" in result.stdout


def test_a_check_of_an_empty_file_is_not_ok(tmp_path):
    (tmp_path / "empty").touch()
    result = run_lulld("-t", "-c", tmp_path / "empty")
    assert result.returncode == 0
    assert "lists no services" in result.stdout and ": ok" not in result.stdout


def test_check_binds_nothing_and_leaves_a_running_daemon_alone(lulld):
    daemon = lulld()
    result = run_lulld("-t", "-c", daemon.config)

    assert (result.returncode, result.stdout) == (0, f"{daemon.config}: ok\n")
    assert int(daemon.pid_file.read_text()) == daemon.ctl_json("status")["pid"] == daemon.pid


def test_the_start_is_logged_and_the_stop_leaves_no_files(lulld):
    daemon = lulld(quiet=0, workers=None)
    listening, ready = map(fields, daemon.lines)
    assert listening == {
        "service": "echo", "address": f"127.0.0.1:{daemon.port}", "handler": "echo"}
    assert (ready["pid"], ready["workers"]) == (daemon.pid, len(os.sched_getaffinity(0)))
    assert daemon.pid_file.read_text() == f"{daemon.pid}\n"

    assert daemon.stop() == 0
    assert list(daemon.directory.iterdir()) == [daemon.config]


def test_a_port_in_use_fails_the_start(prepare):
    daemon = prepare({"name": "free", "handler": "echo"}, {"name": "taken", "handler": "echo"})
    with socket.create_server(("127.0.0.1", daemon.ports["taken"])):
        assert daemon.start(ready=False).wait() == 1

    assert daemon.grep(rf"^error: .*{daemon.ports['taken']}.*in use")
    assert not daemon.grep(r"^ready ")
    assert not daemon.pid_file.exists()


def test_a_bad_config_fails_the_start(prepare):
    daemon = prepare(workers=0)
    assert daemon.start(ready=False).wait() == 78
    assert daemon.grep(rf"^{daemon.config}:1: workers: ")


def test_the_port_can_be_used_again_at_once(lulld):
    daemon = lulld(quiet=0)
    with exchange(daemon.connect()):
        assert daemon.stop() == 0
    exchange(daemon.start().connect())
