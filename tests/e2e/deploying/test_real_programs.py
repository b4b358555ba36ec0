"""Real servers are restarted under clients that never retry, and count what the clients do."""

import contextlib
import signal
import subprocess
import time

import pytest

from support.commands import spawn
from support.messages import post
from support.real_servers import Postgres, RecordingNginx, Redis, WebApp
from support.restarting import (Callers, Posters, counts, drain, read_response, resume, send,
                                services, wait_until_held)
from support.sockets import read_exactly, stays_silent
from support.status import upstream_states, wait_for_channels
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.plain

# nginx records a request after it has answered, so SIGKILL could lose its last record.
either_server = pytest.mark.parametrize(
    "kind, kill", [(WebApp, signal.SIGKILL), (RecordingNginx, signal.SIGTERM)],
    ids=["http.server", "nginx"])
LOSSES = ("channels_cut", "channels_no_upstream", "requests_unanswered",
          "channels_closed_on_guess")
INSERT = "INSERT INTO orders VALUES (1)"


def assert_each_ran_once(daemon, posters, *servers):
    for server in servers:
        server.stop()
    assert sorted(path for server in servers for path in server.paths()) == sorted(posters.answered)
    assert counts(daemon, *LOSSES) == [0, 0, 0, 0]
    print(f"{len(posters.answered)} replies; the slowest took {posters.longest:.2f} s")


@either_server
def test_two_http_backends_are_restarted_in_turn(front, cleanup, kind, kill):
    servers = [cleanup.enter_context(kind()) for _ in range(2)]
    daemon = front(*servers, protocol="http", hold_timeout=None)

    with Posters(daemon.port, 20) as posters:
        for server in servers * 2:
            posters.wait_for_each()
            drain(daemon, server)
            server.stop(kill)
            posters.wait_for_each()
            server.start_again()
            resume(daemon, server)
        posters.wait_for_each()

    assert_each_ran_once(daemon, posters, *servers)
    assert counts(daemon, "channels_accepted") == [20]


@either_server
def test_the_only_http_backend_is_down_for_two_seconds(front, cleanup, kind, kill):
    server = cleanup.enter_context(kind())
    daemon = front(server, protocol="http", hold_timeout=None)

    with Posters(daemon.port, 20) as posters:
        posters.wait_for_each()
        drain(daemon, server)
        server.stop(kill)
        wait_until_held(daemon, 20)
        time.sleep(2)
        server.start_again()
        resume(daemon, server)
        posters.wait_for_each()

    assert posters.longest >= 2
    assert_each_ran_once(daemon, posters, server)


def test_a_blue_green_switch_is_a_reload_and_a_drain(front, cleanup):
    blue, green = (cleanup.enter_context(RecordingNginx()) for _ in range(2))
    daemon = front(blue, protocol="http")

    with Posters(daemon.port, 20) as posters:
        posters.wait_for_each()
        daemon.reload(*services(green, protocol="http"))
        drain(daemon, blue)
        blue.stop()
        posters.wait_for_each()

    assert upstream_states(daemon) == ["up"]
    assert_each_ran_once(daemon, posters, blue, green)
    assert blue.paths() and green.paths()


def test_a_crowd_is_released_to_a_server_with_a_backlog_of_five(front, cleanup):
    server = cleanup.enter_context(WebApp())
    daemon = front(server, protocol="http")
    drain(daemon, server)
    clients = [cleanup.enter_context(send(daemon, post(2) + b"hi")) for _ in range(100)]
    wait_until_held(daemon, 100)

    resume(daemon, server)

    assert [read_response(client) for client in clients] == [(200, "ok")] * 100
    assert len(server.paths()) == 100


def test_the_only_redis_is_restarted_under_clients_with_a_password_and_a_database(front, cleanup):
    import redis
    server = cleanup.enter_context(
        Redis("--requirepass", "sesame", "--appendonly", "yes", "--appendfsync", "no"))
    daemon = front(server, protocol="redis", hold_timeout=None)
    options = {"host": "127.0.0.1", "password": "sesame", "db": 3, "socket_timeout": PATIENCE}
    clients = [redis.Redis(port=daemon.port, single_connection_client=True, **options)
               for _ in range(10)]
    replies = []

    with Callers([lambda c=client: replies.append(c.incr("n")) for client in clients]) as callers:
        for _ in range(2):
            callers.wait_for_each()
            drain(daemon, server)
            server.stop()
            wait_until_held(daemon, 10)
            server.start_again()
            resume(daemon, server)
        callers.wait_for_each()

    assert sorted(replies) == list(range(1, len(replies) + 1))
    assert int(redis.Redis(port=server.port, **options).get("n")) == len(replies)
    assert counts(daemon, "channels_accepted", "channels_detached", *LOSSES) == [10, 20, 0, 0, 0, 0]
    print(f"{len(replies)} replies; the slowest took {callers.longest:.2f} s")


def test_postgresql_is_restarted_under_pgbench_and_long_lived_sessions(front, cleanup, tmp_path):
    import psycopg2
    server = cleanup.enter_context(Postgres())
    server.query("CREATE TABLE orders (n int)")
    daemon = front(server, protocol="postgresql", hold_timeout=PATIENCE)
    idle, working = (cleanup.enter_context(contextlib.closing(psycopg2.connect(
        host="127.0.0.1", port=daemon.port, user="postgres"))) for _ in range(2))
    idle.autocommit = True
    idle.cursor().execute("SELECT 1")
    working.cursor().execute(INSERT)
    server.query("CREATE TABLE pace AS SELECT 0.4 AS pause")  # So that no client finishes early.
    (tmp_path / "script").write_text(
        f"BEGIN;\n{INSERT};\nSELECT pg_sleep(pause) FROM pace;\n{INSERT};\nCOMMIT;\n")
    # A thread for each client: one that waits to connect cannot finish another's transaction.
    pgbench = spawn(cleanup, server.client("pgbench", "-n", "-C", "-c4", "-j4", "-t50", "-f",
                                           tmp_path / "script", "postgres", port=daemon.port),
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until(lambda: counts(daemon, "channels_accepted")[0] > 10, "pgbench")

    waiting = spawn(cleanup, daemon.ctl_command("drain", "--wait", "proxy", server.address))
    wait_for_channels(daemon, "transaction", *["upstream"] * 4)
    server.query("UPDATE pace SET pause = 0")
    working.cursor().execute(INSERT)
    working.commit()
    assert waiting.wait(PATIENCE) == 0
    server.stop(signal.SIGINT)
    server.start_again()
    resume(daemon, server)

    output = pgbench.communicate(timeout=PATIENCE)[0]
    assert "actually processed: 200/200" in output and pgbench.returncode == 0, output
    assert int(server.query("SELECT count(*) FROM orders")) == 2 * 200 + 2
    assert counts(daemon, *LOSSES) == [0, 0, 0, 0]
    with pytest.raises(psycopg2.OperationalError):
        idle.cursor().execute("SELECT 1")


@pytest.mark.parametrize("protocol, kind, request_, reply", [
    ("none", Redis, b"PING\r\n", b"+PONG\r\n"),
    ("redis", Redis, b"PING\r\n", b"+PONG\r\n"),
    ("http", RecordingNginx, post(0), b"HTTP/1.1 200 OK"),
], ids=["none", "redis", "http"])
def test_a_client_that_comes_before_its_upstream_is_served(front, cleanup, protocol, kind, request_,
                                                           reply):
    server = kind()
    daemon = front(server, protocol=protocol)
    client = send(daemon, request_)
    wait_until_held(daemon, 1)

    cleanup.enter_context(server)

    assert read_exactly(client, len(reply)) == reply


def test_psql_waits_until_postgresql_has_started_and_recovered(front, cleanup):
    server = cleanup.enter_context(Postgres())
    server.stop(signal.SIGINT)
    daemon = front(server, protocol="postgresql")
    psql = spawn(cleanup, server.client("psql", "-XAtc", "SELECT 42", port=daemon.port),
                 stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until_held(daemon, 1)

    server.start_again(recovering=True)
    wait_until(lambda: (server.directory / "output").read_text().count("FATAL") >= 2, "checks")
    assert stays_silent(psql.stdout, 0) and upstream_states(daemon) == ["down"]
    server.end_recovery()

    assert psql.communicate(timeout=PATIENCE)[0] == "42\n"
