"""The status handler: /healthz and /metrics."""

import email.utils
import re
import signal
import subprocess
import time

import pytest

from support.build import BUILD, RELEASE, module
from support.config import ECHO, STATUS, proxy_to
from support.real_servers import Haproxy
from support.sockets import connect, exchange, is_refused, read_to_end
from support.status import http_get, metrics, service_status
from support.upstreams import echo, refusing
from support.waiting import wait_until


def test_each_kind_of_request_gets_its_status(lulld):
    daemon = lulld(STATUS)

    for request, status in [
            (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", 200), (b"GET /healthz HTTP/1.0\n\n", 200),
            (b"GET /healthz?probe=1 HTTP/1.1\r\n\r\n", 200), (b"GET / HTTP/1.1\r\n\r\n", 404),
            (b"GET /healthzz HTTP/1.1\r\n\r\n", 404), (b"nonsense\r\n\r\n", 400),
            (b"POST /healthz HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
            (b"OPTIONS /healthz HTTP/1.0\r\n\r\n", 200), (b"OPTIONS /readyz HTTP/1.0\r\n\r\n", 200),
            (b"OPTIONS / HTTP/1.0\r\n\r\n", 200), (b"OPTIONS * HTTP/1.1\r\n\r\n", 200),
            (b"OPTIONS http://x HTTP/1.1\r\n\r\n", 200), (b"OPTIONS /x HTTP/1.1\r\n\r\n", 404),
            (b"GET http://x/healthz HTTP/1.1\r\n\r\n", 200),
            (b"GET HTTPS://[::1]:9707/metrics?a=/b HTTP/1.1\r\n\r\n", 200),
            (b"GET http://healthz HTTP/1.1\r\n\r\n", 404),
            (b"GET http://x?/healthz HTTP/1.1\r\n\r\n", 404),
            (b"\r\nGET /healthz HTTP/1.1\r\n\r\n", 200),
            (b"\n\r\nGET /healthz HTTP/1.1\r\n\r\n", 200), (b"\r\n" * 9, 400),
            (b"GET /healthz HTTP/1.1\r\n\r\n" * 2, 200)]:
        with daemon.connect() as client:
            client.sendall(request)
            response, end = read_to_end(client)
        assert response.startswith(b"HTTP/1.1 %d " % status), request
        assert (response.count(b"HTTP/1.1 "), end) == (1, "eof")
    assert http_get(daemon.port, "/healthz") == (200, "ok\n")


def test_an_answer_has_the_date_in_gmt(prepare):
    client = prepare(STATUS).start(env={"TZ": "EST5"}).connect()
    before = int(time.time()) - 1  # time(2) may lag by a tick.
    client.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    date = re.search(r"\r\nDate: (.*)\r\n", read_to_end(client)[0].decode())[1]
    assert date in [email.utils.formatdate(second, usegmt=True)
                    for second in range(before, int(time.time()) + 1)]


@pytest.mark.plain
@pytest.mark.parametrize("check", ["option httpchk", "option httpchk /healthz"])
def test_haproxys_default_check_passes_until_a_stop_begins(lulld, cleanup, check):
    daemon = lulld(STATUS, ECHO, delay=60)
    haproxy = cleanup.enter_context(Haproxy(f"""{check}
        server lulld 127.0.0.1:{daemon.ports["echo"]} check port {daemon.port} inter 20ms"""))

    def is_served():
        try:
            exchange(connect(haproxy.port)).close()
        except (ConnectionError, AssertionError):
            return False
        return True

    wait_until(lambda: service_status(daemon, "status")["channels_closed"] >= 5, "five checks")
    assert is_served()
    daemon.signal(signal.SIGTERM)
    wait_until(lambda: not is_served(), "HAProxy to take lulld out")
    exchange(daemon.connect("echo"))


@pytest.mark.plain
@pytest.mark.skipif(not RELEASE.exists(), reason="the release's commit is not here")
def test_half_a_request_survives_a_rollback_and_an_upgrade(deploy):
    deployment = deploy("upgrade", STATUS)
    daemon = deployment.daemon
    halves = [(b"\r\n", b"GET /healthz HTTP/1.1\r\n\r\n"), (b"\r\nOPTIONS / HTTP/1.0\r\n", b"\r\n"),
              (b"GET http://x/healthz HTTP/1.1\r\n", b"\r\n")]
    rounds = [(binary, [daemon.connect() for _ in halves])
              for binary in (RELEASE / "build/lulld", BUILD / "lulld")]
    for _, clients in rounds:
        for client, (first, _) in zip(clients, halves):
            client.sendall(first)
    wait_until(lambda: service_status(daemon, "status")["messages"] == 8, "every line to be read")

    for binary, clients in rounds:
        deployment.install(binary)
        deployment.hand_over()
        for client, (_, second) in zip(clients, halves):
            client.sendall(second)
            assert read_to_end(client)[0].startswith(b"HTTP/1.1 200 ")


def test_head_gets_no_body_and_endless_requests_get_no_answer(lulld):
    daemon = lulld(STATUS)

    def answer(request):
        with daemon.connect() as client:
            client.sendall(request)
            return read_to_end(client)[0]

    assert answer(b"HEAD /metrics HTTP/1.1\r\n\r\n").endswith(b"\r\n\r\n")
    assert b" 200 " not in answer(b"GET /" + b"x" * 10000)
    assert b" 200 " not in answer(b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 200)


def test_health_fails_at_once_while_clients_are_served_through_the_delay(lulld):
    daemon = lulld(ECHO, STATUS, {"module": module("unruly")}, delay=1.5, quiet=0, timeout=60)
    health = daemon.ports["status"]
    idle, owed = exchange(daemon.connect()), exchange(daemon.connect("unruly"), b"owe\n")

    began = time.monotonic()
    daemon.signal(signal.SIGTERM)
    daemon.wait_log("^stopping ")
    assert daemon.ctl_json("status")["state"] == "delaying"
    while time.monotonic() - began < 1:
        exchange(daemon.connect()).close()
        assert http_get(health, "/healthz") == (503, "stopping\n")
        time.sleep(0.02)

    assert read_to_end(idle) == (b"", "eof")
    assert time.monotonic() - began >= 1.49
    wait_until(lambda: is_refused(daemon.port), "a refusal")
    assert http_get(health, "/healthz") == (503, "stopping\n")
    assert metrics(daemon)["lulld_stopping"] == 1
    owed.close()


def test_metrics_count_traffic_and_pass_promtool(lulld, upstream):
    sound, dead = upstream(echo).address, refusing()
    daemon = lulld(STATUS, {**ECHO, "name": "a.b-c", "framing": "line"}, proxy_to(dead, sound))
    clients = [exchange(daemon.connect(name)) for name in ("a.b-c", "a.b-c", "proxy", "proxy")]
    clients.pop(0).close()
    expected = {
        'lulld_channels_accepted_total{service="a.b-c"}': 2,
        'lulld_channels_closed_total{service="a.b-c"}': 1,
        'lulld_channels_open{service="a.b-c"}': 1,
        'lulld_messages_total{service="a.b-c"}': 2,
        'lulld_bytes_received_total{service="proxy"}': 12,
        'lulld_bytes_sent_total{service="proxy"}': 12,
        f'lulld_upstream_up{{service="proxy",upstream="{dead}"}}': 0,
        f'lulld_upstream_up{{service="proxy",upstream="{sound}"}}': 1,
        f'lulld_upstream_channels_open{{service="proxy",upstream="{sound}"}}': 2,
        "lulld_stopping": 0}

    wait_until(lambda: metrics(daemon).items() >= expected.items(), "the metrics")

    check = subprocess.run(["promtool", "check", "metrics"], capture_output=True, text=True,
                           input=http_get(daemon.port, "/metrics")[1])
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


def test_a_service_and_the_one_that_replaces_it_make_one_series(lulld):
    daemon = lulld(STATUS, {**ECHO, "framing": "line"})
    draining = exchange(daemon.connect("echo"), b"one\ntw", b"one\n")

    daemon.configure(STATUS, ECHO)
    assert daemon.ctl("reload").returncode == 0

    series = [line.split()[0] for line in http_get(daemon.port, "/metrics")[1].splitlines()
              if not line.startswith("#")]
    assert len(series) == len(set(series))
    exchange(draining, b"o\n", b"two\n")


def test_scrapes_and_stalled_probes_never_prolong_a_drain(lulld):
    daemon = lulld(STATUS, quiet=0.5, timeout=30)
    stalled = [daemon.connect(), daemon.connect()]
    stalled[0].sendall(b"GET /hea")

    daemon.signal(signal.SIGTERM)
    scrapes = 0
    try:
        while True:
            scrapes += bool(metrics(daemon))
            time.sleep(0.01)
    except ConnectionError:
        pass

    assert daemon.wait() == 0
    assert scrapes > 1
    assert daemon.report.items() >= {"reason": "quiet", "channels_closed": 0,
                                     "channels_cut": 0}.items()
    assert daemon.report["elapsed_ms"] < 2000
