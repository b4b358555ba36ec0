"""What lull.h promises about a hand-over, through tests/modules/mover.c and pusher.c."""

import signal
import time

import pytest

from support.build import module
from support.daemon import fields
from support.sockets import ask, exchange, read_line, read_to_end


def mover():
    return {"module": module("mover")}


def test_a_channel_moves_with_its_debts_and_cannot_change_on_the_way(deploy):
    deployment = deploy("upgrade", mover(), workers=1)
    daemon = deployment.daemon
    client, saved_next = exchange(daemon.connect()), exchange(daemon.connect())
    assert ask(client, "owe") == ask(client, "owe") == "owed"
    deployment.hand_over()
    assert daemon.grep("^mover: ") == [
        "mover: frozen" + " EBUSY" * 6, *["mover: on_close moved=1"] * 2]
    exchange(saved_next)
    assert [ask(client, "repay") for _ in range(3)] == ["ok", "ok", "EINVAL"]
    assert daemon.stop() == 0
    assert daemon.grep("on_close")[2:] == ["mover: on_close moved=0"] * 2


def push_through_a_freeze(deploy, way):
    """A client that is being pushed to, and has been frozen for 0.3 s by an upgrade."""
    deployment = deploy("upgrade", {"module": module("pusher")})
    client = deployment.daemon.connect()
    assert ask(client, way) == "1"
    old_pid = deployment.upgrade_until("before taken")
    time.sleep(0.3)
    return deployment.daemon, old_pid, client


@pytest.mark.parametrize("way", ["ref_post", "post", "timer"])
def test_tasks_wait_for_the_verdict_so_a_failed_upgrade_costs_no_message(deploy, way):
    daemon, _, client = push_through_a_freeze(deploy, way)
    daemon.signal(signal.SIGKILL)
    daemon.wait_log("^error: upgrade failed")
    assert [read_line(client) for _ in range(400)] == [str(number) for number in range(2, 402)]


def test_tasks_that_find_their_channel_moved_are_reported(deploy):
    daemon, old_pid, _ = push_through_a_freeze(deploy, "ref_post")
    daemon.signal(signal.SIGCONT)
    assert daemon.reap(old_pid) == 75
    dropped = fields(daemon.wait_log("^stopped "))["tasks_dropped"]
    assert daemon.ctl_json("status")["earlier_tasks_dropped"] == dropped > 0
    assert daemon.grep("^warning: pusher: a task came too late")


def test_half_a_state_never_moves(deploy):
    deployment = deploy("upgrade", mover())
    daemon = deployment.daemon
    hoarder, other = exchange(daemon.connect(), b"hoard\n"), exchange(daemon.connect())
    deployment.hand_over()
    assert daemon.grep("hoard: EMSGSIZE")
    assert read_to_end(hoarder) == (b"", "eof")
    exchange(other)


def test_exit_in_on_restore_gives_that_channel_no_callback(deploy):
    deployment = deploy("restart", mover())
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"exit\n")
    deployment.begin()
    assert daemon.wait() == 0
    client.sendall(b"never handled\n")
    deployment.manager.start(ready=False)
    assert daemon.wait() == 3
    assert read_to_end(client) == (b"", "reset")
    assert not daemon.grep("on_close")
