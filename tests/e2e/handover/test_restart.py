"""`systemctl restart`: connections wait in the descriptor store for the next process."""

import signal

import pytest

from support.config import ECHO, proxy_to
from support.deployment import RESTARTS
from support.sockets import exchange, read_exactly, read_to_end


@pytest.mark.parametrize("way", RESTARTS)
def test_two_thousand_connections_and_what_they_send_meanwhile_are_kept(deploy, way):
    deployment = deploy(way, ECHO)
    daemon, manager = deployment.daemon, deployment.manager
    clients = [exchange(daemon.connect()) for _ in range(2000)]

    assert manager.stop_for_restart() == 0
    assert daemon.report["reason"] == "handover"
    assert manager.stored.count("lulld-carrier") == 1 and len(manager.stored) == 2
    clients.append(daemon.connect())
    for client in clients:
        client.sendall(b"meanwhile")
    manager.start()

    for client in clients:
        assert read_exactly(client, 9) == b"meanwhile"
    assert "lulld-carrier" not in manager.stored


def test_peers_that_leave_between_the_processes_are_noticed(deploy, upstream):
    backend = upstream()
    deployment = deploy("restart", proxy_to(backend))
    client, server = deployment.daemon.connect(), backend.accept()

    assert deployment.manager.stop_for_restart() == 0
    client.sendall(b"goodbye")
    client.close()
    deployment.manager.start()

    assert read_to_end(server) == (b"goodbye", "eof")


def test_a_stop_still_drains(deploy):
    deployment = deploy("restart")
    client = exchange(deployment.daemon.connect())

    assert deployment.manager.stop() == 0

    assert deployment.daemon.report["reason"] == "quiet"
    assert read_to_end(client) == (b"", "eof")


@pytest.mark.parametrize("fault", ["config", "version", "missing", "hanging"])
def test_it_drains_if_the_binary_on_disk_would_not_collect(deploy, fault):
    deployment = deploy("restart", upgrade_timeout=0.3 if fault == "hanging" else 30)
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect())
    if fault == "config":
        daemon.configure(wrokers=1)
    elif fault == "missing":
        deployment.binary.unlink()
    else:
        deployment.install_wrapper(
            "LULLD_HANDOVER_VERSION=999" if fault == "version" else "exec sleep 600")

    assert manager.stop_for_restart() == 0

    assert read_to_end(client) == (b"", "eof")
    assert daemon.report["reason"] == "quiet" and daemon.grep("^(error|warning): ")
    assert "lulld-carrier" not in manager.stored


def test_without_a_service_manager_the_restart_signal_drains(lulld):
    daemon = lulld()
    client = exchange(daemon.connect())

    assert daemon.stop(signal.SIGRTMIN) == 0

    assert read_to_end(client) == (b"", "eof")


def test_a_unit_without_a_store_drains(managed):
    manager = managed(store_max=0).start()
    client = exchange(manager.daemon.connect())

    assert manager.stop_for_restart() == 0

    assert read_to_end(client) == (b"", "eof")
    assert manager.daemon.report["reason"] == "quiet"


def test_connections_outlast_a_start_that_fails(deploy):
    deployment = deploy("restart")
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect())
    assert manager.stop_for_restart() == 0

    daemon.configure(ECHO, {"handler": "spool", "path": "/nonexistent/spool"})
    manager.start(ready=False)
    assert daemon.wait() == 1
    daemon.configure(ECHO)
    manager.start()

    exchange(client)


def test_a_crash_after_a_restart_replays_nothing(deploy):
    deployment = deploy("restart", {**ECHO, "framing": "line"})
    daemon, manager = deployment.daemon, deployment.manager
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    deployment.hand_over()
    exchange(client, b"o\n", b"two\n")

    daemon.stop(signal.SIGKILL)
    manager.start()

    assert read_to_end(client) == (b"", "reset")
    assert daemon.ctl_json("status")["channels"] == 0


def test_connections_that_nobody_collects_are_reset(deploy):
    deployment = deploy("restart")
    client = exchange(deployment.daemon.connect())
    assert deployment.manager.stop_for_restart() == 0

    deployment.manager.empty_store()

    assert read_to_end(client) == (b"", "reset")


def test_a_service_dropped_between_the_processes_costs_only_its_own_channels(deploy):
    deployment = deploy("restart", ECHO, {"name": "dropped", "handler": "echo"})
    daemon, manager = deployment.daemon, deployment.manager
    kept, dropped = (exchange(daemon.connect(name)) for name in ("echo", "dropped"))
    assert manager.stop_for_restart() == 0

    daemon.configure(ECHO)
    manager.start()

    exchange(kept)
    assert read_to_end(dropped)[0] == b""
    assert daemon.grep("^warning: .*dropped")
