"""Another program holds the file's lock: its messages wait, and nothing else does."""

import signal

import pytest

from support.procfs import threads
from support.sockets import read_line, read_to_end, stays_silent
from support.spool import Spool, append, locked
from support.waiting import wait_until

pytestmark = pytest.mark.quick


def send_behind_lock(spool, line=b"waiting\n"):
    client, before = spool.daemon.connect(), spool.received
    client.sendall(line)
    wait_until(lambda: spool.received > before, "the message")
    return client


def test_a_start_does_not_wait_for_the_lock_and_the_first_write_mends(prepare):
    spool = Spool(prepare)
    with locked(spool.path):
        append(spool.path, b"half")
        client = send_behind_lock(spool.start())
        spool.daemon.wait_log(f"{spool.path} is locked")
        assert spool.path.read_bytes() == b"half"
    assert read_line(client) == "ok"
    assert spool.lines == [b"half", b"waiting"]


def test_a_reload_does_not_wait_for_the_lock(prepare):
    spool = Spool(prepare).start()
    with locked(spool.path):
        spool.daemon.signal(signal.SIGHUP)
        spool.daemon.wait_log("^reloaded ")
        spool.daemon.wait_log(f"{spool.path} is locked")
        assert spool.daemon.stop() == 0


def test_reloads_neither_wait_for_a_blocked_write_nor_add_threads(prepare):
    spool = Spool(prepare).start()
    with locked(spool.path):
        client = send_behind_lock(spool)
        spool.daemon.reload()
        before = len(threads(spool.daemon))
        for _ in range(5):
            spool.daemon.reload()
        wait_until(lambda: len(threads(spool.daemon)) <= before, "the reloads' threads to end")
        assert stays_silent(client, 0)
    assert read_line(client) == "ok"
    assert spool.lines == [b"waiting"]


def test_an_upgrade_does_not_wait_for_the_lock(prepare):
    spool = Spool(prepare, timeout=20).start()
    with locked(spool.path):
        old_client = send_behind_lock(spool, b"old\n")
        assert spool.daemon.ctl("upgrade").returncode == 0
        new_client = send_behind_lock(spool, b"new\n")
    assert (read_line(old_client), read_line(new_client)) == ("ok", "ok")
    assert spool.daemon.reap(spool.daemon.pid) == 0
    assert sorted(spool.lines) == [b"new", b"old"]


def test_a_rotation_leaves_a_locked_file_behind(prepare):
    spool = Spool(prepare).start()
    with locked(spool.path):
        client = send_behind_lock(spool)
        old = spool.rename()
        spool.daemon.reload()
        assert read_line(client) == "ok"
    spool.store("later")
    with locked(old):  # The wait that was given up has not kept the lock.
        assert (old.read_bytes(), spool.lines) == (b"", [b"waiting", b"later"])


def test_a_long_wait_is_logged_and_so_is_its_end(prepare):
    spool = Spool(prepare).start()
    with locked(spool.path):
        client = send_behind_lock(spool)
        spool.daemon.wait_log(f"^warning: spool: .*lock on {spool.path}$")
        assert not spool.daemon.grep("free again")
    assert read_line(client) == "ok"
    spool.daemon.wait_log(f"{spool.path} is free again")
    assert len(spool.daemon.grep("^warning: ")) == 1


def test_a_stop_cuts_the_senders_that_wait_for_the_lock(prepare):
    spool = Spool(prepare, timeout=0.2).start()
    with locked(spool.path):
        client = send_behind_lock(spool)
        spool.daemon.reload()
        assert spool.daemon.stop() == 75
    assert read_to_end(client) == (b"", "reset")
    assert spool.daemon.report["channels_cut"] == 1
    assert spool.daemon.grep("still locked at the timeout") and not spool.daemon.grep("stuck")
    assert spool.lines == []
