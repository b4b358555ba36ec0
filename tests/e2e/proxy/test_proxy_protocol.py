"""The PROXY protocol, sent and accepted, against real HAProxy and nginx."""

import time

import pytest

from support.config import proxy_to
from support.daemon import fields
from support.ports import free_port
from support.real_servers import Haproxy, Nginx
from support.sockets import connect, exchange, read_to_end, say_and_leave, stays_silent
from support.status import wait_for_channels
from support.upstreams import echo
from support.waiting import wait_until

HEADER = b"PROXY TCP4 127.0.0.8 127.0.0.9 1234 5678\r\n"
ACCEPTING_ECHO = {"handler": "echo", "accept_proxy_protocol": True, "log_connections": True}
both_versions = pytest.mark.parametrize("version", ["v1", "v2"])


@pytest.fixture
def mirror(cleanup):
    """An nginx that tells each connection the two ends that its PROXY header named."""
    return cleanup.enter_context(Nginx(
        'return "$proxy_protocol_addr $proxy_protocol_port'
        ' $proxy_protocol_server_addr $proxy_protocol_server_port";',
        listen="proxy_protocol", stream=True))


def ends_of(client):
    return "{} {} {} {}".format(*client.getsockname()[:2], *client.getpeername()[:2]).encode()


@both_versions
@pytest.mark.parametrize("listen, source", [("127.0.0.1", "127.0.0.7"), ("[::1]", "::1")])
def test_nginx_reads_what_lulld_sends(lulld, mirror, version, listen, source):
    daemon = lulld(proxy_to(mirror, send_proxy_protocol=version, listen=f"{listen}:{free_port()}"))
    client = connect(daemon.port, listen.strip("[]"), source)
    expected = ends_of(client)
    assert read_to_end(client) == (expected, "eof")


@both_versions
def test_haproxy_reads_what_lulld_sends(lulld, upstream, cleanup, version):
    haproxy = cleanup.enter_context(
        Haproxy(f"server echo {upstream(echo).address} send-proxy", bind="accept-proxy"))
    daemon = lulld(proxy_to(haproxy, send_proxy_protocol=version))
    client = connect(daemon.port, source="127.0.0.7")
    header = f"PROXY TCP4 127.0.0.7 127.0.0.1 {client.getsockname()[1]} {daemon.port}\r\n"
    assert say_and_leave(client, b"hello") == (header.encode() + b"hello", "eof")


@pytest.mark.parametrize("sender", [
    lambda to: Haproxy(f"server lulld {to} send-proxy"),
    lambda to: Haproxy(f"server lulld {to} send-proxy-v2"),
    lambda to: Haproxy(f"server lulld {to} send-proxy-v2 proxy-v2-options crc32c"),
    lambda to: Nginx(f"proxy_pass {to}; proxy_protocol on;", stream=True),
], ids=["HAProxy v1", "HAProxy v2", "HAProxy v2 with extras", "nginx v1"])
def test_lulld_reads_what_they_send(lulld, cleanup, sender):
    daemon = lulld(ACCEPTING_ECHO)
    front = cleanup.enter_context(sender(f"127.0.0.1:{daemon.port}"))
    with exchange(connect(front.port, source="127.0.0.7")) as client:
        peer = "%s:%d" % client.getsockname()
    assert fields(daemon.wait_log(r"^connection "))["peer"] == peer


@both_versions
def test_an_accepted_header_is_sent_on(lulld, mirror, version):
    client = lulld(proxy_to(mirror, accept_proxy_protocol=True,
                            send_proxy_protocol=version)).connect()
    client.sendall(HEADER)
    assert read_to_end(client) == (b"127.0.0.8 1234 127.0.0.9 5678", "eof")


@both_versions
def test_ends_of_two_families_are_served_and_sent_on_as_nginx_can_read(lulld, mirror, version):
    daemon = lulld(proxy_to(mirror, accept_proxy_protocol=True, send_proxy_protocol=version))
    for claimed, seen in [
            (b"TCP6 2001:db8::7 192.0.2.1", b"2001:db8::7 40000 ::ffff:192.0.2.1 443"),
            (b"TCP4 192.0.2.1 2001:db8::7", b"::ffff:192.0.2.1 40000 2001:db8::7 443"),
            (b"TCP6 ::ffff:192.0.2.7 ::ffff:192.0.2.1", b"192.0.2.7 40000 192.0.2.1 443")]:
        with daemon.connect() as client:
            client.sendall(b"PROXY %s 40000 443\r\n" % claimed)
            assert read_to_end(client) == (seen, "eof")


@pytest.mark.plain
def test_handshake_timeout_alone_says_how_late_a_header_may_be(lulld):
    daemon = lulld({**ACCEPTING_ECHO, "name": "patient", "handshake_timeout": "1m"}, ACCEPTING_ECHO)
    late, too_late = daemon.connect("patient"), daemon.connect("echo")
    assert read_to_end(too_late) == (b"", "reset")  # After the default of 5 s.
    assert stays_silent(late)
    assert say_and_leave(late, HEADER + b"hello") == (b"hello", "eof")


def test_a_header_may_come_in_pieces(lulld, echoing):
    client = lulld({**echoing, "accept_proxy_protocol": True}).connect()
    for start in range(0, len(HEADER) - 1, 4):
        client.sendall(HEADER[:-1][start:start + 4])
        time.sleep(0.005)
    assert say_and_leave(client, b"\nhello") == (b"hello", "eof")


def test_a_slow_header_is_not_idle(lulld):
    client = lulld({**ACCEPTING_ECHO, "idle_timeout": "400ms"}).connect()
    for start in range(0, len(HEADER) - 1, 6):
        client.sendall(HEADER[:-1][start:start + 6])
        time.sleep(0.1)
    assert say_and_leave(client, b"\nhello") == (b"hello", "eof")


def test_a_header_is_only_data_where_it_is_not_expected(lulld):
    daemon = lulld({"handler": "echo", "log_connections": True})
    assert say_and_leave(daemon.connect(), HEADER) == (HEADER, "eof")
    assert " peer=127.0.0.1:" in daemon.wait_log(r"^connection ")


@pytest.mark.parametrize("opening", [
    b"GET / HTTP/1.0\r\n\r\n", HEADER.replace(b"1234", b"123456"), HEADER[:20]])
def test_without_a_valid_header_nothing_reaches_the_upstream(lulld, upstream, opening):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, accept_proxy_protocol=True))
    assert say_and_leave(daemon.connect(), opening) == (b"", "reset")
    daemon.wait_log(r"^warning: proxy: closing .*PROXY header")
    assert server.accepted == 0


def test_allow_judges_the_sender_of_the_header_and_not_its_claim(lulld):
    daemon = lulld({**ACCEPTING_ECHO, "allow": ["127.0.0.1"]})
    assert say_and_leave(connect(daemon.port), HEADER + b"hello") == (b"hello", "eof")


def test_a_header_owes_no_reply_so_a_silent_client_does_not_hold_a_stop(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, accept_proxy_protocol=True, send_proxy_protocol="v1",
                            silence=0.1), timeout=60)
    client = daemon.connect()
    wait_for_channels(daemon, "proxy_header")
    client.sendall(HEADER)
    backend = server.accept()
    daemon.process.terminate()

    assert read_to_end(backend) == (HEADER, "eof")
    backend.close()
    assert daemon.wait() == 0


@pytest.mark.parametrize("version, header", [
    ("v1", b"PROXY UNKNOWN\r\n"), ("v2", b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0")])
def test_health_checks_speak_the_protocol_too(lulld, upstream, version, header):
    openings = []
    server = upstream(lambda sock: openings.append(sock.recv(100)))
    lulld(proxy_to(server, send_proxy_protocol=version, health_interval=0.05))
    assert wait_until(lambda: openings, "a health check")[0] == header
