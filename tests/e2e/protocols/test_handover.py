"""Followed channels in reloads, upgrades and restarts."""

from signal import SIGTERM

import pytest

from support import messages as m
from support.build import BUILD, RELEASE
from support.config import STATUS, proxy_to
from support.following import (DOWN, LONG, SETTINGS, UP, WITNESS, Channel, assert_exact,
                               begin_draining, not_followed, requests, services)
from support.sockets import stays_silent
from support.status import channel_status, open_channels
from support.waiting import wait_until

RELEASED = RELEASE / "build/lulld"

# The protocol, the steps, and what a drain then says to the client and to the upstream.
CONVERSATIONS = {
    "http1": ("http", [
        (UP, m.GET.replace(b"GET", b"HEAD") + m.post(4) + b"body"),
        (DOWN, m.OK[:-2] + m.CHUNKED + b"a;x=y\r\n0123456789\r\n0\r\nDigest: 1\r\n\r\n")], []),
    "http2": ("http", [
        (UP, m.PREFACE), (DOWN, m.SETTINGS),
        (UP, m.h2_request(1, 0) + m.h2_continuation(1) + m.h2_request(3) + m.h2_data(1, b"up")),
        (DOWN, m.h2_response(3) + m.h2_response(1, m.END_HEADERS) + m.h2_data(1, b"down"))],
        [m.FIRST_GOAWAY + m.goaway(3)]),
    "websocket": ("http", [
        (UP, m.WEBSOCKET_REQUEST), (DOWN, m.WEBSOCKET_RESPONSE + m.ws_frame(m.TEXT, b"hello")),
        (DOWN, m.ws_frame(m.FIRST_FRAGMENT, b"a")),
        (UP, m.ws_frame(m.FIRST_FRAGMENT, b"b", b"mask")),
        (DOWN, m.ws_frame(m.LAST_FRAGMENT, b"c")),
        (UP, m.ws_frame(m.LAST_FRAGMENT, b"d", b"mask"))],
        [m.CLOSE_TO_CLIENT, m.CLOSE_TO_UPSTREAM]),
    "redis": ("redis", [
        (UP, m.command(b"MULTI") + b"GET a\r\n"), (DOWN, b"+OK\r\n+QUEUED\r\n"),
        (UP, m.command(b"EXEC")), (DOWN, b"*2\r\n$4\r\n\r\n\r\n\r\n%1\r\n+a\r\n:1\r\n")], []),
    "postgresql": ("postgresql", [
        (UP, m.STARTUP), (DOWN, m.WELCOME), (UP, m.pg_query("BEGIN")),
        (DOWN, m.pg_done("BEGIN", b"T")), (UP, m.pg_extended("COMMIT") + m.SYNC),
        (DOWN, m.pg_message(b"1") + m.pg_message(b"2") + m.pg_done("COMMIT"))],
        [m.ADMIN_SHUTDOWN, m.TERMINATE]),
}
REQUESTS = {"http1": 2, "http2": 2, "websocket": 1, "redis": 3, "postgresql": 2}


def between(steps, start, end):
    """The steps, cut down to those bytes of the whole."""
    for direction, data in steps:
        if part := data[max(start, 0):max(end, 0)]:
            yield direction, part
        start, end = start - len(data), end - len(data)


def words(daemon):
    return {channel["peer"]: channel["waiting_for"] for channel in open_channels(daemon)}


@pytest.mark.parametrize("way", ["upgrade", "restart"])
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_stop_is_exact_after_a_hand_over_at_any_byte(deploy, upstream, name, way):
    (protocol, steps, last_words), server = CONVERSATIONS[name], upstream()
    deployment = deploy(way, *services(protocol, server), **SETTINGS)
    daemon, last = deployment.daemon, sum(len(data) for _, data in steps) - 1
    channels = [Channel(daemon, server, *between(steps, 0, place)) for place in range(last + 1)]

    deployment.hand_over()

    assert deployment.report["channels_closed"] == 0
    for place, channel in enumerate(channels):
        channel.play(*between(steps, place, last))
    assert len(set(words(daemon).values())) == 1 and not_followed(daemon) == 0
    assert requests(daemon)[::2] == (REQUESTS[name] * len(channels), 0)
    begin_draining(daemon)
    assert stays_silent(channels[-1].client, 0.15)
    assert len(words(daemon)) == len(channels)
    for channel in channels:
        channel.play(*between(steps, last, last + 1))
    for channel in channels:
        channel.ends(*last_words)
    assert_exact(daemon)


@pytest.mark.quick
@pytest.mark.parametrize("way", ["reload", "upgrade"])
def test_adding_protocol_leaves_open_channels_alone(lulld, upstream, way):
    server = upstream()
    daemon = lulld(proxy_to(server), WITNESS, STATUS, **SETTINGS)
    old = Channel(daemon, server, (UP, m.post(len(m.GET))))

    daemon.configure(*services("http", server))
    daemon.reload() if way == "reload" else daemon.upgrade()

    new = Channel(daemon, server, (UP, m.GET))
    assert (not_followed(daemon), requests(daemon)) == (1, (1, 0, 0))
    assert daemon.upgrade() == 0
    assert not_followed(daemon) == 1
    begin_draining(daemon)
    old.play((UP, m.GET), (DOWN, m.OK))
    new.down(m.OK, m.with_close(m.OK))
    new.ends()
    old.is_held_for("last_call")


@pytest.mark.quick
@pytest.mark.parametrize("way", ["reload", "upgrade"])
@pytest.mark.parametrize("protocol", ["none", "redis"])
def test_changing_protocol_leaves_open_channels_followed_as_before(follow, upstream, protocol, way):
    server = upstream()
    daemon = follow("http", server)
    channel = Channel(daemon, server, (UP, m.GET))

    daemon.configure(*services(protocol, server))
    daemon.reload() if way == "reload" else daemon.upgrade()

    begin_draining(daemon)
    channel.down(m.OK, m.with_close(m.OK))
    channel.ends()
    assert_exact(daemon)


@pytest.mark.quick
@pytest.mark.parametrize("target", ["service", "upstream"])
def test_a_goodbye_that_is_under_way_finishes_in_the_old_process(deploy, upstream, target):
    server = upstream()
    deployment = deploy("upgrade", *services("http", server, silence=LONG), **SETTINGS)
    daemon = deployment.daemon
    pinned = m.GET[:-2] + b"Authorization: NTLM TlRM\r\n\r\n"  # Or it would be detached instead.
    http1 = Channel(daemon, server, (UP, pinned if target == "upstream" else m.GET))
    http2 = Channel(daemon, server, (UP, m.PREFACE + m.h2_request(1)), (DOWN, m.SETTINGS))
    daemon.ctl_ok("drain", "proxy", *[server.address] * (target == "upstream"))
    http2.client_gets(m.FIRST_GOAWAY)
    http2.client.sendall(m.PING_ACK[:12])
    http1.down(b"HTTP/1.1 200 OK\r\nConnection: keep-", b"HTTP/1.1 200 OK\r\nConnection:")

    deployment.begin()

    for channel in http1, http2:
        wait_until(lambda: channel_status(daemon, channel.client).get("pid") == deployment.old_pid)
    http1.down(b"alive\r\nContent-Length: 0\r\n\r\n", b" close\r\nContent-Length: 0\r\n\r\n")
    http1.ends()
    http2.client.sendall(m.PING_ACK[12:])
    http2.down(m.h2_response(1))
    http2.ends(m.goaway(1))
    assert deployment.finish() == 0
    wait_until(lambda: requests(daemon) == (2, 2, 0), "the old process's counts")


@pytest.mark.plain
@pytest.mark.skipif(not RELEASED.exists(), reason="the release's commit is not here")
@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_followed_channels_survive_a_rollback_to_the_release(deploy, upstream, way):
    server = upstream()
    deployment = deploy(way, *services("http", server), **SETTINGS)
    daemon = deployment.daemon
    conversations = [CONVERSATIONS[name][1] for name in ("http1", "http2", "websocket")]
    channels = [Channel(daemon, server, *between(steps, 0, 60)) for steps in conversations]

    daemon.configure(proxy_to(server), WITNESS, STATUS)  # The release does not know the key.
    deployment.install(RELEASED)
    deployment.hand_over()

    for channel, steps in zip(channels, conversations):
        channel.play(*between(steps, 60, 90))
    daemon.configure(*services("http", server, last_call=0.1))
    deployment.install(BUILD / "lulld")
    deployment.hand_over()
    for channel, steps in zip(channels, conversations):
        channel.play(*between(steps, 90, 1000), (DOWN, b"end"))
    assert not_followed(daemon) == 3 and not daemon.grep("^(error|warning)")
    daemon.signal(SIGTERM)
    for channel in channels:
        channel.server.shutdown(1)
        channel.ends()
    assert daemon.wait() == 0
