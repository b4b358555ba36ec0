"""More messages than the disk can take: senders are paused, and none is reset."""

import pytest

from support.config import MIB
from support.procfs import resident_kib
from support.sockets import read_line, reset, stays_silent
from support.spool import Spool, locked
from support.traffic import Background
from support.waiting import wait_until

BATCH_MIB = 16
MIB_LINE = b"x" * (MIB - 1) + b"\n"
ONE_WORKER = {"workers": 1, "max_buffered": "1GiB"}


def send_from_each(clients, data):
    return Background(*[lambda client=client: client.sendall(data) for client in clients])


def fill_batch(spool, line=MIB_LINE):
    """Behind a write that is blocked, fills a batch with lines that are stored as 1 MiB each."""
    goal = spool.received + BATCH_MIB
    clients = [spool.daemon.connect() for _ in range(BATCH_MIB)]
    for client in clients:
        client.sendall(line)
    wait_until(lambda: spool.received == goal, "a full batch")
    return clients


@pytest.mark.plain
def test_300_senders_of_a_megabyte_each_are_all_answered(prepare):
    spool = Spool(prepare, settings=ONE_WORKER).start()
    clients, line = [spool.daemon.connect() for _ in range(300)], b"x" * 999999 + b"\n"
    with send_from_each(clients, line):
        assert [read_line(client) for client in clients] == ["ok"] * 300
    assert spool.path.stat().st_size == 300 * len(line)


@pytest.mark.parametrize("line", [MIB_LINE, b"x" + b"\\" * (MIB // 2 - 1) + b"\n"],
                         ids=["plain", "escaped"])
def test_a_full_batch_pauses_idle_and_new_channels_too(prepare, line):
    spool = Spool(prepare, settings=ONE_WORKER).start()
    first, idle = spool.daemon.connect(), spool.daemon.connect()
    spool.send_and_hold(first, b"first\n")
    clients = fill_batch(spool, line)
    new = spool.daemon.connect()
    idle.sendall(b"idle\n")
    new.sendall(b"new\n")
    assert stays_silent(new, 0.1)
    assert spool.received == 1 + BATCH_MIB

    spool.hold.unlink()
    assert {read_line(client) for client in [first, idle, new, *clients]} == {"ok"}
    assert sorted(spool.lines[1 + BATCH_MIB:]) == [b"idle", b"new"]


def test_a_channel_that_moves_in_behind_a_full_batch_is_paused(prepare):
    spool = Spool(prepare, timeout=20, settings=ONE_WORKER).start()
    mover, old_pid = spool.daemon.connect(), spool.daemon.pid
    spool.send_and_hold(mover, b"in the old process\n")
    spool.rename()
    with locked(spool.path):
        assert spool.daemon.ctl("upgrade").returncode == 0
        first = spool.daemon.connect()
        before = spool.received
        first.sendall(b"first\n")
        wait_until(lambda: spool.received > before, "a write that waits for the lock")
        fill_batch(spool)
        spool.hold.unlink()
        assert (read_line(mover), spool.daemon.reap(old_pid)) == ("ok", 0)

        before = spool.received
        mover.sendall(b"in the new process\n")
        assert stays_silent(mover, 0.1)
        assert spool.received == before
    assert read_line(mover) == "ok"


def test_a_failed_write_resumes_the_channels_that_had_no_part_in_it(prepare):
    spool = Spool(prepare, settings=ONE_WORKER).start()
    first, idle = spool.daemon.connect(), spool.daemon.connect()
    spool.fail.touch()
    spool.send_and_hold(first, b"lost\n")
    clients = fill_batch(spool)
    spool.hold.unlink()
    assert not stays_silent(clients[-1], 20)
    spool.fail.unlink()
    idle.sendall(b"stored\n")
    assert read_line(idle) == "ok"
    assert spool.lines == [b"stored"]


@pytest.mark.plain
def test_busy_senders_do_not_keep_a_paused_one_waiting_until_they_end(prepare):
    spool = Spool(prepare, expects_reply=False, settings=ONE_WORKER).start()
    busy, flood = [spool.daemon.connect() for _ in range(96)], (b"x" * (MIB // 4) + b"\n") * 8
    spool.send_and_hold(spool.daemon.connect(), b"first\n")
    with send_from_each(busy, flood):
        wait_until(lambda: spool.received > 4 * BATCH_MIB, "a full batch")
        modest = spool.daemon.connect()
        modest.sendall(b"modest\n")
        assert stays_silent(modest, 0.1)
        spool.hold.unlink()
    wait_until(lambda: spool.path.stat().st_size > len(busy) * len(flood), "the whole flood")
    with spool.path.open("rb") as file:
        assert b"modest\n" in file.read(4 * BATCH_MIB * MIB)


@pytest.mark.plain
def test_senders_that_have_gone_cost_no_more_than_their_lines(prepare):
    spool = Spool(prepare, settings=ONE_WORKER).start()
    spool.send_and_hold(spool.daemon.connect(), b"first\n")

    def come_and_go(rounds):
        for _ in range(rounds):
            goal, clients = spool.received + 200, [spool.daemon.connect() for _ in range(200)]
            for client in clients:
                client.sendall(b"\n")
            wait_until(lambda: spool.received == goal)
            for client in clients:
                reset(client)

    come_and_go(2)
    before = resident_kib(spool.daemon.pid)
    come_and_go(20)
    assert resident_kib(spool.daemon.pid) - before < 512
