"""`shutdown.spread` spaces a drain's closes and goodbyes evenly, and never causes a cut."""

import selectors
import time

import pytest

from support.build import module
from support.config import ECHO, proxy_to
from support.daemon import begin_stop
from support.following import LONG
from support.messages import FIRST_GOAWAY, GET, OK, PREFACE, SETTINGS, h2_request
from support.sockets import exchange, read_exactly, read_to_end
from support.upstreams import echo
from support.waiting import PATIENCE


def answering(reply):
    def script(sock):
        while sock.recv(1 << 16):
            sock.sendall(reply)
    return script


def shutdown(spread, quiet=0.05, timeout=2 * LONG):
    return {"quiet_period": quiet, "timeout": timeout, "spread": spread}


def moments(clients, began):
    """When each client first had something to read, in order, in seconds since `began`."""
    found = []
    with selectors.DefaultSelector() as waiting:
        for client in clients:
            waiting.register(client, selectors.EVENT_READ)
        while len(found) < len(clients):
            ready = waiting.select(PATIENCE)
            assert ready, f"only {len(found)} clients heard of the drain"
            for key, _ in ready:
                waiting.unregister(key.fileobj)
                found.append(time.monotonic() - began)
    return found


def assert_spread(times, seconds, after=0):
    """None is early. A busy machine can only make them late, so that bound is looser."""
    quarters = [sum(min(3, int((t - times[0]) * 4 / seconds)) == quarter for t in times)
                for quarter in range(4)]
    print(f"from {times[0]:.3f} s to {times[-1]:.3f} s; in each quarter: {quarters}")
    for index, moment in enumerate(times):
        assert -0.06 * seconds < moment - (after + seconds * index / len(times)) < 1.5


@pytest.mark.parametrize("kind", ["echo", "followed"])
def test_200_idle_clients_are_closed_evenly_over_2_seconds(lulld, upstream, kind):
    service = ECHO if kind == "echo" else proxy_to(upstream(answering(OK)), protocol="http")
    daemon = lulld(service, shutdown=shutdown(2, quiet=0.5))
    clients = [exchange(daemon.connect(), GET, GET if kind == "echo" else OK) for _ in range(200)]

    assert_spread(moments(clients, begin_stop(daemon)), 2)

    assert [read_to_end(client) for client in clients] == [(b"", "eof")] * 200
    assert daemon.wait() == 0 and daemon.report["closed_on_guess"] == 0


def test_a_modules_on_drain_is_spread(lulld):
    daemon = lulld({"module": module("probe")}, shutdown=shutdown(1))
    clients = [exchange(daemon.connect()) for _ in range(50)]

    assert_spread(moments(clients, begin_stop(daemon)), 1)

    assert [read_to_end(client) for client in clients] == [(b"goodbye\n", "eof")] * 50
    assert daemon.wait() == 0


@pytest.mark.quick
def test_the_goodbyes_of_a_protocol_are_spread_also_in_a_drain_of_one_service(lulld, upstream):
    daemon = lulld(proxy_to(upstream(answering(SETTINGS)), protocol="http"), shutdown=shutdown(1))
    clients = [exchange(daemon.connect(), PREFACE + h2_request(1), SETTINGS) for _ in range(50)]

    began = time.monotonic()
    daemon.ctl_ok("drain", "proxy")

    assert_spread(moments(clients, began), 1)
    assert {read_exactly(client, len(FIRST_GOAWAY)) for client in clients} == {FIRST_GOAWAY}


def test_guesses_are_spread_after_last_call(lulld, upstream):
    daemon = lulld(proxy_to(upstream(echo), last_call=0.6), shutdown=shutdown(1))
    clients = [exchange(daemon.connect()) for _ in range(50)]

    assert_spread(moments(clients, begin_stop(daemon)), 1, after=0.6)

    assert daemon.wait() == 0 and daemon.report["closed_on_guess"] == 50


def test_a_spread_beyond_the_timeout_cuts_nothing(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(ECHO, {"module": module("probe")}, proxy_to(server, name="guessing"),
                   proxy_to(server, name="one_way", expects_reply=False),
                   proxy_to(upstream(answering(OK)), protocol="http"),
                   shutdown=shutdown(3600, quiet=0.5, timeout=4))
    clients = [exchange(daemon.connect(name), b"hello\n" if name != "proxy" else GET,
                        None if name != "proxy" else OK) for name in list(daemon.ports) * 20]

    assert daemon.stop() == 0

    assert daemon.report["channels_cut"] == 0 and daemon.report["reason"] == "quiet"
    assert {read_to_end(client)[1] for client in clients} == {"eof"}


def test_clients_that_never_pause_are_spread_over_the_time_before_last_call(lulld, upstream):
    daemon = lulld(proxy_to(upstream(answering(b"+OK\r\n")), protocol="redis", last_call=1.5),
                   shutdown=shutdown(1, quiet=0.5))
    clients = [exchange(daemon.connect(), b"PING\r\n", b"+OK\r\n") for _ in range(20)]

    began, closed = begin_stop(daemon), []
    while clients:
        client = clients.pop(0)
        client.sendall(b"PING\r\n")
        if client.recv(5):
            clients.append(client)
        else:
            closed.append(time.monotonic() - began)

    assert closed[0] > 0.4 and closed[-1] - closed[0] > 0.5
    assert daemon.wait() == 0
