"""Acknowledged work that reaches its channels indirectly: tests/modules/herald.c and steward.c."""

import signal
import socket

import pytest

from support.build import module
from support.ports import free_port
from support.sockets import ask, read_line, read_to_end, stays_silent
from support.status import wait_for_channels

HERALD, STEWARD = {"module": module("herald")}, {"module": module("steward")}


def subscriber_and_publisher(daemon, command):
    subscriber, publisher = daemon.connect(), daemon.connect()
    assert (ask(subscriber, "subscribe"), ask(publisher, command)) == ("ok", "ok")
    return subscriber, publisher


@pytest.mark.parametrize("command", ["stop", "drain --wait herald"])
def test_one_that_closes_last_waits_for_a_timer_that_runs_at_the_drain(lulld, command):
    daemon = lulld(HERALD, workers=2, quiet=0)
    subscriber, publisher = subscriber_and_publisher(daemon, "ponder 7")
    publisher.close()
    wait_for_channels(daemon, "silence")
    daemon.ctl_ok(*command.split())
    assert read_to_end(subscriber) == (b"7\n", "eof")


def test_one_that_closes_last_hears_what_the_others_say_in_on_close(lulld):
    daemon = lulld(HERALD, workers=2, quiet=0)
    subscriber, _publisher = subscriber_and_publisher(daemon, "will 7")
    assert (daemon.stop(), read_to_end(subscriber)) == (0, (b"7\n", "eof"))


@pytest.mark.parametrize("service", [HERALD, STEWARD], ids=["herald", "steward"])
def test_work_that_is_held_for_the_drain_during_a_hand_over_arrives(deploy, service):
    deployment = deploy("upgrade", service, workers=2)
    subscriber, _publisher = subscriber_and_publisher(deployment.daemon, "twice 7")
    deployment.hand_over()
    assert read_line(subscriber) == "7"


@pytest.mark.plain
def test_work_that_is_too_slow_to_wait_for_is_reported_with_one_worker_too(deploy):
    deployment = deploy("upgrade", {"module": module("broker")}, workers=1)
    subscriber, _publisher = subscriber_and_publisher(deployment.daemon, "slowly 7")
    deployment.begin()
    assert deployment.finish() == 75 and stays_silent(subscriber, 0)


def test_no_timer_runs_on_the_empty_state_of_the_new_process(deploy):
    deployment = deploy("upgrade", STEWARD)
    deployment.hand_over()
    assert not deployment.daemon.grep("a timer ran before the restore")


def test_exit_in_on_save_service_drains(deploy):
    daemon = deploy("upgrade", {**STEWARD, "exits": "on_save_service"}).daemon
    client = daemon.connect()
    assert ask(client, "hello") == "hello"
    daemon.signal(signal.SIGUSR2)
    assert (daemon.wait(), read_to_end(client)) == (0, (b"", "eof"))


def test_exit_in_on_restore_service_calls_the_upgrade_off(deploy):
    daemon = deploy("upgrade", {**STEWARD, "exits": "on_restore_service"}).daemon
    client = daemon.connect()
    assert daemon.ctl("upgrade").returncode == 1
    assert ask(client, "hello") == "hello"


@pytest.mark.plain
def test_a_service_that_calls_another_of_the_same_daemon_can_be_upgraded(deploy):
    port = free_port()
    keeper = {"module": module("keeper"), "listen": f"127.0.0.1:{port}"}
    daemon = deploy("upgrade", STEWARD, keeper).daemon
    client = daemon.connect("steward")
    client.sendall(b"call %d\n" % port)
    wait_for_channels(daemon, "reply")
    assert daemon.upgrade() == 0
    assert read_line(client) == "1"


@pytest.mark.plain
def test_a_channel_that_is_still_connecting_to_a_name_moves(deploy):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server:
        server.settimeout(10)
        filler = socket.create_connection(server.getsockname())  # The kernel now drops each SYN.
        backend = f"localhost:{server.getsockname()[1]}"
        deployment = deploy("upgrade", {"module": module("gateway"), "backend": backend})
        client = deployment.daemon.connect()
        client.sendall(b"question\n")
        wait_for_channels(deployment.daemon, "reply", "connect")
        deployment.hand_over()
        server.accept(), filler.close()
        assert read_line(server.accept()[0]) == "question"


def test_a_publisher_that_is_owed_its_answer_reaches_its_subscribers(deploy):
    deployment = deploy("upgrade", HERALD)
    subscriber, publisher = subscriber_and_publisher(deployment.daemon, "ok")
    publisher.sendall(b"commit 7\n")
    wait_for_channels(deployment.daemon, "silence", "reply")
    deployment.begin()
    assert read_line(publisher) == "ok"
    assert (deployment.finish(), read_line(subscriber)) == (0, "7")
