"""HTTP/1: a drain waits for whole responses, and says `Connection: close` in the last one."""

import http.client
import itertools
import random
import time
from signal import SIGTERM

import pytest

from support.build import shim
from support.daemon import fields
from support.following import (DOWN, LONG, SETTINGS, UP, Channel, assert_exact,
                               assert_exact_and_quick, begin_draining, pipeline_through_a_stop,
                               requests, services)
from support.messages import CHUNKED, EVENTS, GET, OK, chunk, post, with_close
from support.real_servers import Nginx, RecordingNginx
from support.sockets import connect, read_exactly, read_to_end, stays_silent
from support.status import service_status, wait_for_channels
from support.traffic import Background
from support.waiting import PATIENCE, wait_until

CURL = "curl", "-q", "--silent", "--show-error", "--fail", "--noproxy", "*"
PAUSE = 1.2  # More than twice the quiet period.


class Posters(Background):
    """Keep-alive clients that never retry a request, and connect to the first port that listens."""

    def __init__(self, clients, *ports):
        self.answered, self.errors, self._ports, self._numbers = [], [], ports, itertools.count()
        super().__init__(*[self._post] * clients)

    def _connect(self):
        try:
            return connect(self._ports[0])
        except ConnectionRefusedError:
            return connect(self._ports[1])

    def _post(self):
        client = http.client.HTTPConnection("127.0.0.1")
        while not self._ending.wait(0.005):
            path = f"/{next(self._numbers)}"
            try:
                client.sock = client.sock or self._connect()
                client.request("POST", path, b"order")
                assert client.getresponse().read() == b"ok"
                self.answered.append(path)
            except (OSError, http.client.HTTPException) as error:
                self.errors.append(error)
                client.close()
        client.close()


def test_busy_keep_alive_clients_move_to_another_proxy_with_no_error(follow, lulld, cleanup):
    nginx = cleanup.enter_context(RecordingNginx())
    daemon = lulld(*services("http", nginx), quiet=0.5, timeout=2 * LONG)
    spare = follow("http", nginx)

    with Posters(20, daemon.port, spare.port) as clients:
        wait_until(lambda: service_status(daemon, "proxy")["channels"] == 20
                   and len(clients.answered) > 200, "traffic")
        daemon.signal(SIGTERM)
        assert_exact_and_quick(daemon)
        wait_until(lambda: service_status(spare, "proxy")["channels"] == 20, "the clients to move")

    print(f"{len(clients.answered)} answered, {len(clients.errors)} errors")
    assert clients.errors == []
    wait_until(lambda: len(nginx.paths()) >= len(clients.answered), "nginx's record")
    assert sorted(nginx.paths()) == sorted(clients.answered)


@pytest.fixture
def web(cleanup, upstream):
    """nginx, which stores uploads and asks `application` for /slow."""
    application = upstream()
    nginx = cleanup.enter_context(Nginx(f"""
        dav_methods PUT;
        location /quick {{ return 200 quick; }}
        location /slow {{ proxy_pass http://{application.address}; proxy_buffering off; }}"""))
    nginx.application = application
    return nginx


def begin_slow_reply(web):
    """nginx passes it on in chunks."""
    backend = web.application.accept()
    assert backend.recv(4096).startswith(b"GET /slow ")
    backend.sendall(b"HTTP/1.0 200 OK\r\n\r\nfirst ")
    return backend


def pause_in_a_stop(daemon, word):
    wait_for_channels(daemon, word)
    begin_draining(daemon)
    time.sleep(PAUSE)
    wait_for_channels(daemon, word)
    return time.monotonic()


def assert_ends_right_after(daemon, resumed):
    assert_exact(daemon)
    print(f"the stop ended {time.monotonic() - resumed:.3f} s after the pause")
    assert time.monotonic() - resumed < 5


def test_curl_gets_a_chunked_reply_with_a_long_pause(follow, web, run):
    daemon = follow("http", web, quiet=0.5)
    curl = run(*CURL, "--no-buffer", f"http://127.0.0.1:{daemon.port}/slow")
    with begin_slow_reply(web) as backend:
        assert curl.stdout.read(6) == "first "
        resumed = pause_in_a_stop(daemon, "response")
        backend.sendall(b"second")

    assert (curl.stdout.read(), curl.wait()) == ("second", 0)
    assert_ends_right_after(daemon, resumed)


def test_curl_finishes_an_upload_with_a_long_pause(follow, web, run):
    daemon = follow("http", web, quiet=0.5)
    curl = run(*CURL, "--upload-file", "-", f"http://127.0.0.1:{daemon.port}/file")
    curl.stdin.write("first\n")

    resumed = pause_in_a_stop(daemon, "request")

    assert (curl.communicate("second\n", PATIENCE)[0], curl.returncode) == ("", 0)
    assert (web.root / "file").read_text() == "first\nsecond\n"
    assert_ends_right_after(daemon, resumed)


def test_a_pipeline_with_a_long_pause_is_answered_whole(follow, web):
    daemon = follow("http", web, quiet=0.5)
    client = daemon.connect()
    client.sendall(b"".join(GET.replace(b"/", path, 1)
                            for path in (b"/quick", b"/slow", b"/quick")))
    with begin_slow_reply(web) as backend:
        resumed = pause_in_a_stop(daemon, "2_responses")
        backend.sendall(b"second")

    replies, end = read_to_end(client)
    _, first, slow, last = replies.split(b"HTTP/1.1 200 OK\r\n")
    assert first.endswith(b"quick") and slow.endswith(chunk(b"second") + chunk(b""))
    assert last.endswith(b"quick") and end == "eof"
    assert [b"Connection: close" in reply for reply in (first, slow, last)] == [False, False, True]
    assert_ends_right_after(daemon, resumed)


def test_a_client_that_always_pipelines_gets_a_reply_to_all_that_was_run(follow, cleanup):
    nginx = cleanup.enter_context(RecordingNginx())
    daemon = follow("http", nginx, last_call=0.1)

    replies = pipeline_through_a_stop(daemon, daemon.connect(), GET, b"\r\n\r\nok")

    assert_exact_and_quick(daemon)
    count = replies.count(b"\r\n\r\nok")
    wait_until(lambda: len(nginx.paths()) >= count, "nginx's record")
    assert len(nginx.paths()) == count and replies.endswith(b"ok")


@pytest.mark.quick
def test_after_last_call_no_new_request_is_passed_on(scripted):
    daemon, channel = scripted("http", (UP, GET + GET + GET[:9]), last_call=0)
    begin_draining(daemon)

    channel.up(GET[9:] + GET, GET[9:])
    channel.down(OK * 3, OK * 2 + with_close(OK))

    channel.ends()
    assert_exact(daemon)
    assert daemon.report["bytes_refused"] == len(GET)


@pytest.mark.quick
@pytest.mark.parametrize("headers, changed", [
    (b"", b"Connection: close\r\n"),
    (b"connection:  Keep-Alive \r\nX: y\r\n", b"connection: close\r\nX: y\r\n"),
    (b"Connection: close\r\n", b"Connection: close\r\n"),
    (b"Connection-Id: 1\r\n", b"Connection-Id: 1\r\nConnection: close\r\n"),
], ids=["none", "keep-alive", "close", "similar"])
def test_only_the_last_response_says_close_and_no_other_byte_changes(scripted, headers, changed):
    body = b"\r\nConnection: keep-alive\r\n\r\n"
    response = b"HTTP/1.1 200 OK\r\ncontent-LENGTH:%d\r\n%%s\r\n%s" % (len(body), body)
    daemon, channel = scripted("http", (UP, GET * 3), silence=LONG)
    begin_draining(daemon)

    channel.down(response % headers * 3, response % headers * 2 + response % changed)

    channel.ends()
    assert_exact(daemon)


CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
EXCHANGES = {
    "head": [(UP, GET.replace(b"GET", b"HEAD")), (DOWN, OK[:-2])],
    "head_of_chunks": [(UP, GET.replace(b"GET", b"HEAD")), (DOWN, CHUNKED)],
    "204": [(UP, GET), (DOWN, b"HTTP/1.1 204 No Content\r\n\r\n")],
    "304": [(UP, GET), (DOWN, b"HTTP/1.1 304 Not Modified\r\nContent-Length: 50\r\n\r\n")],
    "100": [(UP, post(4, b"Expect: 100-continue")), (DOWN, CONTINUE), (UP, b"body"), (DOWN, OK)],
    "trailers": [(UP, GET), (DOWN, CHUNKED + b"2;x=y\r\nok\r\n0\r\nDigest: 1\r\nMore: 2\r\n\r\n")],
    "chunked_upload": [(UP, GET[:-2] + b"Transfer-Encoding: chunked\r\n\r\n" + chunk(OK)),
                       (UP, b"0\r\nDigest: 1\r\n\r\n"), (DOWN, OK)],
}


@pytest.mark.quick
@pytest.mark.parametrize("name", EXCHANGES)
def test_a_drain_ends_at_the_last_byte_of_the_response(scripted, name):
    *before, (_, response) = EXCHANGES[name]
    daemon, channel = scripted("http", *EXCHANGES[name], silence=LONG)
    channel.waits_for("silence")
    assert requests(daemon) == (1, 1, 0)
    begin_draining(daemon)

    channel.play(*before)
    channel.down(response[:-1], with_close(response)[:-1])
    channel.waits_for("response")
    channel.down(response[-1:])

    channel.ends()
    assert_exact(daemon)


@pytest.mark.quick
def test_a_body_that_ends_at_the_end_of_the_stream_is_waited_for(scripted):
    daemon, channel = scripted("http", (UP, GET), (DOWN, b"HTTP/1.0 200 OK\r\n\r\nfirst"),
                               last_call=0)
    begin_draining(daemon)
    channel.is_held_for("response")

    channel.down(b"second")
    channel.server.close()

    assert read_to_end(channel.client) == (b"", "eof")
    assert_exact(daemon)


@pytest.mark.quick
def test_an_upload_that_was_answered_early_is_still_read_after_last_call(scripted):
    daemon, channel = scripted("http", (UP, post(4) + b"bo"), last_call=0)
    begin_draining(daemon)
    channel.down(OK, with_close(OK))
    channel.is_held_for("request")

    channel.up(b"dy")

    channel.ends()
    assert_exact(daemon)


@pytest.mark.quick
def test_an_event_stream_is_ended_between_events_at_last_call_as_a_guess(scripted):
    daemon, channel = scripted("http", (UP, GET), (DOWN, EVENTS + chunk(b"data: 1\n")), last_call=0)
    begin_draining(daemon)
    channel.is_held_for("event_stream")

    channel.server.sendall(chunk(b"\n") + chunk(b"data: 2\n\n"))

    rest, end = read_to_end(channel.client)
    assert rest in (chunk(b"\n")[:-2], chunk(b"\n")) and end == "eof"
    assert daemon.wait() == 0 and daemon.report["closed_on_guess"] == 1
    assert daemon.grep("^warning: proxy: closing connections on a guess: event streams")


@pytest.mark.quick
def test_an_event_stream_that_ends_before_last_call_is_whole(scripted):
    daemon, channel = scripted("http", (UP, GET), (DOWN, EVENTS + chunk(b"data: 1\n\n")))
    begin_draining(daemon)
    channel.is_held_for("event_stream")

    channel.down(chunk(b"data: 2\n\n") + chunk(b""))

    channel.ends()
    assert_exact(daemon)


@pytest.mark.quick
def test_an_event_stream_with_no_chunks_is_reset_so_that_it_does_not_look_whole(scripted):
    response = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n"
    daemon, channel = scripted("http", (UP, GET), (DOWN, response), last_call=0.1)

    assert daemon.stop() == 0 and daemon.report["closed_on_guess"] == 1
    assert read_to_end(channel.client) == (b"", "reset")


@pytest.mark.quick
def test_a_client_that_half_closes_still_gets_its_response(scripted):
    daemon, channel = scripted("http", (UP, GET), last_call=0)
    channel.client.shutdown(1)
    begin_draining(daemon)
    assert stays_silent(channel.client, 0.15)

    channel.down(OK, with_close(OK))

    channel.ends()
    assert_exact(daemon)


@pytest.mark.quick
def test_a_slow_reader_gets_all_of_the_last_response(scripted):
    body = random.randbytes(8 << 20)
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
    daemon, channel = scripted("http", (UP, GET), last_call=0)
    begin_draining(daemon)

    with Background(lambda: channel.server.sendall(head + body)):
        wait_until(lambda: not stays_silent(channel.client, 0), "the response")
        channel.client.sendall(GET)
        time.sleep(0.2)
        is_whole = read_to_end(channel.client) == (with_close(head) + body, "eof")

    assert is_whole
    assert_exact(daemon)


@pytest.mark.plain
@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_large_bodies_go_by_splice(prepare, upstream, framing):
    """The read that finds a header or a chunk's size is copied, and that can be 512 KiB."""
    server, data = upstream(), random.randbytes(8 << 20)
    daemon = prepare(*services("http", server), **SETTINGS)
    daemon.start(env={"LD_PRELOAD": shim("splices")})
    channel = Channel(daemon, server)
    rest = (b"Content-Length: %d\r\n\r\n" % (2 * len(data)) + data * 2 if framing == "length"
            else b"Transfer-Encoding: chunked\r\n\r\n" + chunk(data) * 2 + chunk(b""))

    for start, source, sink in [(b"PUT / HTTP/1.1\r\n", channel.client, channel.server),
                                (b"HTTP/1.1 200 OK\r\n", channel.server, channel.client)]:
        with Background(lambda: source.sendall(start + rest)):
            is_whole = read_exactly(sink, len(start + rest)) == start + rest
        assert is_whole

    assert requests(daemon) == (1, 1, 0)
    daemon.signal(SIGTERM)
    assert_exact(daemon)
    spliced = sum(fields(line)["bytes"] for line in daemon.grep("^spliced "))
    print(f"{spliced / (4 * len(data)):.0%} went by splice")
    assert spliced > 0.75 * 4 * len(data)
