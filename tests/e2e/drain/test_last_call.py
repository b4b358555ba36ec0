"""Steps 4 and 5 of the drain: clients that never pause, and a close that destroys no reply."""

import random
import socket
import time

import pytest

from support.config import proxy_to
from support.daemon import begin_stop
from support.sockets import exchange, fill, read_exactly, read_to_end, stays_silent
from support.status import wait_for_channels
from support.traffic import BusyClients
from support.upstreams import Counting
from support.waiting import wait_until


@pytest.mark.parametrize("keys", [{}, {"silence": 0.5}], ids=["patient", "silence"])
def test_50_clients_that_never_pause_have_every_request_that_ran_answered(lulld, upstream, keys):
    ledger = Counting()
    server = upstream(ledger)
    daemon = lulld(proxy_to(server, last_call=0.3, **keys), quiet=0.5, timeout=20)

    with BusyClients(daemon.port, 50) as clients:
        assert daemon.stop() == 0

    wait_until(lambda: not server.busy, "the upstream to finish")
    assert sorted(ledger.requests) == sorted(clients.replies)
    assert (daemon.report["channels_closed"], daemon.report["channels_cut"]) == (50, 0)


def test_last_call_comes_at_half_the_timeout(lulld):
    daemon = lulld({"handler": "echo", "framing": "line", "silence": 2}, quiet=0, timeout=2)

    with BusyClients(daemon.port, 2):
        assert daemon.stop() == 0

    assert daemon.report["reason"] == "quiet"
    assert 1000 <= daemon.report["elapsed_ms"] < 2000


def test_with_framing_last_call_does_not_wait_for_silence(lulld):
    daemon = lulld({"handler": "echo", "framing": "line", "silence": 60, "last_call": 0},
                   quiet=0, timeout=60)
    idle, speaking = exchange(daemon.connect()), exchange(daemon.connect())
    speaking.sendall(b"begun ")
    wait_for_channels(daemon, "silence", "message")
    begin_stop(daemon)
    assert read_to_end(idle) == (b"", "eof")
    wait_for_channels(daemon, "message")

    speaking.sendall(b"in time\ntoo late\n")
    assert read_to_end(speaking) == (b"begun in time\n", "eof")
    assert daemon.wait() == 0
    assert daemon.report["bytes_refused"] == len(b"too late\n")


def past_last_call(lulld, upstream, **keys):
    """A draining proxy with one pair, whose client has had an exchange and is owed nothing."""
    server = upstream()
    daemon = lulld(proxy_to(server, last_call=0, **keys), {"handler": "echo", "silence": 0},
                   quiet=0, timeout=20, workers=1)
    client, backend, witness = daemon.connect(), server.accept(), exchange(daemon.connect("echo"))
    client.sendall(b"request")
    backend.sendall(read_exactly(backend, 7))
    assert read_exactly(client, 7) == b"request"
    begin_stop(daemon)
    assert read_to_end(witness) == (b"", "eof")  # So the worker has been told.
    return daemon, client, backend


def test_half_an_upload_never_looks_whole(lulld, upstream):
    daemon, client, backend = past_last_call(lulld, upstream, silence=1)
    client.sendall(b"the second half")

    assert read_to_end(backend) == (b"", "reset")
    assert read_to_end(client) == (b"", "eof")
    assert daemon.wait() == 0
    assert daemon.report["bytes_refused"] == len(b"the second half")


def test_a_reply_survives_input_that_is_never_read(lulld, upstream):
    daemon, client, backend = past_last_call(lulld, upstream, silence=2)
    client.sendall(b"unread")
    reply = fill(backend, random.randbytes(1 << 20))
    backend.close()

    received = bytearray()
    while chunk := client.recv(1 << 16):
        received += chunk
        client.sendall(b"unread")
        time.sleep(0.005)
    assert received == reply
    client.close()
    assert daemon.wait() == 0
    assert daemon.report["bytes_unsent"] == 0


def test_a_client_is_read_after_last_call_while_it_is_owed_a_reply(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, last_call=0, silence=0.1), quiet=0, timeout=20)
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"an upload ")
    wait_for_channels(daemon, "reply")
    begin_stop(daemon)
    assert stays_silent(client, 0.3)

    client.sendall(b"in two parts")
    assert read_exactly(backend, 22) == b"an upload in two parts"
    backend.sendall(b"stored")
    backend.close()
    assert read_to_end(client) == (b"stored", "eof")
    assert daemon.wait() == 0


def test_a_one_way_service_says_fin_and_refuses_nothing(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, expects_reply=False, last_call=0, silence=10), timeout=20)
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"before\n")
    assert read_exactly(backend, 7) == b"before\n"
    begin_stop(daemon)

    assert read_to_end(client) == (b"", "eof")
    client.sendall(b"after\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(backend) == (b"after\n", "eof")
    backend.close()
    assert daemon.wait() == 0
    assert daemon.report["bytes_refused"] == 0
