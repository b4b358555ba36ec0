"""Names, client certificates, tickets and protocols; and handshakes that are slow or many."""

import contextlib
import shutil
import time

import pytest

from support.certificates import make_certificate
from support.config import ECHO, proxy_to
from support.daemon import begin_stop
from support.messages import GET, STARTUP
from support.sockets import (exchange, read_exactly, read_line, read_to_end, say_and_leave,
                             stays_silent)
from support.status import open_channels, service_status, wait_for_channel, wait_for_channels
from support.tls import TlsClient, client_context, connect_tls
from support.upstreams import echo
from support.waiting import PATIENCE, wait_until

LONG = 60
PROXY_HEADER = b"PROXY TCP4 192.0.2.1 192.0.2.2 1111 443\r\n"
SSL_REQUEST = bytes.fromhex("00000008 04d2162f")
GSS_REQUEST = bytes.fromhex("00000008 04d21630")


def handshakes(daemon, name="echo"):
    """How many were completed, resumed and failed."""
    status = service_status(daemon, name)
    return [status[f"tls_handshakes{kind}"] for kind in ("", "_resumed", "_failed")]


def half_done(daemon, context=None):
    """A client whose ClientHello has been answered."""
    client = TlsClient(daemon.connect(), context)
    client.sock.sendall(client.hello())
    assert not stays_silent(client.sock, PATIENCE)
    return client


def test_the_name_chooses_the_certificate(lulld, tmp_path, version):
    first, wildcard, exact = (make_certificate(tmp_path, name)
                              for name in ("first.test", "*.shop.test", "www.shop.test"))
    daemon = lulld({**ECHO, "tls": [first.setting, wildcard.setting, exact.setting]})
    for name, expected in [("www.shop.test", exact), ("WWW.Shop.Test", exact),
                           ("api.shop.test", wildcard), ("a.b.shop.test", first),
                           ("shop.test", first), ("unknown.test", first), (None, first)]:
        client = connect_tls(daemon, client_context(version), name=name)
        assert exchange(client).was_shown(expected), name


def test_client_ca_admits_only_those_it_signed_under_every_name(lulld, tmp_path, localhost,
                                                                version):
    authority, stranger, second = (make_certificate(tmp_path, name)
                                   for name in ("authority", "stranger", "second.test"))
    member = make_certificate(tmp_path, "member", issuer=authority)
    daemon = lulld({**ECHO, "tls": [localhost.setting, second.setting],
                    "client_ca": authority.certificate})
    missing = {"1.2": "handshake_failure", "1.3": "certificate_required"}[version]
    for name in "localhost", "second.test":
        def client(identity):
            return TlsClient(daemon.connect(), client_context(version, identity=identity), name)

        assert client(None).refusal() == missing
        assert client(stranger).refusal() == "unknown_ca"
        exchange(client(member).handshake())
    assert handshakes(daemon) == [2, 0, 4]


def test_changing_client_ca_voids_tickets_but_keeps_connections(secure, tmp_path, version):
    authority, successor = make_certificate(tmp_path, "old"), make_certificate(tmp_path, "new")
    context = client_context(version, identity=make_certificate(tmp_path, "m", issuer=authority))
    daemon = secure({**ECHO, "client_ca": authority.certificate})
    client = exchange(connect_tls(daemon, context))
    daemon.reload()
    resumed = exchange(connect_tls(daemon, context, session=client.tls.session))
    assert resumed.tls.session_reused

    shutil.copy(successor.certificate, authority.certificate)
    daemon.reload()

    late = TlsClient(daemon.connect(), context, session=resumed.tls.session)
    assert late.refusal() == "unknown_ca"
    exchange(client)


def test_a_ticket_of_one_service_does_not_open_another(secure, localhost, context):
    daemon = secure(ECHO, {**ECHO, "name": "private", "tls": localhost.setting,
                           "client_ca": localhost.certificate})
    session = exchange(connect_tls(daemon, context)).tls.session
    assert TlsClient(daemon.connect("private"), context, session=session).refusal() in (
        "handshake_failure", "certificate_required")


def test_a_session_resumes_also_after_a_reload(secure, context):
    daemon = secure(ECHO)
    client = exchange(connect_tls(daemon, context))
    for _ in range(2):
        client = exchange(connect_tls(daemon, context, session=client.tls.session))
        assert client.tls.session_reused
        daemon.reload()
    assert handshakes(daemon) == [3, 2, 0]


def test_a_sender_that_expects_no_reply_is_sent_no_ticket(secure, upstream):
    server = upstream()
    client = connect_tls(secure(proxy_to(server, expects_reply=False)))
    client.sendall(b"event")
    assert read_exactly(server.accept(), 5) == b"event"
    assert stays_silent(client.sock)


@pytest.mark.parametrize("keys, offered, chosen", [
    ({}, ["h2"], None),
    ({"protocol": "http"}, ["h2", "http/1.1"], "http/1.1"),
    ({"protocol": "http"}, None, None),
    ({"protocol": "http", "alpn": ["h2", "http/1.1"]}, ["http/1.1", "h2"], "h2"),
    ({"protocol": "postgresql"}, ["postgresql"], "postgresql"),
])
def test_alpn(secure, upstream, keys, offered, chosen):
    client = connect_tls(secure(proxy_to(upstream(echo), **keys)), client_context(alpn=offered))
    assert client.tls.selected_alpn_protocol() == chosen


def test_a_client_that_offers_only_other_protocols_is_refused(secure, upstream, version):
    server = upstream()
    daemon = secure(proxy_to(server, protocol="http"))
    client = TlsClient(daemon.connect(), client_context(version, alpn=["h2"]))
    assert client.refusal() == "no_application_protocol"
    assert server.accepted == 0


@pytest.mark.parametrize("together", [True, False], ids=["with the hello", "before it"])
def test_a_proxy_header_comes_first_and_its_addresses_are_passed_on(secure, upstream, together):
    server = upstream()
    daemon = secure(proxy_to(server, accept_proxy_protocol=True, send_proxy_protocol="v1"))
    client = TlsClient(daemon.connect())
    client.sock.sendall(PROXY_HEADER + (client.hello() if together else b""))
    wait_for_channels(daemon, "handshake")
    client.handshake().sendall(b"hello\n")
    backend = server.accept()
    assert read_exactly(backend, len(PROXY_HEADER)) == PROXY_HEADER
    assert read_line(backend) == "hello"


def test_a_hello_without_the_proxy_header_is_refused(secure):
    daemon = secure({**ECHO, "accept_proxy_protocol": True})
    assert TlsClient(daemon.connect()).refusal() == "reset"


@pytest.mark.parametrize("keys, message", [
    ({}, b"hello\n"), ({"protocol": "http"}, GET), ({"protocol": "postgresql"}, STARTUP),
    ({"protocol": "postgresql"}, SSL_REQUEST + STARTUP),
    ({"accept_proxy_protocol": True}, PROXY_HEADER + GET),
], ids=["raw", "http", "postgresql", "after SSLRequest", "after a PROXY header"])
def test_nobody_is_served_in_the_clear(secure, upstream, keys, message):
    server = upstream(echo)
    daemon = secure(proxy_to(server, **keys))
    client = daemon.connect()
    client.sendall(message)
    read_to_end(client)
    daemon.wait_log("its TLS handshake failed")
    assert handshakes(daemon, "proxy") == [0, 0, 1] and server.accepted == 0


def test_postgresql_may_ask_for_gss_first(secure, upstream):
    sock = secure(proxy_to(upstream(echo), protocol="postgresql")).connect()
    exchange(exchange(sock, GSS_REQUEST, b"N"), SSL_REQUEST, b"S")
    exchange(TlsClient(sock).handshake(), STARTUP)


def test_a_health_check_that_says_nothing_is_no_failure(secure):
    daemon = secure(ECHO)
    assert say_and_leave(daemon.connect(), b"") == (b"", "eof")
    assert handshakes(daemon) == [0, 0, 0]


def test_handshake_timeout_ends_only_unfinished_handshakes(secure):
    daemon = secure({**ECHO, "handshake_timeout": 1})
    finished, began = exchange(connect_tls(daemon)), time.monotonic()
    for sock in daemon.connect(), half_done(daemon).sock:
        read_to_end(sock)
        assert time.monotonic() - began > 0.9
    daemon.wait_log("longer than handshake_timeout")
    assert handshakes(daemon) == [1, 0, 2]
    exchange(finished)


def test_unfinished_handshakes_do_not_hold_a_stop(secure, upstream):
    server = upstream()
    daemon = secure(proxy_to(server, handshake_timeout=LONG), timeout=LONG)
    silent, stalled, trickling = daemon.connect(), half_done(daemon), TlsClient(daemon.connect())
    hello = trickling.hello()
    trickling.sock.sendall(hello[:1])
    wait_for_channels(daemon, *["handshake"] * 3)

    begin_stop(daemon)

    with contextlib.suppress(ConnectionError):
        for byte in hello[1:-1]:
            if not stays_silent(trickling.sock, 0.1):
                break
            trickling.sock.sendall(bytes([byte]))
        else:
            pytest.fail("the trickle was never ended")
    assert daemon.wait() == 0
    assert read_to_end(silent)[0] == b"" and server.accepted == 0
    stalled.close()


def test_a_client_in_mid_handshake_at_a_stop_is_served(secure, upstream, context):
    daemon = secure(proxy_to(upstream(echo)), quiet=2, timeout=LONG)
    client = half_done(daemon, context)
    wait_for_channel(daemon, client, "handshake")

    begin_stop(daemon)

    exchange(client.handshake()).send_close_notify()
    assert client.read_to_end() == (b"", "close_notify")
    client.close()
    assert daemon.wait() == 0


@pytest.mark.plain
def test_a_flood_of_unfinished_handshakes_starves_nobody(secure, cleanup):
    daemon = secure({**ECHO, "handshake_timeout": LONG}, workers=1)
    client = exchange(connect_tls(daemon))
    hello = TlsClient(cleanup.enter_context(daemon.connect())).hello()

    for number in range(1200):
        cleanup.enter_context(daemon.connect()).sendall(hello)
        if number % 50 == 0:
            exchange(client)

    exchange(connect_tls(daemon))
    exchange(client)
    daemon.wait_log("too many are under way")
    wait_until(lambda: len(open_channels(daemon)) <= 1024 + 3, "the oldest to give way")
