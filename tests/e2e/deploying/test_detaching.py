"""HTTP/1 clients stay connected when their upstream is drained. Others are drained with it."""

import itertools

import pytest

from support.following import DOWN, UP, Channel
from support.messages import (CLOSE_TO_CLIENT, EVENTS, FIRST_GOAWAY, GET, OK, PREFACE, SETTINGS,
                              WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE, chunk, h2_request, h2_response,
                              post, with_close)
from support.restarting import (Callers, counts, drain, fetch, get, read_response, resume, send,
                                wait_until_held)
from support.sockets import read_line, read_to_end, reset, stays_silent
from support.status import open_channels, upstream_states
from support.waiting import wait_until

GET_1_0 = GET.replace(b"1.1", b"1.0")


def adding(header, message):
    return message.replace(b"\r\n\r\n", b"\r\n%s\r\n\r\n" % header, 1)


def test_an_idle_client_moves_to_another_upstream(front, web):
    first, second = web("a"), web("b")
    daemon = front(first, second, protocol="http")
    client = daemon.connect()
    assert fetch(client, "/1") == "a/1"

    drain(daemon, first)

    wait_until(lambda: first.busy == 0, "its connection to end")
    assert first.errors == [] and second.accepted == 0
    assert fetch(client, "/2") == "b/2"
    assert counts(daemon, "channels_detached", "channels_accepted") == [1, 1]


def test_a_client_that_resets_while_its_pipeline_waits_does_not_delay_the_drain(front, upstream):
    server = upstream()
    daemon = front(server, protocol="http")
    channel = Channel(daemon, server, (UP, GET))
    daemon.ctl_ok("drain", "proxy", server.address)
    channel.client.sendall(GET)
    assert stays_silent(channel.server)

    reset(channel.client)

    assert read_to_end(channel.server) == (b"", "reset")
    drain(daemon, server)


def test_a_request_that_has_begun_is_finished_where_it_began(front, upstream, web):
    first, second = upstream(), web("b")
    daemon = front(first, second, protocol="http")
    channel = Channel(daemon, first, (UP, post(4) + b"ha"))
    daemon.ctl_ok("drain", "proxy", first.address)
    assert stays_silent(channel.server, 0.15)

    channel.up(b"lf" + get("/next"), b"lf")
    channel.down(OK[:-1])
    assert upstream_states(daemon)[0] == "draining" and second.app.paths == []
    channel.down(OK[-1:])

    assert read_to_end(channel.server) == (b"", "eof")
    assert read_response(channel.client) == (200, "b/next")


def test_a_resume_before_the_safe_point_leaves_the_client_where_it_is(front, upstream):
    server = upstream()
    daemon = front(server, protocol="http")
    channel = Channel(daemon, server, (UP, GET))
    daemon.ctl_ok("drain", "proxy", server.address)
    assert stays_silent(channel.server, 0.1)
    channel.client.sendall(get("/next"))
    assert stays_silent(channel.server, 0.1)

    resume(daemon, server)

    channel.server_gets(get("/next"))
    channel.down(OK + OK)
    assert counts(daemon, "channels_detached") == [0]


@pytest.mark.parametrize("count", [1, 2], ids=["the only upstream", "two upstreams"])
def test_clients_that_always_pipeline_have_nothing_sent_twice(front, web, count):
    servers = [web() for _ in range(count)]
    daemon = front(*servers, protocol="http")
    numbers, answered = itertools.count(), []

    def pipeliner():
        client, owed = daemon.connect(), []

        def call(ahead=16):
            paths = [f"/{next(numbers)}" for _ in range(ahead + 8 - len(owed))] if ahead else []
            client.sendall(b"".join(map(get, paths)))
            owed.extend(paths)
            while len(owed) > ahead:
                assert read_response(client) == (200, owed[0])
                answered.append(owed.pop(0))
        return call

    calls = [pipeliner() for _ in range(4)]
    with Callers(calls) as callers:
        for server in servers * 3:
            callers.wait_for_each()
            drain(daemon, server)
            resume(daemon, server)
        callers.wait_for_each()
    for call in calls:
        call(ahead=0)

    assert sorted(path for server in servers for path in server.app.paths) == sorted(answered)
    assert counts(daemon, "channels_detached")[0] >= 12


def test_a_detached_client_that_leaves_is_forgotten(front, web):
    server = web()
    daemon = front(server, protocol="http")
    with daemon.connect() as client:
        fetch(client, "/")
        drain(daemon, server)
    wait_until(lambda: open_channels(daemon) == [], "the channel to end")
    assert counts(daemon, "channels_closed", "channels_aborted") == [1, 0]


def test_a_detached_client_still_has_its_idle_timeout(front, web):
    server = web()
    daemon = front(server, protocol="http", idle_timeout=0.5)
    client = daemon.connect()
    fetch(client, "/")
    drain(daemon, server)
    assert read_to_end(client)[0] == b""


def test_a_held_client_is_not_idle(front, web, absent):
    daemon = front(absent, protocol="http", idle_timeout=0.3)
    client = send(daemon, GET)
    assert stays_silent(client, 0.6)
    web(port=absent.port)
    assert read_response(client) == (200, "/")


@pytest.mark.parametrize("upgrades", [False, True], ids=["one process", "across an upgrade"])
@pytest.mark.parametrize("given", [b"", b"PROXY TCP4 127.0.0.8 127.0.0.9 1234 5678\r\n"],
                         ids=["its own", "passed on"])
def test_the_next_upstream_gets_the_proxy_header_too(front, upstream, given, upgrades):
    first, second = upstream(), upstream()
    daemon = front(first, second, protocol="http", send_proxy_protocol="v1",
                   accept_proxy_protocol=bool(given))
    client = send(daemon, given + GET)
    header = given or b"PROXY TCP4 127.0.0.1 127.0.0.1 %d %d\r\n" % (
        client.getsockname()[1], daemon.port)

    for server in first, second:
        backend = server.accept()
        assert read_line(backend).encode() + b"\n" == header
        backend.sendall(OK if read_line(backend) == "GET / HTTP/1.1\r" else b"")
        assert read_response(client) == (200, "ok")
        drain(daemon, server)
        assert not upgrades or daemon.upgrade() == 0
        client.sendall(GET)
    wait_until_held(daemon, 1)


def test_http_1_0_with_keep_alive_is_detached(front, upstream, web):
    first, second = upstream(), web("b")
    daemon = front(first, second, protocol="http")
    alive = b"Connection: keep-alive"
    channel = Channel(daemon, first, (UP, adding(alive, GET_1_0)), (DOWN, adding(alive, OK)))
    drain(daemon, first)
    assert fetch(channel.client, "/") == "b/"


NOT_DETACHED = {
    "HTTP/1.0": ([(UP, GET_1_0), (DOWN, OK)], b""),
    "the client says close": ([(UP, with_close(GET)), (DOWN, OK)], b""),
    "the server says close": ([(UP, GET), (DOWN, with_close(OK))], b""),
    "NTLM": ([(UP, adding(b"Authorization: NTLM TlRMTVNTUAAD", GET)), (DOWN, OK)], b""),
    "Negotiate": ([(UP, adding(b"Authorization: Negotiate YII=", GET)), (DOWN, OK)], b""),
    "HTTP/2": ([(UP, PREFACE + h2_request(1)), (DOWN, SETTINGS + h2_response(1))], FIRST_GOAWAY),
    "WebSocket": ([(UP, WEBSOCKET_REQUEST), (DOWN, WEBSOCKET_RESPONSE)], CLOSE_TO_CLIENT),
    "event stream": ([(UP, GET), (DOWN, EVENTS + chunk(b"data: 1\n\n"))], b""),
    "another protocol": ([(UP, b"\x16\x03\x01hello"), (DOWN, b"\x16\x03\x03hello")], b""),
}


@pytest.mark.parametrize("steps, goodbye", NOT_DETACHED.values(), ids=list(NOT_DETACHED))
def test_what_cannot_move_is_drained(front, upstream, web, steps, goodbye):
    first, second = upstream(), web()
    daemon = front(first, second, protocol="http", last_call=0.3)
    channel = Channel(daemon, first, *steps)

    daemon.ctl_ok("drain", "proxy", first.address)

    if goodbye:
        channel.client_gets(goodbye)
        channel.server.close()
    else:
        with channel.server:
            assert read_to_end(channel.server) == (b"", "eof")
    assert read_to_end(channel.client)[0] == b""
    channel.client.close()
    drain(daemon, first)
    assert counts(daemon, "channels_detached") == [0] and second.accepted == 0


@pytest.mark.parametrize("asked, answer, goodbye", [
    (WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE, CLOSE_TO_CLIENT),
    (GET, EVENTS + chunk(b"data: 1\n\n"), b""),
], ids=["WebSocket", "event stream"])
def test_so_is_one_that_turns_endless_during_the_drain(front, upstream, asked, answer, goodbye):
    server = upstream()
    daemon = front(server, protocol="http", last_call=0.3)
    channel = Channel(daemon, server, (UP, asked))
    daemon.ctl_ok("drain", "proxy", server.address)
    assert stays_silent(channel.client, 0.1)

    channel.down(answer)

    channel.client_gets(goodbye)
    if not goodbye:
        assert read_to_end(channel.client) == (b"", "eof")
    assert counts(daemon, "channels_detached") == [0]
