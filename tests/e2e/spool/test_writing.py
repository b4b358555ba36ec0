"""The spool on a good day: its format, its acknowledgements, stops and log rotation."""

import shutil
import socket
import stat
import subprocess

import pytest

from support.build import BUILD
from support.commands import check_config
from support.daemon import begin_stop
from support.sockets import (ask, fill, read_exactly, read_line, read_to_end, reset, say_and_leave,
                             stays_silent)
from support.spool import Spool, Writers, assert_whole_once_and_in_order
from support.status import wait_for_channels
from support.waiting import wait_until


@pytest.mark.quick
def test_each_message_is_one_line_and_nothing_else_is_written(prepare):
    spool = Spool(prepare, framing="length", length_bytes=1).start()
    messages = [b"plain", b"", b"two\nlines\r", b"back\\n\0", "é\t".encode()]
    sent = b"".join(bytes([len(message)]) + message for message in messages)
    assert say_and_leave(spool.daemon.connect(), sent) == (b"ok\n" * 5, "eof")
    assert spool.lines == [b"plain", b"", rb"two\nlines\r", rb"back\\n\0", "é\t".encode()]
    assert not spool.path.stat().st_mode & stat.S_IRWXO


def test_a_path_is_required_and_check_creates_nothing(prepare):
    assert ": path: missing" in check_config(prepare({"handler": "spool"}).config).stderr
    spool = Spool(prepare)
    assert check_config(spool.daemon.config).returncode == 0
    assert not spool.path.exists()


@pytest.mark.quick
def test_ok_waits_for_the_sync_and_one_sync_serves_many(prepare):
    spool = Spool(prepare).start()
    first, *others = clients = [spool.daemon.connect() for _ in range(10)]
    spool.send_and_hold(first, b"first\n")
    syncs = spool.syncs
    for client in others:
        client.sendall(b"more\n" * 100)
    wait_until(lambda: spool.daemon.ctl_json("status")["services"][0]["messages"] == 901)
    assert all(stays_silent(client, 0.01) for client in clients)

    spool.hold.unlink()
    assert read_line(first) == "ok"
    assert [read_exactly(client, 300) for client in others] == [b"ok\n" * 100] * 9
    assert spool.syncs - syncs <= 4
    assert len(spool.lines) == 901


def test_a_slow_disk_slows_the_sender_down(prepare):
    spool = Spool(prepare).start()
    client, flood = spool.daemon.connect(), (b"x" * 1023 + b"\n") * 65536
    spool.send_and_hold(client, b"first\n")
    sent = fill(client, flood)
    assert len(sent) < len(flood) / 2
    spool.hold.unlink()
    count = 1 + sent.count(b"\n")
    assert read_exactly(client, 3 * count) == b"ok\n" * count
    assert len(spool.lines) == count


def test_after_a_stop_the_file_holds_exactly_what_was_acknowledged(prepare):
    spool = Spool(prepare, last_call=0.1, silence=1, timeout=20).start()
    with Writers(spool.daemon.port, 16) as writers:
        writers.wait_for(300)
        assert spool.daemon.stop() == 0
    assert writers.resets == 0
    assert sorted(spool.lines) == sorted(writers.acknowledged)
    assert_whole_once_and_in_order(spool.lines)


@pytest.mark.parametrize("expects_reply, reply", [(True, b"ok\n"), (False, b"")])
def test_a_stop_waits_for_the_sync(prepare, expects_reply, reply):
    spool = Spool(prepare, expects_reply=expects_reply, timeout=20).start()
    client = spool.daemon.connect()
    spool.send_and_hold(client, b"first\n")
    client.sendall(b"second\n")
    client.shutdown(socket.SHUT_WR)
    begin_stop(spool.daemon)
    assert stays_silent(client, 0.1) or not expects_reply
    spool.hold.unlink()
    assert read_to_end(client) == (2 * reply, "eof")
    assert spool.daemon.wait() == 0
    assert spool.lines == [b"first", b"second"]


def test_a_client_that_resets_does_not_disturb_the_others(prepare):
    spool = Spool(prepare).start()
    leaver, stayer = spool.daemon.connect(), spool.daemon.connect()
    spool.send_and_hold(leaver, b"a\n")
    reset(leaver)
    wait_for_channels(spool.daemon, "silence")
    spool.hold.unlink()
    assert ask(stayer, "b") == "ok"
    assert spool.daemon.stop() == 0
    assert spool.lines == [b"a", b"b"]


def test_two_daemons_share_one_file(prepare):
    one = Spool(prepare, last_call=0).start()
    two = Spool(prepare, path=one.path, last_call=0).start()
    with Writers(one.daemon.port, 4, b"a") as a, Writers(two.daemon.port, 4, b"b") as b:
        a.wait_for(100), b.wait_for(100)
        assert (one.daemon.stop(), two.daemon.stop()) == (0, 0)
    assert sorted(one.lines) == sorted(a.acknowledged + b.acknowledged)
    assert_whole_once_and_in_order(one.lines)


def test_logrotate_with_a_reload_loses_nothing(prepare):
    spool = Spool(prepare, last_call=0).start()
    folder, rules = spool.daemon.directory, spool.daemon.directory / "rules"
    rules.write_text(f"{spool.path} {{\nrotate 9\nnocreate\npostrotate\n"
                     f"{BUILD}/lullctl -s {spool.daemon.control} reload\nendscript\n}}\n")
    logrotate = shutil.which("logrotate") or "/usr/sbin/logrotate"
    with Writers(spool.daemon.port, 4) as writers:
        for _ in range(3):
            subprocess.run([logrotate, "-f", "-s", folder / "state", rules], check=True)
            writers.wait_for(50)
        assert spool.daemon.stop() == 0

    files = [(folder / f"messages{age}").read_bytes() for age in (".3", ".2", ".1", "")]
    assert all(files) and writers.resets == 0
    lines = b"".join(files).splitlines()
    assert sorted(lines) == sorted(writers.acknowledged)
    assert_whole_once_and_in_order(lines)


@pytest.mark.parametrize("framing, flags", [("line", []), ("octet_count", ["--octet-count"])])
def test_logger_writes_through_a_stop(prepare, framing, flags):
    spool = Spool(prepare, framing=framing, expects_reply=False, silence=10, last_call=0,
                  timeout=40).start()
    with subprocess.Popen(["logger", "--tcp", "--server", "127.0.0.1", "--port",
                           str(spool.daemon.port), *flags], stdin=subprocess.PIPE) as logger:
        logger.stdin.write(b"".join(b"message %d\n" % n for n in range(1000)))
        logger.stdin.flush()
        wait_until(lambda: spool.lines, "the first message")
        begin_stop(spool.daemon)
        logger.stdin.write(b"".join(b"message %d\n" % n for n in range(1000, 5000)))
    assert (logger.returncode, spool.daemon.wait()) == (0, 0)
    assert [int(line.rpartition(b" message ")[2]) for line in spool.lines] == list(range(5000))
    assert all(line.startswith(b"<13>1 ") for line in spool.lines)
    assert spool.daemon.report["bytes_refused"] == 0
