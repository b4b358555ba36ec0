"""A reload applies all of a config or none of it, and leaves other services' channels alone."""

import signal
import socket

import pytest

from support.build import module
from support.config import COUNTER, ECHO, UNRULY, proxy_to
from support.ports import free_port
from support.sockets import connect, exchange, is_refused, read_exactly, read_to_end, stays_silent
from support.status import service_status
from support.upstreams import named
from support.waiting import wait_until

pytestmark = pytest.mark.quick

ADDED = {"name": "added", "handler": "echo"}


def test_services_are_added_and_removed_around_one_that_is_untouched(lulld):
    daemon = lulld(COUNTER, {**ECHO, "framing": "line"})
    kept = exchange(daemon.connect("counter"), b"a\n", b"1\n")
    leaving = exchange(daemon.connect("echo"), b"one\nhalf a ", b"one\n")

    daemon.configure(COUNTER, ADDED)
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("^reloaded services=2 added=1 removed=1")

    exchange(daemon.connect("added"))
    assert is_refused(daemon.ports["echo"])
    assert service_status(daemon, "echo")["channels"] == 1
    leaving.sendall(b"line\n")
    assert read_to_end(leaving) == (b"half a line\n", "eof")
    leaving.close()
    wait_until(lambda: not service_status(daemon, "echo"), "the service to go")
    exchange(kept, b"b\n", b"2\n")


def test_a_removed_service_is_cut_at_the_timeout_and_a_later_stop_is_still_clean(lulld):
    daemon = lulld(ECHO, UNRULY, quiet=0, timeout=0.3)
    owed = exchange(daemon.connect("unruly"), b"owe\n")

    daemon.reload(ECHO)

    assert read_to_end(owed) == (b"", "reset")
    daemon.wait_log("^warning: cut service=unruly")
    assert daemon.stop() == 0


def test_a_handler_that_aborts_because_a_removed_service_takes_no_tasks_has_been_cut(lulld):
    daemon = lulld(ECHO, UNRULY, timeout=2)
    client = exchange(daemon.connect("unruly"), b"first\ngive_", b"first\n")
    daemon.reload(ECHO)

    client.sendall(b"up\n")

    assert read_to_end(client) == (b"", "reset")
    daemon.wait_log("^drained service=unruly")
    assert daemon.grep("blocking") and daemon.grep("^warning: cut service=unruly ")


def test_a_removed_service_with_no_on_stop_leaves_no_task_for_a_stop_to_drop(lulld):
    daemon = lulld(ADDED, {**ECHO, "framing": "line"}, timeout=60)
    leaving = exchange(daemon.connect("echo"), b"one\nhalf a ", b"one\n")
    daemon.reload(ADDED)
    daemon.signal(signal.SIGTERM)
    wait_until(lambda: is_refused(daemon.port), "the drain")

    leaving.sendall(b"line\n")

    assert daemon.wait() == 0
    assert daemon.report["tasks_run"] == 0


def test_a_removed_service_can_come_back_while_it_still_drains(lulld):
    daemon = lulld(ECHO, COUNTER)
    old = exchange(daemon.connect("counter"), b"a\nb", b"1\n")

    daemon.reload(ECHO)
    daemon.reload(ECHO, COUNTER)

    new = exchange(daemon.connect("counter"), b"a\n", b"1\n")
    old.sendall(b"\n")
    assert read_to_end(old) == (b"2\n", "eof")
    exchange(new, b"b\n", b"2\n")


def test_a_replaced_service_keeps_its_listener_and_the_clients_that_wait_on_it(lulld):
    daemon = lulld({**ECHO, "name": "one", "max_connections": 1})
    old, waiting = exchange(daemon.connect()), daemon.connect()

    daemon.reload({**COUNTER, "name": "one"})

    exchange(waiting, b"a\n", b"1\n")
    assert read_to_end(old) == (b"", "eof")


def test_a_service_moves_to_another_address(lulld):
    daemon = lulld()
    old_port = daemon.port

    daemon.reload({**ECHO, "listen": f"127.0.0.1:{free_port()}"})

    exchange(daemon.connect())
    assert is_refused(old_port)


def test_two_services_swap_addresses(lulld):
    daemon = lulld(ECHO, COUNTER)
    first, second = (service["listen"] for service in daemon.services)

    daemon.reload({**ECHO, "listen": second}, {**COUNTER, "listen": first})

    exchange(daemon.connect("echo"))
    exchange(daemon.connect("counter"), b"a\n", b"1\n")


@pytest.mark.parametrize("fault", ["setting", "port", "module_missing", "module_start"])
def test_one_bad_service_keeps_every_other_change_from_applying(lulld, cleanup, fault):
    daemon = lulld(ECHO, COUNTER)
    client = exchange(daemon.connect("counter"), b"a\n", b"1\n")
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", free_port())))
    bad, cause = {
        "setting": ({**ECHO, "backlog": -1}, "backlog"),
        "port": ({**ECHO, "listen": "%s:%d" % taken.getsockname()}, "in use"),
        "module_missing": ({"module": module("absent")}, "absent.so"),
        "module_start": ({**UNRULY, "behaviour": "failed_start"}, "Input/output error"),
    }[fault]

    daemon.configure({**ECHO, "deny": ["127.0.0.1"]}, ADDED, {**bad, "name": "bad"})
    result = daemon.ctl("reload")

    assert result.returncode == 1 and cause in result.stderr
    daemon.wait_log("^error: reload failed; the old config stays in force")
    assert daemon.grep(cause)
    assert is_refused(daemon.ports["added"])
    exchange(daemon.connect("echo"))
    exchange(daemon.connect("counter"), b"a\n", b"1\n")
    exchange(client, b"b\n", b"2\n")
    daemon.reload(ECHO, ADDED)
    exchange(daemon.connect("added"))


@pytest.mark.parametrize("text", [None, "", "services = (", '@include "/"\n', "/* open"])
def test_a_file_that_is_missing_empty_or_broken_changes_nothing(lulld, text):
    daemon = lulld()
    client = exchange(daemon.connect())

    daemon.config.unlink()
    if text is not None:
        daemon.config.write_text(text)
    result = daemon.ctl("reload")

    assert result.returncode == 1 and str(daemon.config) in result.stderr
    exchange(client)
    exchange(daemon.connect())


def test_an_empty_file_is_refused_even_where_the_last_one_set_nothing_that_matters(lulld):
    daemon = lulld(workers=None, pid_file=None, control_socket=None)
    daemon.config.write_text("# nothing\n")
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("services: missing: the file has no settings at all")
    exchange(daemon.connect())


def test_an_upgrade_does_not_take_a_file_that_has_lost_its_services_either(lulld):
    daemon = lulld()
    client = exchange(daemon.connect())
    daemon.config.write_text(daemon.config.read_text().partition("services")[0])

    result = daemon.ctl("upgrade")

    assert result.returncode == 1 and "services: missing" in result.stderr
    exchange(client)


def test_each_setting_that_needs_a_new_process_is_named(lulld):
    daemon = lulld()
    changes = {"workers": 3, "offload_threads": 2, "pid_file": daemon.directory / "other.pid",
               "control_socket": daemon.directory / "other"}

    daemon.configure(ECHO, ADDED, **changes)
    result = daemon.ctl("reload")

    assert result.returncode == 1
    for key in changes:
        assert f"{key}: changing it needs a new process" in result.stderr
    assert is_refused(daemon.ports["added"])


def test_new_shutdown_settings_govern_the_next_stop(lulld):
    daemon = lulld(UNRULY, quiet=30, timeout=60)
    owed = exchange(daemon.connect(), b"owe\n")

    daemon.reload(shutdown={"quiet_period": 0, "timeout": 0.2, "delay": 0.05})

    assert daemon.stop() == 75
    assert daemon.grep("^stopping .*quiet_period_ms=0 timeout_ms=200 delay_ms=50")
    assert read_to_end(owed) == (b"", "reset")


def test_max_connections_is_lowered_without_a_loss_and_raised_at_once(lulld):
    daemon = lulld()
    clients = [exchange(daemon.connect()) for _ in range(2)]

    daemon.reload({**ECHO, "max_connections": 1})
    waiting = daemon.connect()
    waiting.sendall(b"x")
    assert stays_silent(waiting)
    for client in clients:
        exchange(client)

    daemon.reload({**ECHO, "max_connections": 3})
    assert read_exactly(waiting, 1) == b"x"


def test_a_deny_list_applies_to_new_clients_only(lulld):
    daemon = lulld()
    client = exchange(daemon.connect())

    daemon.reload({**ECHO, "deny": ["127.0.0.0/8"]})

    with pytest.raises(ConnectionResetError):
        connect(daemon.port).recv(1)
    exchange(client)


def test_limits_reach_channels_that_are_already_open(lulld):
    lines = {**ECHO, "name": "lines", "framing": "line"}
    daemon = lulld(ECHO, lines)
    idle, wordy = (exchange(daemon.connect(name)) for name in ("echo", "lines"))

    daemon.reload({**ECHO, "idle_timeout": 0.1}, {**lines, "max_message": 8})

    wordy.sendall(b"more than eight bytes\n")
    assert read_to_end(wordy) == (b"", "reset")
    assert read_to_end(idle) == (b"", "eof")


def test_a_reload_returns_only_once_a_busy_worker_has_the_new_limits(lulld):
    lines = {**ECHO, "name": "lines", "framing": "line"}
    daemon = lulld(UNRULY, lines, workers=1)
    wordy = exchange(daemon.connect("lines"))
    daemon.connect("unruly").sendall(b"block 300\n")
    daemon.wait_log("blocking")

    daemon.reload(UNRULY, {**lines, "max_message": 8})

    wordy.sendall(b"more than eight bytes\n")
    assert read_to_end(wordy) == (b"", "reset")


def test_new_upstreams_take_new_clients_while_open_pairs_go_on(lulld, upstream):
    daemon = lulld(proxy_to(upstream(named(b"old"))), quiet=0)
    before = exchange(daemon.connect(), b"1", b"old1")

    daemon.reload(proxy_to(upstream(named(b"new"))))

    for _ in range(3):
        exchange(daemon.connect(), b"1", b"new1")
    exchange(before)


def test_clients_are_served_during_a_slow_reload_and_a_signal_meanwhile_is_not_lost(lulld):
    daemon = lulld()
    slow = {**UNRULY, "behaviour": "slow_start", "duration": 0.5}
    daemon.configure(ECHO, slow)
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("starting")

    daemon.configure(ECHO, slow, ADDED)
    daemon.signal(signal.SIGHUP)
    exchange(daemon.connect("echo"))

    daemon.wait_log("^reloaded services=3")
    exchange(daemon.connect("added"))


def test_a_stop_overtakes_a_reload_and_refuses_the_next(lulld):
    daemon = lulld(quiet=0.6)
    daemon.configure(ECHO, {**UNRULY, "behaviour": "slow_start", "duration": 0.3})
    daemon.signal(signal.SIGHUP)
    daemon.wait_log("starting")

    daemon.signal(signal.SIGTERM)
    daemon.wait_log("^stopping ")

    assert daemon.ctl("reload").returncode == 1
    assert daemon.wait() == 0
    assert not daemon.grep("^reloaded ")
