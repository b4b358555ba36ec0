"""lulld is paused, as by SIGSTOP, a frozen cgroup or a machine that is moved, or a loop is slow."""

import os
import signal
import time

import pytest

from support.build import module
from support.config import proxy_to
from support.daemon import begin_stop, paused
from support.sockets import exchange, read_exactly, read_to_end, reset, stays_silent
from support.status import wait_for_channels
from support.upstreams import echo


def test_idle_timeout_looks_at_what_came_during_the_pause(lulld, echoing):
    daemon = lulld({**echoing, "idle_timeout": 1})
    clients = [exchange(daemon.connect()) for _ in range(20)]
    idle = exchange(daemon.connect())

    with paused(daemon):
        for client in clients:
            client.sendall(b"meanwhile")
        time.sleep(1.2)

    for client in clients:
        assert read_exactly(client, 9) == b"meanwhile"
        exchange(client)
    assert read_to_end(idle) == (b"", "eof")


def test_the_same_when_a_handler_has_held_up_the_loop(lulld):
    daemon = lulld({"module": module("unruly"), "idle_timeout": 1}, workers=1)
    slow, other = exchange(daemon.connect()), exchange(daemon.connect())

    slow.sendall(b"block 1200\n")
    daemon.wait_log("blocking")
    exchange(other)

    assert read_exactly(slow, 11) == b"block 1200\n"
    exchange(slow)


def test_a_paused_channel_with_input_waiting_is_not_idle(lulld):
    daemon = lulld({"module": module("counter"), "idle_timeout": 0.3})
    exchange(daemon.connect(), b"slow 700\nnext\n", b"1\n2\n")


def test_silence_looks_at_what_came_during_the_pause(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, silence=1), quiet=0, timeout=60)
    client, backend = daemon.connect(), server.accept()
    backend.sendall(b"one")
    assert read_exactly(client, 3) == b"one"
    begin_stop(daemon)

    with paused(daemon):
        backend.sendall(b"two")
        time.sleep(1.2)

    assert read_exactly(client, 3) == b"two"
    assert stays_silent(backend, 0.1)


def test_a_client_that_spoke_and_reset_during_the_pause_is_not_cut_as_idle(lulld, upstream):
    daemon = lulld(proxy_to(upstream(echo), silence=20, last_call=0, idle_timeout=1), timeout=60)
    client = exchange(daemon.connect())
    daemon.ctl_ok("drain", "proxy")

    with paused(daemon):
        client.sendall(b"refused")
        reset(client)
        time.sleep(1.2)

    daemon.wait_log("^drained ")
    assert not daemon.grep("cut ")


@pytest.mark.plain
def test_a_proxy_header_that_came_in_time_is_taken(lulld):
    daemon = lulld({"handler": "echo", "accept_proxy_protocol": True})
    client = daemon.connect()
    wait_for_channels(daemon, "proxy_header")

    with paused(daemon):
        client.sendall(b"PROXY UNKNOWN\r\n")
        time.sleep(5.1)

    exchange(client)


def test_connect_timeout_sees_a_connection_that_was_made_while_the_loop_was_busy(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, connect_timeout=0.3), {"module": module("unruly")}, workers=1)
    blocker = exchange(daemon.connect("unruly"))
    with paused(daemon):
        client = daemon.connect()
        blocker.sendall(b"block 20\n" + b"block 400\n" * 3)

    exchange(client)
    assert server.accepted == 1 and not daemon.grep("upstream down")


@pytest.mark.parametrize("attempt", range(3))
def test_a_pause_across_the_deadline_of_a_stop_leaves_a_true_report(lulld, attempt):
    daemon = lulld({"handler": "echo", "framing": "line"}, quiet=0, timeout=0.5)
    clients = [exchange(daemon.connect(), b"one\ntw", b"one\n") for _ in range(10)]
    begin_stop(daemon)

    with paused(daemon):
        time.sleep(1.1)

    assert daemon.wait() == 75
    assert (daemon.report["reason"], daemon.report["channels_cut"]) == ("timeout", 10)
    assert len(daemon.grep("^warning: cut ")) == 10 and not daemon.grep("stuck")
    assert {read_to_end(client) for client in clients} == {(b"", "reset")}


@pytest.mark.plain
def test_an_upgrade_survives_a_pause_of_both_processes(deploy):
    deployment = deploy("upgrade")
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    old_pid = deployment.upgrade_until("before taken")

    os.kill(old_pid, signal.SIGSTOP)
    time.sleep(3.2)
    os.kill(old_pid, signal.SIGCONT)
    time.sleep(0.1)
    daemon.signal(signal.SIGCONT)

    assert daemon.reap(old_pid) == 0
    assert daemon.wait_log("^handed over ")
    exchange(client)
