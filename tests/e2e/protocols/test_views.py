"""What an operator sees of followed channels: `lullctl channels`, the metrics and the log."""

import subprocess
import time

import pytest

from support.following import DOWN, UP, Channel, requests
from support.messages import (EVENTS, GET, OK, PREFACE, SETTINGS, STARTUP, TEXT, WEBSOCKET_REQUEST,
                              WEBSOCKET_RESPONSE, WELCOME, command, h2_request, pg_done,
                              pg_extended, pg_message, pg_query, post, ws_frame)
from support.sockets import peer_name, reset
from support.status import http_get, metric, metrics
from support.waiting import wait_until

HTTP2 = (UP, PREFACE), (DOWN, SETTINGS)
LOGIN = (UP, STARTUP), (DOWN, WELCOME)
WORDS = {
    "http": {
        "silence": [(UP, GET), (DOWN, OK)],
        "request": [(UP, post(4))],
        "response": [(UP, GET)],
        "3_responses": [(UP, GET * 3)],
        "event_stream": [(UP, GET), (DOWN, EVENTS)],
        "stream": [*HTTP2, (UP, h2_request(1))],
        "3_streams": [*HTTP2, (UP, h2_request(1) + h2_request(3) + h2_request(5))],
        "frame": [*HTTP2, (UP, h2_request(1)[:4])],
        "message": [(UP, WEBSOCKET_REQUEST), (DOWN, WEBSOCKET_RESPONSE + ws_frame(TEXT, b"a")[:2])],
    },
    "redis": {
        "silence": [(UP, b"PING\r\n"), (DOWN, b"+PONG\r\n")],
        "command": [(UP, command(b"GET", b"a")[:-3])],
        "reply": [(UP, b"PING\r\n")],
        "2_replies": [(UP, b"PING\r\n" * 2)],
        "transaction": [(UP, b"WATCH a\r\n"), (DOWN, b"+OK\r\n")],
    },
    "postgresql": {
        "silence": LOGIN,
        "startup": [(UP, STARTUP)],
        "query": [*LOGIN, (UP, pg_query("VACUUM"))],
        "2_queries": [*LOGIN, (UP, pg_query("VACUUM") * 2)],
        "sync": [*LOGIN, (UP, pg_extended("VACUUM"))],
        "copy": [*LOGIN, (UP, pg_query("COPY a FROM STDIN")), (DOWN, pg_message(b"G", bytes(3)))],
        "transaction": [*LOGIN, (UP, pg_query("BEGIN")), (DOWN, pg_done("BEGIN", b"T"))],
    },
}


@pytest.mark.quick
@pytest.mark.parametrize("protocol", WORDS)
def test_channels_says_what_each_waits_for_in_the_protocols_words(follow, upstream, protocol):
    server = upstream()
    daemon = follow(protocol, server)

    channels = {word: Channel(daemon, server, *steps) for word, steps in WORDS[protocol].items()}

    for word, channel in channels.items():
        channel.waits_for(word)
    rows = [row.split() for row in daemon.ctl_ok("channels").splitlines()]
    for word, channel in channels.items():
        assert any(peer_name(channel.client) in row and word in row for row in rows)


def durations(daemon, part, **labels):
    return metric(daemon, f"request_duration_seconds_{part}", service="proxy", **labels)


def test_requests_and_their_durations_are_counted_across_an_upgrade(follow, upstream):
    server = upstream()
    daemon = follow("http", server)
    channel, lost = Channel(daemon, server, (UP, GET), (DOWN, OK)), Channel(daemon, server)
    lost.up(GET * 2)
    reset(lost.server)
    began = time.monotonic()
    channel.up(GET)
    wait_until(lambda: requests(daemon) == (4, 1, 2), "the counts")
    quick = durations(daemon, "bucket", le="0.25")

    assert daemon.upgrade() == 0
    assert requests(daemon) == (4, 1, 2)
    time.sleep(0.26)
    channel.down(OK)

    assert requests(daemon) == (4, 2, 2)
    assert [metric(daemon, f"requests_{what}_total", service="proxy")
            for what in ("begun", "answered", "unanswered")] == [4, 2, 2]
    assert durations(daemon, "bucket", le="0.25") == quick
    assert durations(daemon, "bucket", le="+Inf") == durations(daemon, "count") == 2
    assert 0.259 <= durations(daemon, "sum") < time.monotonic() - began + 1
    buckets = [value for name, value in metrics(daemon).items() if "_bucket{" in name]
    assert buckets == sorted(buckets)
    check = subprocess.run(["promtool", "check", "metrics"], capture_output=True, text=True,
                           input=http_get(daemon.ports["status"], "/metrics")[1])
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


@pytest.mark.quick
@pytest.mark.parametrize("protocol, steps", [
    ("http", [(UP, b"GET /secret?secret HTTP/1.1\r\nSecret: secret\r\nCookie: secret")]),
    ("redis", [(UP, b"AUTH secret\r\n" + command(b"GET", b"secret") + b"secret")]),
    ("postgresql", [*LOGIN, (UP, pg_query("SELECT 'secret'"))]),
], ids=["http", "redis", "postgresql"])
def test_no_header_query_or_key_is_shown(follow, upstream, protocol, steps):
    server = upstream()
    daemon = follow(protocol, server, log_connections=True, timeout=0.3)
    channels = [Channel(daemon, server, *steps),
                Channel(daemon, server, (DOWN, b"secret\r\n"), (UP, b"secret\r\n"))]
    assert daemon.upgrade() == 0

    shown = [daemon.ctl_ok(*flags, view)
             for view in ("status", "channels") for flags in ([], ["--json"])]
    shown.append(http_get(daemon.ports["status"], "/metrics")[1])

    assert daemon.stop() == 75 and daemon.report["channels_cut"] == len(channels)
    assert daemon.grep("cannot follow") and daemon.grep("^connection ")
    assert "secret" not in (daemon.log + "".join(shown)).lower()
