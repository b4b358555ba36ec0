"""What holds for every protocol, in a stop and in the other drains."""

import ssl

import pytest

from support.commands import check_config
from support.config import proxy_to
from support.daemon import fields
from support.following import (DOWN, LONG, UP, Channel, assert_exact, begin_draining, not_followed,
                               requests, services)
from support.messages import (ADMIN_SHUTDOWN, FIRST_GOAWAY, GET, OK, PREFACE, SETTINGS, STARTUP,
                              TERMINATE, TEXT, WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE, WELCOME,
                              goaway, h2_request, h2_response, pg_done, pg_query, post, with_close,
                              ws_frame)
from support.real_servers import Nginx
from support.sockets import peer_name, read_exactly, read_to_end, stays_silent
from support.status import metric
from support.waiting import wait_until

LOGIN = (UP, STARTUP), (DOWN, WELCOME)


@pytest.mark.quick
@pytest.mark.parametrize("protocol, steps, word", [
    ("http", [(UP, post(4) + b"bo")], "request"),
    ("http", [(UP, GET), (DOWN, OK[:-1])], "response"),
    ("http", [(UP, PREFACE + h2_request(1) + h2_request(3)), (DOWN, SETTINGS)], "2_streams"),
    ("http", [(UP, WEBSOCKET_REQUEST), (DOWN, WEBSOCKET_RESPONSE + ws_frame(TEXT, b"ab")[:-1])],
     "message"),
    ("redis", [(UP, b"BLPOP jobs 0\r\n")], "reply"),
    ("redis", [(UP, b"MULTI\r\n"), (DOWN, b"+OK\r\n")], "transaction"),
    ("postgresql", [*LOGIN, (UP, pg_query("BEGIN")), (DOWN, pg_done("BEGIN", b"T"))],
     "transaction"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_work_that_outlasts_the_timeout_is_cut_and_named(scripted, protocol, steps, word):
    daemon, channel = scripted(protocol, *steps, timeout=0.3)

    assert daemon.stop() == 75

    assert read_to_end(channel.client)[1] == read_to_end(channel.server)[1] == "reset"
    cut = fields(daemon.wait_log("^warning: cut "))
    assert (cut["peer"], cut["waiting_for"]) == (peer_name(channel.client), word)
    assert daemon.report["channels_cut"] == 1 and daemon.report["elapsed_ms"] >= 300


@pytest.mark.quick
def test_requests_that_are_cut_count_as_unanswered(scripted):
    daemon, _ = scripted("http", (UP, GET * 3), (DOWN, OK), timeout=0.3)

    assert daemon.ctl("drain", "--wait", "proxy").returncode == 75

    wait_until(lambda: requests(daemon) == (3, 1, 2), "the counts")


@pytest.mark.quick
@pytest.mark.parametrize("protocol, steps, reply, last_words", [
    ("http", [(UP, GET)], OK, [with_close(OK)]),
    ("redis", [(UP, b"AUTH x\r\n"), (DOWN, b"+OK\r\n"), (UP, b"SELECT 1\r\n"), (DOWN, b"+OK\r\n"),
               (UP, b"INCR a\r\n")], b":1\r\n", [b":1\r\n"]),
    ("postgresql", [*LOGIN, (UP, pg_query("VACUUM"))], pg_done("VACUUM"),
     [pg_done("VACUUM") + ADMIN_SHUTDOWN, TERMINATE]),
    ("http", [(UP, PREFACE + h2_request(1))], SETTINGS + h2_response(1),
     [SETTINGS + FIRST_GOAWAY + h2_response(1) + goaway(1)]),
], ids=["http1", "redis", "postgresql", "http2"])
def test_a_new_channel_gets_its_first_exchange_after_last_call(scripted, protocol, steps, reply,
                                                               last_words):
    daemon, channel = scripted(protocol, last_call=0, silence=LONG)
    begin_draining(daemon)

    channel.play(*steps)
    channel.server.sendall(reply)

    channel.ends(*last_words)
    assert_exact(daemon)


@pytest.mark.quick
@pytest.mark.parametrize("protocol", ["http", "redis", "postgresql"])
def test_a_channel_that_is_never_used_is_closed_after_silence(scripted, protocol):
    daemon, channel = scripted(protocol)
    begin_draining(daemon)

    channel.ends()
    assert_exact(daemon)


def drain_service(daemon, server, spare):
    return "drain", "--wait", "proxy"


def drain_upstream(daemon, server, spare):
    daemon.reload(*services("http", server, spare))
    return "drain", "--wait", "proxy", server.address


def replace_by_reload(daemon, server, spare):
    daemon.configure(*services("http", spare, name="new", listen=f"127.0.0.1:{daemon.port}"))
    return ("reload",)


@pytest.mark.quick
@pytest.mark.parametrize("drain", [drain_service, drain_upstream, replace_by_reload])
def test_the_other_drains_are_exact_too(follow, upstream, run, drain):
    server, spare = upstream(), upstream()
    daemon = follow("http", server)
    idle = Channel(daemon, server, (UP, GET), (DOWN, OK))
    busy = Channel(daemon, server, (UP, GET))

    lullctl = run(*daemon.ctl_command(*drain(daemon, server, spare)))

    if drain is drain_upstream:  # Its clients are detached, and stay connected.
        assert read_to_end(idle.server) == (b"", "eof")
    else:
        idle.ends()
    busy.is_held_for("response")
    assert drain is replace_by_reload or lullctl.poll() is None
    if drain is not drain_service:
        newcomer = Channel(daemon, spare, (UP, GET), (DOWN, OK))
    if drain is drain_upstream:
        busy.down(OK)
        assert read_to_end(busy.server) == (b"", "eof")
        assert stays_silent(idle.client, 0) and stays_silent(busy.client, 0)
    else:
        busy.down(OK, with_close(OK))
        busy.ends()
    assert lullctl.wait() == 0 and not daemon.grep("^(error|warning)")
    if drain is not drain_service:
        newcomer.play((UP, GET), (DOWN, OK))


CONNECT = b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n"
UNCLEAR = {
    "two_lengths": ("http", (UP, post(2, b"Content-Length: 3") + b"abc"), (DOWN, OK)),
    "length_and_chunks": ("http", (UP, GET),
                          (DOWN, OK.replace(b"OK", b"OK\r\nTransfer-Encoding: chunked"))),
    "connect": ("http", (UP, CONNECT), (DOWN, b"HTTP/1.1 200 OK\r\n\r\n")),
    "ssh": ("http", (DOWN, b"SSH-2.0-x\r\n"), (UP, b"SSH-2.0-y\r\n"), (DOWN, b"keys")),
    "not_redis": ("redis", (UP, GET), (DOWN, OK)),
    "not_postgresql": ("postgresql", (UP, GET), (DOWN, OK)),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", UNCLEAR)
def test_what_cannot_be_followed_is_untouched_and_never_closed_on_silence(scripted, name):
    daemon, channel = scripted(*UNCLEAR[name], silence=0.01)
    channel.play((UP, b"\xff\0more"), (DOWN, b"\xff\0more"))
    assert not_followed(daemon) == 1
    begin_draining(daemon)

    channel.play((UP, GET), (DOWN, OK))

    channel.is_held_for("last_call")
    assert metric(daemon, "channels_not_followed_total", service="proxy") == 1
    daemon.wait_log("^warning: proxy: cannot follow")
    assert len(daemon.grep("^warning: proxy: cannot follow")) == 1


def test_a_tunnel_that_opens_after_last_call_loses_no_bytes(lulld, upstream):
    server = upstream()
    daemon = lulld(*services("http", server), workers=1, quiet=0.05, timeout=5)
    channel = Channel(daemon, server, (UP, CONNECT))
    begin_draining(daemon)
    assert stays_silent(channel.client, 2.6)  # Last call is at 2.5 s; for a guess it is at 4 s.

    channel.play((DOWN, b"HTTP/1.1 200 OK\r\n\r\n"), (UP, b"hello"), (DOWN, b"again"))


@pytest.mark.quick
def test_a_channel_that_is_lost_during_a_drain_gets_the_patience_of_a_guess(scripted):
    daemon, channel = scripted("http", (UP, CONNECT), silence=0.01)
    begin_draining(daemon)

    channel.down(b"HTTP/1.1 200 OK\r\n\r\n")

    channel.is_held_for("last_call")
    channel.play((UP, b"in the"), (DOWN, b"tunnel"))


def test_tls_passes_through_and_is_closed_on_a_guess(follow, cleanup):
    nginx = cleanup.enter_context(Nginx("return 200 ok;", tls=True))
    daemon = follow("http", nginx, silence=0.01, last_call=0.4)
    context = ssl.create_default_context(cafile=nginx.certificate)
    clients = [context.wrap_socket(daemon.connect(), server_hostname="localhost") for _ in range(3)]
    for client in clients:
        client.sendall(GET)
        assert client.recv(4096).endswith(b"\r\n\r\nok")
    assert (not_followed(daemon), requests(daemon)) == (3, (0, 0, 0))

    assert daemon.stop() == 0

    assert daemon.report["closed_on_guess"] == 3 and daemon.report["elapsed_ms"] >= 400
    daemon.wait_log("^warning: proxy: cannot follow")
    assert len(daemon.grep("^warning: proxy: cannot follow")) == 1


@pytest.mark.quick
def test_proxy_headers_are_no_part_of_the_protocol(follow, upstream):
    server, header = upstream(), b"PROXY TCP4 127.0.0.2 127.0.0.3 1 2\r\n"
    daemon = follow("http", server, accept_proxy_protocol=True, send_proxy_protocol="v1")
    client = daemon.connect()
    client.sendall(header + GET)
    backend = server.accept()
    assert read_exactly(backend, len(header + GET)) == header + GET
    begin_draining(daemon)

    backend.sendall(OK)

    assert read_to_end(client) == (with_close(OK), "eof")
    assert_exact(daemon)


@pytest.mark.quick
@pytest.mark.parametrize("keys, complaint", [
    ({"protocol": "redis", "expects_reply": False}, "protocol: cannot go with expects_reply"),
    ({"protocol": "mysql"}, "protocol: must be"),
], ids=["one_way", "unknown"])
def test_a_protocol_that_cannot_apply_is_a_config_error(prepare, keys, complaint):
    result = check_config(prepare(proxy_to("127.0.0.1:1", **keys)).config)

    assert result.returncode == 78 and complaint in result.stderr
