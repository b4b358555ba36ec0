"""Listeners that come from systemd: from a socket unit, or back from the descriptor store."""

import signal
import socket

import pytest

from support.config import ECHO, OTHER
from support.ports import free_port
from support.sockets import connect, exchange, is_refused, read_exactly, read_to_end
from support.waiting import wait_until

pytestmark = pytest.mark.quick


def test_sockets_are_matched_by_name_or_address_and_the_rest_is_bound(managed):
    manager = managed(ECHO, OTHER, {"name": "bound", "handler": "echo"})
    daemon = manager.daemon
    named = manager.listen(name="echo")
    manager.listen(daemon.ports["other"])
    manager.start()

    for port in named, daemon.ports["other"], daemon.ports["bound"]:
        exchange(connect(port))
    assert is_refused(daemon.ports["echo"])
    assert len(manager.stored) == 1, "only what lulld bound needs storing"


def test_a_socket_that_no_service_wants_is_named_in_a_warning(managed):
    manager = managed()
    stray = manager.listen(name="stray")
    manager.start()

    assert manager.daemon.grep(rf"^warning: .*({stray}|stray)")
    exchange(manager.daemon.connect())


def test_a_client_that_connects_between_a_stop_and_a_start_is_served(managed):
    manager = managed(quiet=0)
    manager.listen(manager.daemon.port)
    assert manager.start().stop() == 0

    client = manager.daemon.connect()
    client.sendall(b"early")
    manager.start()

    assert read_exactly(client, 5) == b"early"


def test_a_connection_from_an_activated_socket_is_reset_by_a_crash_like_any_other(managed):
    manager = managed()
    manager.listen(manager.daemon.port)
    early = manager.daemon.connect()
    manager.start()
    clients = [exchange(early), exchange(manager.daemon.connect())]

    manager.daemon.stop(signal.SIGKILL)

    assert [read_to_end(client) for client in clients] == [(b"", "reset")] * 2


def test_an_activated_socket_lasts_through_a_reload_an_upgrade_and_a_restart(managed):
    manager = managed(quiet=0)
    daemon = manager.daemon
    port = manager.listen(name="echo")
    manager.start()

    for change in lambda: daemon.ctl("reload").returncode, daemon.upgrade, manager.restart:
        assert change() == 0
        exchange(connect(port)).close()
        assert is_refused(daemon.port)
    assert manager.stored == []


def test_a_drained_service_resumes_on_its_activated_socket(managed):
    manager = managed(quiet=0)
    daemon = manager.daemon
    manager.listen(daemon.port)
    manager.start()

    assert daemon.ctl("drain", "echo").returncode == 0
    daemon.wait_log("^drained service=echo")
    waiting = daemon.connect()
    result = daemon.ctl("resume", "echo")

    assert result.returncode == 0, result.stderr
    exchange(waiting)


def test_listeners_survive_a_crash_so_clients_wait(managed):
    manager = managed(ECHO, OTHER).start()

    for _ in range(2):
        manager.daemon.stop(signal.SIGKILL)
        clients = [manager.daemon.connect(name) for name in ("echo", "other")]
        manager.start()
        for client in clients:
            exchange(client)
        assert len(manager.stored) == 2


def test_a_stop_takes_the_listener_out_of_the_store_so_clients_are_refused(managed):
    manager = managed(quiet=30, timeout=30).start()

    manager.daemon.signal(signal.SIGTERM)

    wait_until(lambda: not manager.stored, "an empty store")
    wait_until(lambda: is_refused(manager.daemon.port), "a refusal")


def test_a_reload_keeps_the_store_in_step_with_the_config(managed):
    manager = managed(ECHO, OTHER).start()
    daemon, before = manager.daemon, manager.stored

    daemon.configure(ECHO, {"name": "added", "handler": "echo"})
    assert daemon.ctl("reload").returncode == 0

    wait_until(lambda: is_refused(daemon.ports["other"]), "a refusal")
    assert len(manager.stored) == 2 and len(set(before) & set(manager.stored)) == 1


def test_stored_descriptors_are_adopted_if_they_match_and_closed_if_not(managed):
    manager = managed(ECHO, OTHER).start()
    daemon = manager.daemon
    daemon.stop(signal.SIGKILL)
    waiting = daemon.connect("echo")
    ours, theirs = socket.socketpair()
    manager.store("left-over", theirs.detach())

    daemon.configure(ECHO, {"name": "added", "handler": "echo"})
    manager.start()

    exchange(waiting)
    exchange(daemon.connect("added"))
    wait_until(lambda: is_refused(daemon.ports["other"]), "a refusal")
    ours.settimeout(waiting.gettimeout())
    assert ours.recv(1) == b""
    assert len(manager.stored) == 2


def test_a_stored_listener_does_not_block_a_wider_address_on_its_port(managed):
    port = free_port()
    manager = managed({**ECHO, "listen": f"127.0.0.1:{port}"}).start()
    manager.daemon.stop(signal.SIGKILL)

    manager.daemon.configure({**ECHO, "listen": f"0.0.0.0:{port}", "allow": ["127.0.0.0/8"]})
    manager.start()

    exchange(connect(port, "127.0.0.2"))
