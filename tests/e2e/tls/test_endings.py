"""How TLS connections end, what is counted then, and what a stop or a drain leaves them."""

import socket

import pytest

from support.build import module, shim
from support.config import ECHO, LINES, MIB, proxy_to
from support.daemon import begin_stop, fields
from support.messages import GET, OK, post
from support.restarting import (Web, counts, drain, fetch, get, read_response, resume, services,
                                wait_until_held)
from support.sockets import exchange, fill, read_exactly, read_to_end, reset, stays_silent
from support.status import service_status
from support.tls import connect_tls
from support.waiting import wait_until

PROBE = {"module": module("probe")}
LONG = 60
BACKLOG = 20 * 16384  # More than a client's kernel takes, and less than lulld's does.


@pytest.fixture
def relayed(secure, upstream):
    """Returns a daemon, its client, and the upstream's end of that client's channel."""
    def start(context=None, first=b"first", timeout=LONG, **keys):
        server = upstream()
        daemon = secure(proxy_to(server, **keys), timeout=timeout)
        client = connect_tls(daemon, context)
        client.sendall(first)
        backend = server.accept()
        assert read_exactly(backend, len(first)) == first
        return daemon, client, backend
    return start


@pytest.mark.quick
def test_a_stop_sends_close_notify(secure, context):
    daemon = secure(LINES)
    client = exchange(connect_tls(daemon, context), b"one\ntw", b"one\n")
    begin_stop(daemon)
    exchange(client, b"o\n", b"two\n")
    assert client.read_to_end() == (b"", "close_notify")
    assert read_to_end(client.sock) == (b"", "eof")
    client.close()
    assert daemon.wait() == 0


def test_so_does_an_upstream_that_closes(relayed, context):
    _, client, backend = relayed(context)
    backend.sendall(b"last")
    backend.close()
    assert client.read_to_end() == (b"last", "close_notify")


def test_so_does_a_module_that_closes(secure):
    client = connect_tls(secure(PROBE))
    client.sendall(b"close\n")
    assert client.read_to_end()[1] == "close_notify"


def test_so_does_idle_timeout(secure):
    client = exchange(connect_tls(secure({**ECHO, "idle_timeout": 0.5})))
    assert client.read_to_end() == (b"", "close_notify")


def test_close_notify_follows_the_data_when_the_way_was_blocked(relayed):
    daemon, client, backend = relayed()
    backend.setblocking(False)
    sent = fill(backend, bytes(64 * MIB))
    assert len(sent) < 64 * MIB
    backend.close()
    begin_stop(daemon)
    assert client.read_to_end() == (sent, "close_notify")
    client.close()
    assert daemon.wait() == 0


@pytest.mark.plain
@pytest.mark.parametrize("stopping", [False, True], ids=["serving", "stopping"])
def test_close_notify_waits_for_room_in_the_socket(prepare, localhost, context, stopping):
    daemon = prepare({**PROBE, "tls": localhost.setting}, quiet=0, timeout=LONG)
    client = connect_tls(daemon.start(env={"LD_PRELOAD": shim("no_room")}), context)
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.sendall(b"stream %d\n" % BACKLOG)
    daemon.wait_log("^no room")
    if stopping:
        begin_stop(daemon)
    assert client.read_to_end() == (bytes(BACKLOG), "close_notify")
    assert read_to_end(client.sock) == (b"", "eof")
    client.close()
    assert (daemon.wait() if stopping else daemon.stop()) == 0


def test_close_notify_from_the_client_is_a_half_close(relayed, context):
    _, client, backend = relayed(context)
    client.sendall(b"upload")
    client.send_close_notify()
    assert read_to_end(backend) == (b"upload", "eof")
    backend.sendall(b"reply")
    backend.close()
    assert client.read_to_end() == (b"reply", "close_notify")


def test_a_cut_sends_no_close_notify(relayed, context):
    daemon, client, _ = relayed(context, GET, timeout=0.2, protocol="http")
    assert daemon.stop() != 0
    assert client.read_to_end() == (b"", "reset")


def test_nor_does_an_upstream_that_resets(relayed):
    _, client, backend = relayed()
    reset(backend)
    assert client.read_to_end() == (b"", "reset")


def test_nor_does_a_module_that_aborts(secure):
    client = connect_tls(secure(PROBE))
    client.sendall(b"abort\n")
    assert client.read_to_end()[1] == "reset"


@pytest.mark.parametrize("first, keys", [(b"first", {}), (post(100), {"protocol": "http"})],
                         ids=["raw", "http"])
def test_a_bare_fin_is_not_a_whole_upload(relayed, context, first, keys):
    _, client, backend = relayed(context, first, **keys)
    client.sendall(b"part")
    client.sock.shutdown(socket.SHUT_WR)
    assert read_to_end(backend) == (b"part", "reset")
    assert client.read_to_end() == (b"", "reset")


def test_between_http_requests_it_is_an_ordinary_fin(relayed, context):
    _, client, backend = relayed(context, GET, protocol="http")
    backend.sendall(OK)
    assert read_response(client) == (200, "ok")
    client.sock.shutdown(socket.SHUT_WR)
    assert read_to_end(backend) == (b"", "eof")


def test_a_module_is_told_of_the_end_of_input_only_after_close_notify(secure):
    daemon = secure(PROBE)
    exchange(connect_tls(daemon)).sock.shutdown(socket.SHUT_WR)
    daemon.wait_log("on_close reset")
    assert not daemon.grep("on_input_end")

    client = exchange(connect_tls(daemon))
    client.send_close_notify()
    assert client.read_to_end() == (b"ended\n", "close_notify")


def flip(record, index):
    changed = bytearray(record)
    changed[index] ^= 1
    return bytes(changed)


# From the record that was delivered last and the next two: what is sent instead, and the alert.
DAMAGE = {
    "altered data": (lambda last, one, two: flip(one, 14) + two, "bad_record_mac"),
    "altered tag": (lambda last, one, two: flip(one, -1) + two, "bad_record_mac"),
    "replayed": (lambda last, one, two: last + one, "bad_record_mac"),
    "reordered": (lambda last, one, two: two + one, "bad_record_mac"),
    "truncated": (lambda last, one, two: one[:-1], "decode_error"),
    "too long": (lambda last, one, two: one[:3] + b"\x48\x01" + one[5:], "record_overflow"),
    "unknown type": (lambda last, one, two: b"\x63" + one[1:], "unexpected_message"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_record_gets_its_alert_and_delivers_nothing(relayed, context, damage):
    daemon, client, backend = relayed(context)
    spoil, alert = DAMAGE[damage]
    records = [client.seal(text) for text in (b"the first", b"the second", b"the third")]
    client.sock.sendall(records[0])
    assert read_exactly(backend, 9) == b"the first"

    client.sock.sendall(spoil(*records))
    if damage == "truncated":
        client.sock.shutdown(socket.SHUT_WR)

    assert client.read_to_end() == (b"", alert)
    assert read_to_end(backend) == (b"", "reset")
    daemon.wait_log("a TLS record was damaged")
    assert counts(daemon, "channels_aborted") == [1]


def test_byte_counts_are_plaintext(secure, context):
    daemon = secure({**ECHO, "log_connections": True})
    client = exchange(exchange(connect_tls(daemon, context), b"x"), bytes(40_000))
    client.send_close_notify()
    assert client.read_to_end() == (b"", "close_notify")
    client.close()
    for figures in fields(daemon.wait_log(r"^connection ")), service_status(daemon, "echo"):
        assert (figures["bytes_received"], figures["bytes_sent"]) == (40_001, 40_001)


def test_so_is_what_a_cut_leaves_unsent(relayed, context):
    daemon, client, backend = relayed(context, timeout=1)
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    backend.sendall(bytes(BACKLOG))
    wait_until(lambda: counts(daemon, "bytes_sent") == [BACKLOG], "lulld's kernel to take it")
    assert daemon.stop() != 0
    received, ending = client.read_to_end()
    assert ending == "reset" and len(received) < BACKLOG
    assert daemon.report["bytes_unsent"] == BACKLOG - len(received)


def test_half_a_record_does_not_defeat_idle_timeout(secure):
    daemon = secure({**ECHO, "idle_timeout": 0.5, "log_connections": True})
    client = exchange(connect_tls(daemon))
    client.sock.sendall(client.seal(bytes(100))[:50])
    assert client.read_to_end()[0] == b""
    client.close()
    assert fields(daemon.wait_log(r"^connection "))["reason"] == "idle"


def test_a_slow_https_request_survives_a_prompt_stop(secure, upstream, context):
    server = upstream()
    daemon = secure(proxy_to(server, protocol="http", silence=0.05), timeout=LONG)
    client = connect_tls(daemon, context)
    client.sendall(GET)
    backend = server.accept()
    assert read_exactly(backend, len(GET)) == GET

    begin_stop(daemon)

    assert stays_silent(backend, 0.5)
    backend.sendall(OK)
    assert read_response(client) == (200, "ok")
    backend.close()
    assert client.read_to_end() == (b"", "close_notify")
    client.close()
    assert daemon.wait() == 0


def test_clients_are_detached_and_held_while_their_upstream_restarts(secure, upstream, context):
    server = upstream(Web())
    daemon = secure(*services(server, protocol="http"))
    detached = connect_tls(daemon, context)
    assert fetch(detached, "/1") == "/1"

    drain(daemon, server)
    wait_until(lambda: server.busy == 0, "its connection to end")
    newcomer = connect_tls(daemon, context)
    detached.sendall(get("/2") + get("/3"))
    newcomer.sendall(get("/4"))
    wait_until_held(daemon, 2)
    resume(daemon, server)

    assert [read_response(client) for client in (detached, detached, newcomer)] == [
        (200, "/2"), (200, "/3"), (200, "/4")]
    assert counts(daemon, "channels_detached", "tls_handshakes") == [1, 2]
    assert server.errors == []


def test_a_client_that_is_held_too_long_gets_its_503_and_close_notify(secure, upstream):
    server = upstream()
    server.close()
    client = connect_tls(secure(*services(server, protocol="http", hold_timeout=0.5)))
    client.sendall(GET)
    assert read_response(client) == (503, "")
    assert client.read_to_end() == (b"", "close_notify")
