"""The spool on a bad day: kills, torn tails, other writers, and disks that fail."""

import fcntl
import os
import resource
import signal

import pytest

from support.build import module
from support.daemon import begin_stop
from support.prefixes import small_disk
from support.sockets import ask, read_line, read_to_end, say_and_leave, stays_silent
from support.spool import (Spool, Writers, append, assert_whole_once_and_in_order,
                           need_extended_attributes)
from support.waiting import wait_until


@pytest.fixture
def marked(prepare):
    """A running spool with one message, in a file that carries lulld's mark."""
    spool = Spool(prepare)
    need_extended_attributes(spool)
    spool.start().store("whole")
    return spool


def test_whatever_was_acknowledged_survives_kill_9(prepare):
    spool, acknowledged = Spool(prepare), []
    for round_number in range(5):
        with Writers(spool.start().daemon.port, 8, b"%d-" % round_number) as writers:
            writers.wait_for(30 * round_number)
            spool.daemon.stop(signal.SIGKILL)
        assert writers.resets == 8
        acknowledged += writers.acknowledged
    assert spool.start().daemon.stop() == 0
    assert set(acknowledged) <= set(spool.lines)
    assert_whole_once_and_in_order(spool.lines)


@pytest.mark.parametrize("tail", [b"half a mess", b"x" * 300000], ids=["short", "long"])
def test_the_next_start_moves_a_torn_tail_aside(marked, tail):
    for count in 1, 2:
        marked.daemon.stop(signal.SIGKILL)
        append(marked.path, tail)
        marked.start()
        assert marked.daemon.grep("^warning: spool: .*torn")
        assert marked.path.read_bytes() == b"whole\n"
        assert marked.torn.read_bytes() == (tail + b"\n") * count
    marked.store("next")
    assert marked.lines == [b"whole", b"next"]


def test_a_tail_torn_by_another_daemon_is_dealt_with_before_the_next_write(marked):
    append(marked.path, b"half")
    marked.store("next")
    assert marked.lines == [b"whole", b"next"]
    assert marked.torn.read_bytes() == b"half\n"


def test_a_tail_that_cannot_be_moved_aside_is_not_destroyed(marked):
    marked.torn.mkdir()
    append(marked.path, b"half")
    say_and_leave(marked.daemon.connect(), b"next\n")
    assert marked.lines[:2] == [b"whole", b"half"]


@pytest.mark.plain  # ThreadSanitizer cannot start under a limit on file sizes.
def test_a_start_without_room_for_the_torn_tail_leaves_it_for_later(marked):
    tail = b"x" * 3000
    marked.daemon.stop(signal.SIGKILL)
    append(marked.path, tail)
    marked.torn.write_bytes(b"earlier\n")
    marked.start(prefix=["prlimit", "--fsize=1000:unlimited"])
    assert marked.daemon.grep(f"^warning: spool: cannot mend .*{marked.path}: File too large")
    for _ in range(3):
        assert say_and_leave(marked.daemon.connect(), b"refused\n") == (b"", "reset")
    assert marked.path.read_bytes() == b"whole\n" + tail
    assert marked.torn.read_bytes() == b"earlier\n"

    resource.prlimit(marked.daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    marked.store("room again")
    assert marked.lines == [b"whole", b"room again"]
    assert marked.torn.read_bytes() == b"earlier\n" + tail + b"\n"


@pytest.mark.plain
def test_a_torn_line_on_a_full_disk_does_not_stop_the_start(prepare, tmp_path):
    fill_disk = ["sh", "-c", 'head -c 4096 /dev/zero >"$0/messages"; '
                 'head -c 1M /dev/zero >"$0/ballast" 2>/dev/null; exec "$@"', tmp_path]
    spool = Spool(prepare, path=tmp_path / "messages").start(
        prefix=[*small_disk(tmp_path), *fill_disk])
    assert spool.daemon.grep(f"^warning: spool: cannot mend .*{spool.path}: No space left")
    disk = f"/proc/{spool.daemon.pid}/root{tmp_path}"
    os.unlink(f"{disk}/ballast")
    spool.store("room again")
    with open(f"{disk}/messages", "rb") as file:
        assert file.read() == bytes(4096) + b"\nroom again\n"


def test_copies_that_could_not_be_synced_do_not_pile_up(marked):
    append(marked.path, b"half")
    marked.fail.touch()
    for _ in range(3):
        assert say_and_leave(marked.daemon.connect(), b"refused\n") == (b"", "reset")
    marked.fail.unlink()
    marked.store("next")
    assert marked.lines == [b"whole", b"next"]
    assert marked.torn.read_bytes() == b"half\n"


def test_a_fragment_does_not_run_into_a_copy_that_a_crash_cut_short(marked):
    marked.torn.write_bytes(b"ha")
    append(marked.path, b"half")
    marked.store("next")
    assert marked.torn.read_bytes() == b"ha\nhalf\n"


def test_a_fifo_in_place_of_the_torn_file_does_not_hang_the_start(marked):
    marked.daemon.stop(signal.SIGKILL)
    append(marked.path, b"half")
    os.mkfifo(marked.torn)
    assert marked.start().daemon.grep(f"^warning: spool: cannot mend .*{marked.path}")
    assert marked.path.read_bytes() == b"whole\nhalf"


def test_a_file_beyond_4_gib_is_mended_rolled_back_and_appended_to(marked):
    hole_end = (4 << 30) + 100
    marked.daemon.stop(signal.SIGKILL)
    os.truncate(marked.path, hole_end)
    append(marked.path, b"\nhalf")
    marked.start().store("one")
    marked.fail.touch()
    assert say_and_leave(marked.daemon.connect(), b"refused\n") == (b"", "reset")
    marked.fail.unlink()
    marked.store("two")
    with marked.path.open("rb") as file:
        assert file.read(7) == b"whole\n\0"
        file.seek(hole_end)
        assert file.read() == b"\none\ntwo\n"
    assert marked.torn.read_bytes() == b"half\n"


def test_only_the_lock_s_holder_repairs_or_writes(prepare, marked):
    with marked.path.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"being ")
        second = Spool(prepare, path=marked.path).start(ready=False)
        client = marked.daemon.connect()
        client.sendall(b"next\n")
        assert stays_silent(client, 0.3)
        file.write(b"written\n")
    assert read_line(client) == "ok"
    second.daemon.wait_log("^ready ")
    assert marked.lines == [b"whole", b"being written", b"next"]
    assert not marked.torn.exists()


def test_a_file_that_lulld_did_not_make_loses_nothing(prepare):
    spool = Spool(prepare)
    spool.path.write_bytes(b"somebody's\nnotes")
    spool.start().store("one")
    spool.daemon.stop(signal.SIGKILL)
    append(spool.path, b"more notes")
    spool.start().store("two")
    assert spool.lines == [b"somebody's", b"notes", b"one", b"more notes", b"two"]
    assert not spool.torn.exists()


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("/no/such", path)],
                         ids=["folder", "fifo", "dangling"])
def test_a_path_that_is_no_file_fails_the_start(prepare, make):
    spool = Spool(prepare)
    make(spool.path)
    assert spool.start(ready=False).daemon.wait() == 1
    assert spool.daemon.grep(f"^error: spool: .*{spool.path}")


def test_a_reload_that_cannot_reopen_keeps_the_old_file(prepare):
    spool = Spool(prepare).start()
    old = spool.path.rename(spool.path.with_name("old"))
    spool.path.mkdir()
    spool.daemon.ctl("reload")
    spool.store("kept")
    assert old.read_bytes() == b"kept\n"
    spool.daemon.wait_log(f"^error: spool: .*{spool.path}")


def test_a_failed_sync_is_never_acknowledged_and_leaves_no_gap(prepare):
    spool = Spool(prepare).start()
    client, idle = spool.daemon.connect(), spool.daemon.connect()
    assert ask(client, "stored") == "ok"
    spool.fail.touch()
    spool.send_and_hold(client, b"lost\n")
    client.sendall(b"behind the lost one\n")
    wait_until(lambda: spool.daemon.ctl_json("status")["services"][0]["messages"] == 3)
    spool.hold.unlink()
    assert read_to_end(client) == (b"", "reset")
    spool.daemon.wait_log("^error: spool: .*Input/output error")

    spool.fail.unlink()
    assert ask(idle, "later") == "ok"
    assert spool.daemon.stop() == 0
    assert spool.lines == [b"stored", b"later"]
    assert spool.syncs == 3  # Had the line behind the lost one been tried, it could have stayed.


def test_a_write_cut_short_is_rolled_back(prepare):
    spool = Spool(prepare).start()
    spool.store("stored")
    resource.prlimit(spool.daemon.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert say_and_leave(spool.daemon.connect(), b"x" * 2000 + b"\n") == (b"", "reset")
    spool.store("fits")
    assert spool.lines == [b"stored", b"fits"]


@pytest.mark.plain
def test_a_full_disk_is_never_acknowledged_and_the_spool_recovers(prepare, tmp_path):
    spool = Spool(prepare, path=tmp_path / "messages").start(prefix=small_disk(tmp_path))
    disk = f"/proc/{spool.daemon.pid}/root{tmp_path}"
    with open(f"{disk}/ballast", "wb") as ballast:
        ballast.write(bytes(128 * 1024))

    with Writers(spool.daemon.port, 4) as writers:
        spool.daemon.wait_log("^error: spool: .*No space left")
    assert writers.resets == 4
    os.unlink(f"{disk}/ballast")
    spool.store("room again")
    with open(f"{disk}/messages", "rb") as file:
        *lines, last = file.read().splitlines()
    assert (sorted(lines), last) == (sorted(writers.acknowledged), b"room again")


def test_a_sync_that_never_ends_is_cut_and_reported(prepare):
    spool = Spool(prepare, timeout=0.2).start()
    client = spool.daemon.connect()
    spool.send_and_hold(client, b"in doubt\n")
    assert spool.daemon.stop() == 75
    assert read_to_end(client) == (b"", "reset")
    assert spool.daemon.grep("^error: stuck: .*offloaded")


def test_a_message_that_comes_with_the_cut_is_reported_as_cut(prepare):
    daemon = prepare(workers=1)
    daemon.configure({"module": module("unruly")},
                     {"handler": "spool", "path": daemon.directory / "messages"})
    daemon.start()
    blocker, client = daemon.connect("unruly"), daemon.connect("spool")
    assert (ask(blocker, "open"), ask(client, "stored")) == ("open", "ok")

    daemon.signal(signal.SIGSTOP)  # So that one turn of the loop finds both messages.
    os.waitpid(daemon.pid, os.WUNTRACED)
    blocker.sendall(b"await_cut\n")
    client.sendall(b"too late\n")
    daemon.signal(signal.SIGCONT)
    daemon.wait_log("blocking")

    assert daemon.stop(signal.SIGQUIT) == 75
    assert read_to_end(client) == (b"", "reset")
    assert daemon.report["channels_cut"] == 2
    assert not daemon.grep("cannot store")


def test_a_disk_that_fails_during_a_stop_makes_it_exit_75(prepare):
    spool = Spool(prepare, timeout=60).start()
    client = spool.daemon.connect()
    spool.send_and_hold(client, b"never stored\n")
    begin_stop(spool.daemon)

    spool.fail.touch()
    spool.hold.unlink()

    assert read_to_end(client) == (b"", "reset")
    assert spool.daemon.wait() == 75 and spool.daemon.report["channels_cut"] == 1
