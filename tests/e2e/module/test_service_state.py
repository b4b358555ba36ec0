"""A service's state across upgrades, restarts and reloads, through tests/modules/keeper.c."""

import signal

import pytest

from support.build import module
from support.certificates import make_certificate
from support.daemon import fields
from support.deployment import WAYS
from support.sockets import ask, read_to_end
from support.status import wait_for_channels
from support.tls import TlsClient

KEEPER = {"module": module("keeper")}


def keeping_five(deploy, way="upgrade", **keys):
    deployment = deploy(way, {**KEEPER, **keys})
    client = deployment.daemon.connect()
    assert ask(client, "add 5") == "5"
    return deployment, deployment.daemon, client


@pytest.mark.parametrize("way", WAYS)
def test_it_moves_with_the_channels_and_nothing_runs_on_the_old_copy(deploy, way):
    deployment, daemon, client = keeping_five(deploy, way)
    assert ask(client, "tick") == "ok"
    deployment.begin()
    daemon.wait_log("^stopped ")
    assert daemon.grep("on_stop moved=1") and not daemon.grep("a timer ran after the save")
    assert deployment.finish() == 0
    daemon.wait_log("first task sum=5", count=2)
    assert (ask(client, "add 1"), ask(daemon.connect(), "add 1")) == ("6", "7")


def test_every_post_from_a_thread_is_in_the_state_or_was_refused(deploy):
    deployment, daemon, client = keeping_five(deploy)
    assert ask(client, "feed") == "ok"
    deployment.hand_over()
    assert int(ask(client, "add 0")) == 5 + fields(daemon.wait_log("fed taken"))["taken"]


@pytest.mark.parametrize("step, cause", [
    ("on_save", "keeper must move whole, but a channel could not be saved"),
    ("on_save_service", "keeper must move whole, but its state could not be saved"),
    ("on_restore_service", "could not restore its service's state")])
def test_an_upgrade_that_cannot_move_all_of_it_is_called_off(deploy, step, cause):
    deployment, daemon, client = keeping_five(deploy, fails=step)

    result = daemon.ctl("upgrade")

    assert result.returncode == 1 and cause in result.stderr
    assert (ask(client, "add 1"), ask(daemon.connect(), "add 1")) == ("6", "7")
    daemon.reload(KEEPER)
    assert daemon.upgrade() == 0
    assert ask(client, "add 1") == "8"


@pytest.mark.parametrize("step, survives", [("before taken", True), ("before serving", False)])
def test_the_old_copy_serves_on_if_the_new_process_dies(deploy, step, survives):
    deployment, daemon, client = keeping_five(deploy)
    deployment.install_tripwire(step, signal.SIGKILL)
    assert daemon.ctl("upgrade").returncode == 1
    assert ask(client if survives else daemon.connect(), "add 1") == "6"


@pytest.mark.plain
def test_a_reply_that_stays_owed_calls_the_upgrade_off(deploy):
    _, daemon, client = keeping_five(deploy)
    assert ask(client, "owe") == "ok"
    assert "keeper must move whole, but a reply is still owed" in daemon.ctl("upgrade").stderr
    assert (ask(client, "repay"), ask(client, "add 1")) == ("ok", "6")


def test_a_new_process_that_cannot_take_the_state_is_refused_unless_the_service_has_gone(deploy):
    _, daemon, client = keeping_five(deploy)
    daemon.configure({"name": "keeper", "handler": "echo"})
    assert "keeper: the new process cannot take its state" in daemon.ctl("upgrade").stderr
    assert ask(client, "add 1") == "6"

    daemon.configure({"handler": "echo"})
    result = daemon.ctl("upgrade")
    assert result.returncode == 0 and "keeper: its state is not kept" in result.stderr
    daemon.wait_log("on_stop moved=0")


@pytest.mark.parametrize("step, ending", [("on_save_service", "eof"), ("on_save", "reset")])
def test_a_restart_reports_what_it_cannot_keep(deploy, step, ending):
    deployment, daemon, client = keeping_five(deploy, "restart", fails=step)
    deployment.begin()
    assert deployment.finish() == 75
    assert read_to_end(client) == (b"", ending)
    assert ask(daemon.connect(), "add 0") == ("5" if step == "on_save" else "0")


def test_after_a_restart_no_channel_is_served_without_its_state(deploy):
    deployment, daemon, client = keeping_five(deploy, "restart", fails="on_restore_service")
    deployment.hand_over()
    assert daemon.grep("^error: keeper: its state could not be restored")
    assert read_to_end(client) == (b"", "reset")
    assert daemon.ctl_json("status")["earlier_failures"] == 1


def test_a_client_in_its_tls_handshake_is_opened_by_the_new_process(deploy, tmp_path):
    deployment = deploy("upgrade", {**KEEPER, "tls": make_certificate(tmp_path).setting})
    daemon = deployment.daemon
    first, late = TlsClient(daemon.connect()).handshake(), TlsClient(daemon.connect())
    late.sock.sendall(late.hello())
    late.sock.recv(1, 2)  # MSG_PEEK: the handshake has begun.
    wait_for_channels(daemon, "silence", "handshake")

    deployment.begin()

    assert ask(first, "add 5") == "5"
    assert ask(late.handshake(), "add 1") == "6"
    assert deployment.finish() == 0


def test_a_reload_changes_settings_in_place_and_never_makes_a_second_copy(deploy):
    _, daemon, client = keeping_five(deploy, motto="one")
    daemon.reload({**KEEPER, "motto": "two"})
    assert ask(client, "motto") == "two two"
    daemon.reload({**KEEPER, "motto": "three"})
    assert ask(client, "motto") == "three two"

    daemon.configure({**KEEPER, "fixed": 1})
    assert "changes fixed would lose the service's state" in daemon.ctl("reload").stderr
    assert daemon.upgrade() == 0
    assert ask(client, "add 1") == "6"

    daemon.configure({"handler": "echo"})
    result = daemon.ctl("reload")
    assert result.returncode == 0 and "keeper: its state is not kept" in result.stderr
