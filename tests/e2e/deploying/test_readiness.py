"""Knowing that an upstream is ready, backups, and what /readyz makes of it."""

import socket
import time

import pytest

from support.config import ECHO, STATUS, proxy_to
from support.daemon import begin_stop
from support.messages import GET
from support.restarting import (drain, fetch, read_response, resume, send, services,
                                wait_until_held)
from support.sockets import exchange, stays_silent
from support.status import http_get, service_status, upstream_states
from support.upstreams import blackhole, echo, refusing
from support.waiting import wait_until

CHECKED = {"protocol": "http", "health_path": "/health"}


def who_answers(daemon):
    """The names of the upstreams that four new clients reach."""
    return {fetch(daemon.connect(), "/")[:-1] for _ in range(4)}


def probe(daemon, path):
    return http_get(daemon.ports["status"], path)[0]


def wait_for_checks(server):
    goal = server.app.checks + 2
    wait_until(lambda: server.app.checks >= goal, "two checks")


@pytest.mark.parametrize("status", [301, 404, 503])
def test_an_open_port_is_not_enough(front, web, status):
    server = web(health=status)
    daemon = front(server, **CHECKED)
    client = send(daemon, GET)
    daemon.wait_log(f"^warning: upstream down .*: health_path answers {status}$")
    wait_for_checks(server)
    assert server.app.paths == []

    server.app.health = 204

    assert read_response(client) == (200, "/")


def test_an_upstream_that_does_not_answer_its_check_is_down(front, upstream):
    daemon = front(upstream(), connect_timeout=0.1, **CHECKED)
    daemon.wait_log("^warning: upstream down .*: it did not answer the check")


def test_a_resumed_upstream_passes_its_check_before_it_gets_held_clients(front, web):
    server = web()
    daemon = front(server, **CHECKED)
    client = daemon.connect()
    fetch(client, "/first")
    drain(daemon, server)
    client.sendall(GET)
    server.app.health = 503

    resume(daemon, server)
    newcomer = send(daemon, GET)
    wait_for_checks(server)
    wait_until_held(daemon, 2)
    assert server.app.paths == ["/first"]
    server.app.health = 200

    assert [read_response(each) for each in (client, newcomer)] == [(200, "/")] * 2


@pytest.mark.parametrize("hold_timeout", [None, 0], ids=["holding", "not holding"])
def test_or_any_clients_while_another_can_serve(front, web, hold_timeout):
    first, second = web("a"), web("b")
    daemon = front(first, second, hold_timeout=hold_timeout, **CHECKED)
    drain(daemon, first)
    first.app.health = 503

    resume(daemon, first)

    assert who_answers(daemon) == {"b"}
    first.app.health = 200
    wait_until(lambda: who_answers(daemon) == {"a", "b"}, "its return")


def test_regular_checks_take_an_upstream_out_and_bring_it_back(front, web):
    first, second = web("a"), web("b")
    daemon = front(first, second, health_interval=0.05, **CHECKED)
    first.app.health = 500
    wait_until(lambda: upstream_states(daemon) == ["down", "up"], "a failed check")
    assert who_answers(daemon) == {"b"}

    first.app.health = 200
    daemon.wait_log("^upstream up ")
    assert who_answers(daemon) == {"a", "b"}


def test_real_traffic_stands_in_for_checks_that_only_connect(front, upstream):
    """MariaDB blocks a host whose connections end before the login too many times in a row."""
    visits = []

    def script(sock):
        visits.append(sock.recv(1, socket.MSG_PEEK) != b"")
        echo(sock)
    daemon = front(upstream(script), health_interval=0.5, hold_timeout=None)
    wait_until(lambda: visits == [False], "the first check")

    until = time.monotonic() + 1.5
    while time.monotonic() < until:
        with exchange(daemon.connect()) as client:
            assert stays_silent(client, 0.02)

    assert visits.count(False) == 1
    wait_until(lambda: visits.count(False) == 2, "a check once it is idle")


@pytest.mark.parametrize("keys", [{"hold_timeout": None}, {"protocol": "http"}, CHECKED],
                         ids=["not holding", "holding", "with health_path"])
def test_a_backup_is_used_only_while_every_other_upstream_is_out(front, web, keys):
    first, second, spare = web("a"), web("b"), web("spare")
    daemon = front(first, second, backups=[spare.address], fail_timeout=0.1, **keys)
    assert "spare" not in who_answers(daemon)
    daemon.ctl_ok("drain", "proxy", first.address)
    assert who_answers(daemon) == {"b"}

    second.close()
    assert who_answers(daemon) == {"spare"}

    web("b", port=second.port)
    wait_until(lambda: who_answers(daemon) == {"b"}, "its return")
    assert [u["backup"] for u in service_status(daemon, "proxy")["upstreams"]] == [
        False, False, True]


def test_a_detached_client_goes_to_the_backup_and_back(front, web):
    main, spare = web("main"), web("spare")
    daemon = front(main, backups=[spare.address], protocol="http")
    client = daemon.connect()
    assert fetch(client, "/") == "main/"
    drain(daemon, main)
    assert fetch(client, "/") == "spare/"

    resume(daemon, main)
    assert who_answers(daemon) == {"main"}
    drain(daemon, spare)
    assert fetch(client, "/") == "main/"


@pytest.mark.parametrize("keys", [{"hold_timeout": None}, {"protocol": "http"}, CHECKED],
                         ids=["not holding", "holding", "with health_path"])
def test_readyz_waits_for_an_application_that_is_slow_to_start(front, web, absent, keys):
    daemon = front(absent, **keys)
    assert http_get(daemon.ports["status"], "/readyz") == (
        503, "proxy has no upstream that could serve\n")
    assert probe(daemon, "/healthz") == 200

    server = web(port=absent.port)
    wait_until(lambda: probe(daemon, "/readyz") == 200, "readiness")
    assert fetch(daemon.connect(), "/") == "/"

    server.close()
    wait_until(lambda: probe(daemon, "/readyz") == 503, "the loss to be noticed")
    assert probe(daemon, "/healthz") == 200


def test_readyz_is_right_the_first_time_and_follows_a_drain(front, web):
    server, spare = web(), web()
    daemon = front(server, backups=[spare.address], protocol="http")
    assert probe(daemon, "/readyz") == 200
    drain(daemon, server)
    assert probe(daemon, "/readyz") == 200
    drain(daemon, spare)
    assert (probe(daemon, "/readyz"), probe(daemon, "/healthz")) == (503, 200)
    resume(daemon, server)
    assert probe(daemon, "/readyz") == 200


def test_readyz_goes_by_health_path(front, web):
    server = web(health=503)
    daemon = front(server, **CHECKED)
    assert probe(daemon, "/readyz") == 503
    server.app.health = 200
    wait_until(lambda: probe(daemon, "/readyz") == 200, "readiness")


def test_readyz_names_each_service_without_an_upstream_and_does_not_hang(lulld, web):
    with blackhole() as hung:
        daemon = lulld(*services(web()), proxy_to(refusing(), name="dead"),
                       proxy_to(hung, name="hung", connect_timeout=60))
        status, body = http_get(daemon.ports["status"], "/readyz")
        assert status == 503 and "dead has" in body and "proxy has" not in body
        daemon.reload(STATUS, proxy_to(hung, name="hung", connect_timeout=60))
        assert probe(daemon, "/readyz") == 503


def test_both_probes_fail_in_a_stop(lulld):
    daemon = lulld(ECHO, STATUS, delay=30)
    assert probe(daemon, "/readyz") == 200
    begin_stop(daemon)
    wait_until(lambda: probe(daemon, "/healthz") == 503, "the stop")
    assert probe(daemon, "/readyz") == 503
