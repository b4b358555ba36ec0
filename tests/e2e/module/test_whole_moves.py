"""Moving whole at awkward moments: clients that come and go, a chain, a stop, a large state."""

import signal
import socket
import threading
import time

import pytest

from support.build import module
from support.certificates import make_certificate
from support.daemon import begin_stop
from support.sockets import ask, exchange, read_to_end, stays_silent
from support.status import wait_for_channels
from support.tls import TlsClient

KEEPER, MINIREDIS = {"module": module("keeper")}, {"module": module("miniredis")}


def test_clients_that_come_and_go_are_each_answered_and_counted_once(deploy):
    deployment = deploy("upgrade", MINIREDIS, workers=3)
    answers, done = [], threading.Event()

    def come_and_go():
        while not done.is_set():
            with deployment.daemon.connect() as client:
                client.sendall(b"INCR n\r\n")
                client.shutdown(socket.SHUT_WR)
                answers.append(read_to_end(client))

    threads = [threading.Thread(target=come_and_go) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            deployment.hand_over()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert {ending for _, ending in answers} == {"eof"}
    assert sorted(int(line[1:]) for line, _ in answers) == list(range(1, len(answers) + 1))


def test_a_client_in_its_tls_handshake_follows_two_upgrades(deploy, tmp_path):
    daemon = deploy("upgrade", {**KEEPER, "tls": make_certificate(tmp_path).setting}).daemon
    first, late = TlsClient(daemon.connect()).handshake(), TlsClient(daemon.connect())
    late.sock.sendall(late.hello())
    late.sock.recv(1, socket.MSG_PEEK)
    for _ in range(2):
        daemon.ctl_ok("upgrade")
        daemon.pid = int(daemon.pid_file.read_text())
    assert (ask(first, "add 5"), ask(late.handshake(), "add 1")) == ("5", "6")


def test_subscribers_wait_for_a_publisher_that_is_still_in_the_previous_process(deploy, tmp_path):
    secure = {**MINIREDIS, "tls": make_certificate(tmp_path).setting}
    deployment = deploy("upgrade", secure, quiet=1)
    daemon = deployment.daemon
    subscriber, late = TlsClient(daemon.connect()).handshake(), TlsClient(daemon.connect())
    exchange(subscriber, b"SUBSCRIBE a\n", b"*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n")
    time.sleep(0.7)  # So that the subscriber's silence ends well before the publisher's.
    late.sock.sendall(late.hello())
    late.sock.recv(1, socket.MSG_PEEK)
    deployment.begin()

    begin_stop(daemon)
    wait_for_channels(daemon, "others", "handshake")

    exchange(late.handshake(), b"PUBLISH a b\n", b":1\r\n")


def test_a_stop_while_a_service_comes_to_rest_drains_it(deploy):
    daemon = deploy("upgrade", KEEPER).daemon
    client = daemon.connect()
    assert ask(client, "owe") == "ok"
    daemon.signal(signal.SIGUSR2)
    daemon.wait_log("^upgrading ")
    assert stays_silent(client, 1)
    client.sendall(b"repay\n")
    assert (daemon.stop(), read_to_end(client)) == (0, (b"ok\n", "eof"))


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_a_large_state_moves(deploy, way):
    deployment = deploy(way, MINIREDIS)
    client, value = deployment.daemon.connect(), "v" * 500_000
    for key in range(60):
        assert ask(client, f"SET {key} {value}").strip() == "+OK"
    deployment.hand_over()
    assert ask(client, "GET 59").strip() == "$500000"
