"""What lull.h promises about a hand-over, through tests/modules/mover.c."""

from clients import exchange
from harness import module, read_to_end
from talk import ask


def mover():
    return {"module": module("mover")}


def test_a_channel_moves_with_its_debts_and_cannot_change_on_the_way(deploy):
    deployment = deploy("upgrade", mover())
    daemon = deployment.daemon
    client = daemon.connect()
    assert ask(client, "owe") == ask(client, "owe") == "owed"
    deployment.hand_over()
    assert daemon.grep("^mover: ") == ["mover: frozen" + " EBUSY" * 6, "mover: on_close moved=1"]
    assert [ask(client, "repay") for _ in range(3)] == ["ok", "ok", "EINVAL"]
    assert daemon.stop() == 0
    assert daemon.grep("on_close")[1:] == ["mover: on_close moved=0"]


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
