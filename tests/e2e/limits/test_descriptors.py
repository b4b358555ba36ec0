"""Descriptors run out during a start, a stop, a reload and an upgrade.

See also test_settings.py.
"""

import signal

import pytest

from support.daemon import assert_stops_cleanly, begin_stop, take_away_descriptors
from support.prefixes import limited
from support.procfs import cpu_seconds
from support.sockets import exchange, read_exactly, read_to_end, stays_silent
from support.waiting import wait_until


@pytest.fixture
def crowd(cleanup):
    """Connects more clients than there is room for. Each has sent a request."""
    def connect(daemon):
        clients = [cleanup.enter_context(daemon.connect()) for _ in range(100)]
        for client in clients:
            client.sendall(b"hello\n")
        daemon.wait_log(r"^warning: .*descriptors")
        return clients
    return connect


def serve_in_turn(clients):
    for client in clients:
        with client:
            assert read_exactly(client, 6) == b"hello\n"


@pytest.mark.plain
def test_at_any_limit_it_either_serves_or_fails_to_start_with_a_cause(prepare):
    for limit in range(4, 100):
        daemon = prepare(quiet=0).start(prefix=limited("nofile", limit), ready=False)
        wait_until(lambda: daemon.grep(r"^ready ") or daemon.process.poll() is not None)
        if daemon.grep(r"^ready "):
            break
        assert daemon.wait() == 1
        assert daemon.grep(r"open files|descriptors")
    assert_stops_cleanly(daemon)


def test_a_stop_answers_the_clients_that_were_waiting_for_a_descriptor(prepare, echoing, crowd):
    daemon = prepare(echoing, quiet=0, timeout=15).start(prefix=limited("nofile", 64))
    clients = crowd(daemon)
    begin_stop(daemon)
    for client in clients:
        with client:
            assert read_to_end(client) == (b"hello\n", "eof")
    assert daemon.wait() == 0
    assert daemon.report["channels_closed"] == len(clients)


def test_clients_that_never_get_a_descriptor_are_reported_as_cut(prepare, crowd):
    daemon = prepare(quiet=0, timeout=0.5)
    daemon.start(env={"LSAN_OPTIONS": "detect_leaks=0"})  # The leak check needs a descriptor.
    take_away_descriptors(daemon)
    clients = crowd(daemon)
    daemon.signal(signal.SIGTERM)
    assert {read_to_end(client) for client in clients} == {(b"", "reset")}
    assert daemon.wait() == 75
    assert daemon.report["channels_cut"] == len(clients)


def test_a_service_is_not_drained_while_clients_wait_in_its_queue(prepare, crowd):
    daemon = prepare({"handler": "echo"}, {"name": "starved", "handler": "echo"}, timeout=0.5)
    clients = crowd(daemon.start(prefix=limited("nofile", 64)))
    waiting = [daemon.connect("starved") for _ in range(3)]

    result = daemon.ctl("drain", "--wait", "starved")

    assert result.returncode == 75 and " channels_cut=3 " in result.stdout
    assert {read_to_end(client) for client in waiting} == {(b"", "reset")}
    drained = daemon.wait_log("^drained service=starved")
    assert daemon.lines.index(daemon.wait_log("cut in the accept")) < daemon.lines.index(drained)
    serve_in_turn(clients)


def test_a_crowd_leaves_enough_for_a_reload_lullctl_and_the_watchdog(managed, crowd):
    manager = managed(watchdog=0.4).start(prefix=limited("nofile", 64))
    daemon = manager.daemon
    clients = crowd(daemon)
    daemon.configure({"handler": "echo"}, {"name": "added", "handler": "echo"})
    assert daemon.ctl("reload").returncode == 0
    manager.wait_for("WATCHDOG", count=len(manager.sent("WATCHDOG")) + 2)
    serve_in_turn(clients)
    assert_stops_cleanly(daemon, daemon.connect("added"))


def test_an_upgrade_in_a_crowd_loses_nobody(prepare, echoing, crowd):
    daemon = prepare(echoing, quiet=0).start(prefix=limited("nofile", 64))
    clients = crowd(daemon)
    assert daemon.upgrade() == 0
    serve_in_turn(clients)
    assert_stops_cleanly(daemon)


def test_a_successor_with_too_few_descriptors_leaves_everyone_with_the_old_process(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    clients = [exchange(daemon.connect()) for _ in range(100)]
    deployment.install_wrapper("ulimit -n 64")
    assert daemon.ctl("upgrade").returncode == 1
    daemon.wait_log(r"^error: upgrade failed")
    deployment.install()
    deployment.hand_over()
    assert_stops_cleanly(daemon, *clients)


@pytest.mark.plain  # A sanitizer needs descriptors of its own.
@pytest.mark.parametrize("number, action", [(signal.SIGHUP, "reload"), (signal.SIGUSR2, "upgrade")])
def test_with_none_at_all_it_fails_cleanly_waits_and_recovers(lulld, echoing, number, action):
    daemon = lulld(echoing, quiet=0)
    bystander = exchange(daemon.connect())
    give_back = take_away_descriptors(daemon)
    daemon.signal(number)
    daemon.wait_log(rf"^error: {action} failed")

    latecomer, before = daemon.connect(), cpu_seconds(daemon)
    latecomer.sendall(b"hello\n")
    assert stays_silent(latecomer, 0.3)
    assert cpu_seconds(daemon) - before < 0.1
    exchange(bystander)

    give_back()
    serve_in_turn([latecomer])
    assert (daemon.upgrade() if action == "upgrade" else daemon.ctl(action).returncode) == 0
    assert_stops_cleanly(daemon, bystander)
