"""HTTP/2 and gRPC: GOAWAY and PING, then the open streams, then a GOAWAY with the last id."""

import json
import re
import sys
from signal import SIGTERM

import pytest

from support.build import ROOT
from support.following import (DOWN, LONG, UP, assert_exact, assert_exact_and_quick,
                               begin_draining, not_followed, requests)
from support.messages import (END_HEADERS, FIRST_GOAWAY, PING, PING_ACK, PREFACE, SETTINGS, frame,
                              goaway, h2_continuation, h2_data, h2_request, h2_response, upgrade_to)
from support.ports import free_port
from support.real_servers import Program, RecordingNginx
from support.upstreams import delaying
from support.waiting import PATIENCE, wait_until

OPENING = (UP, PREFACE), (DOWN, SETTINGS)
LATENCY = 0.005


def count_streams(sent):
    """The HEADERS frames in all that a client has sent."""
    count, place = 0, len(PREFACE) - len(SETTINGS)
    while place < len(sent):
        count += sent[place + 3] == 1
        place += 9 + int.from_bytes(sent[place:place + 3], "big")
    return count


@pytest.mark.plain
def test_h2load_gets_an_answer_on_each_of_32_streams(follow, cleanup, upstream, run, tmp_path):
    nginx = cleanup.enter_context(RecordingNginx("http2"))
    daemon = follow("http", nginx, quiet=0.5)
    sent, total = bytearray(), 50_000
    cable = upstream(delaying(daemon.port, LATENCY, sent))
    (tmp_path / "uris").write_text("".join(f"http://{cable.address}/{n}\n" for n in range(total)))
    h2load = run("h2load", "-c1", "-m32", f"-n{total}", "-i", tmp_path / "uris")
    wait_until(lambda: requests(daemon)[1] > 300, "traffic")

    daemon.signal(SIGTERM)

    output = h2load.communicate(timeout=PATIENCE)[0]
    print(output)
    assert_exact_and_quick(daemon)
    # h2load does not reconnect. Its "failed" is the requests that it had yet to send at the GOAWAY.
    wait_until(lambda: not cable.busy, "the connection to end")
    succeeded = int(re.search(r"(\d+) succeeded", output)[1])
    assert count_streams(sent) == succeeded < total
    assert sorted(nginx.paths()) == sorted(f"/{n}" for n in range(succeeded))


@pytest.mark.plain
def test_grpc_calls_move_to_another_proxy_and_none_fails_or_runs_twice(follow, upstream, run):
    port = free_port()
    daemon, spare = (follow("http", f"127.0.0.1:{port}", quiet=0.5) for _ in range(2))
    cables = [upstream(delaying(each.port, LATENCY)) for each in (daemon, spare)]
    program = run(sys.executable, "-I", ROOT / "tests/support/grpc_calls.py", str(port),
                  *(str(cable.port) for cable in cables))
    assert program.stdout.readline() == "busy\n"
    assert requests(spare) == (0, 0, 0)

    daemon.signal(SIGTERM)

    assert_exact_and_quick(daemon)
    wait_until(lambda: requests(spare)[1] > 100, "the calls to move")
    calls = json.loads(program.communicate(timeout=PATIENCE)[0].splitlines()[-1])
    print({what: len(each) for what, each in calls.items()})
    assert calls["failed"] == [] and sorted(calls["run"]) == sorted(calls["answered"])


class Nghttpd(Program):
    def _start(self):
        self._spawn("nghttpd", "--no-tls", "--echo-upload", "-a", "127.0.0.1", str(self.port))


def test_nghttp_and_nghttpd_are_followed(follow, cleanup, run, tmp_path):
    """nghttpd sends its SETTINGS first, and nghttp opens with PRIORITY frames."""
    daemon = follow("http", cleanup.enter_context(Nghttpd()))
    (tmp_path / "upload").write_text("line\n" * 100_000)

    nghttp = run("nghttp", "--continuation", "--padding=9", "--trailer=a: b", "--data",
                 tmp_path / "upload", f"http://127.0.0.1:{daemon.port}/")

    is_whole = nghttp.communicate(timeout=PATIENCE)[0] == "line\n" * 100_000
    assert is_whole and (requests(daemon), not_followed(daemon)) == ((1, 1, 0), 0)


@pytest.mark.quick
def test_streams_that_cross_the_goaway_are_answered(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1)), silence=LONG)
    begin_draining(daemon)
    channel.client_gets(FIRST_GOAWAY)

    channel.down(h2_response(1))
    own_ack = frame(6, 1, 0, b"lulld-g!")
    channel.up(h2_request(3) + own_ack + PING_ACK + h2_request(5),
               h2_request(3) + own_ack + h2_request(5))
    channel.waits_for("2_streams")
    channel.down(h2_response(5) + h2_response(3))

    channel.ends(goaway(5))
    assert_exact(daemon)


@pytest.mark.quick
def test_a_stream_that_pauses_is_waited_for_after_last_call(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1, END_HEADERS)), last_call=0)
    begin_draining(daemon)
    channel.client_gets(FIRST_GOAWAY)
    channel.client.sendall(PING_ACK)
    channel.is_held_for("stream")

    channel.up(h2_data(1, b"upload"))
    channel.down(h2_response(1, END_HEADERS) + h2_data(1, b"reply"))

    channel.ends(goaway(1))
    assert_exact(daemon)


@pytest.mark.quick
def test_an_idle_client_that_ignores_the_ping_is_closed_after_silence(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1)), (DOWN, h2_response(1)))

    daemon.signal(SIGTERM)

    channel.ends(FIRST_GOAWAY + goaway(1))
    assert_exact(daemon)


@pytest.mark.quick
@pytest.mark.parametrize("first, rest", [
    (b"", SETTINGS), (SETTINGS + h2_response(1, 0), h2_continuation(1)),
    (SETTINGS + h2_response(1, END_HEADERS)[:4], h2_response(1, END_HEADERS)[4:]),
], ids=["settings", "header_block", "frame"])
def test_the_goaway_waits_for_a_place_where_it_may_stand(scripted, first, rest):
    daemon, channel = scripted("http", (UP, PREFACE + h2_request(1)), (DOWN, first))
    begin_draining(daemon)
    channel.is_held_for("stream")

    channel.down(rest, rest + FIRST_GOAWAY)


@pytest.mark.quick
@pytest.mark.parametrize("opening", [
    [(DOWN, SETTINGS), (UP, PREFACE + h2_request(1))],
    [(UP, PREFACE[:7]), (DOWN, SETTINGS), (UP, PREFACE[7:] + h2_request(1))],
    [(UP, upgrade_to(b"h2c")[0]), (DOWN, upgrade_to(b"h2c")[1] + SETTINGS), (UP, PREFACE)],
], ids=["server_first", "server_in_mid_preface", "h2c_upgrade"])
def test_other_openings_are_followed(scripted, opening):
    daemon, channel = scripted("http", *opening, silence=LONG)
    begin_draining(daemon)
    channel.client_gets(FIRST_GOAWAY)
    channel.client.sendall(PING_ACK)
    channel.is_held_for("stream")

    channel.down(h2_response(1))

    channel.ends(goaway(1))
    assert_exact(daemon)


@pytest.mark.quick
def test_the_id_in_an_upstreams_own_goaway_is_never_raised(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1) + h2_request(3)),
                               (DOWN, goaway(1)), silence=LONG)
    channel.waits_for("stream")
    assert requests(daemon) == (2, 0, 1)
    begin_draining(daemon)
    channel.client_gets(goaway(1) + PING)

    channel.client.sendall(PING_ACK)
    channel.down(h2_response(1))

    channel.ends(goaway(1))
    assert_exact(daemon)


@pytest.mark.quick
def test_nor_does_the_upstream_raise_the_last_id(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1)), silence=LONG)
    begin_draining(daemon)
    channel.client_gets(FIRST_GOAWAY)
    channel.up(PING_ACK + SETTINGS, SETTINGS)

    channel.down(h2_response(1) + goaway(99), h2_response(1))

    channel.ends(goaway(1))
    assert_exact(daemon)


@pytest.mark.quick
def test_a_stream_that_is_reset_is_not_waited_for(scripted):
    daemon, channel = scripted("http", *OPENING, (UP, h2_request(1)), silence=LONG)
    begin_draining(daemon)
    channel.client_gets(FIRST_GOAWAY)

    cancel = frame(3, 0, 1, b"\0\0\0\x08")
    channel.up(PING_ACK + cancel, cancel)

    channel.ends(goaway(1))
    assert_exact(daemon)
