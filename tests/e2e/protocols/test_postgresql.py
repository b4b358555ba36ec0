"""PostgreSQL: a drain waits for the end of a transaction, and then says 57P01 as a server would."""

import contextlib
import struct
import time
from signal import SIGTERM

import pytest

from support.following import (LONG, assert_exact, assert_exact_and_quick, begin_draining,
                               not_followed, pipeline_through_a_stop)
from support.messages import (ADMIN_SHUTDOWN, COPY_DONE, FLUSH, STARTUP, SYNC, pg_done, pg_extended,
                              pg_message, pg_query)
from support.real_servers import Postgres
from support.sockets import connect, exchange, read_exactly, read_to_end, stays_silent
from support.status import wait_for_channel, wait_for_channels
from support.traffic import Background
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.plain

INSERT = "INSERT INTO orders VALUES (1)"
PAUSE = 0.8  # Longer than the quiet period.


@pytest.fixture(scope="session")
def cluster():
    with Postgres(tls=True) as server:
        yield server


@pytest.fixture
def postgres(cluster):
    """It has an empty table, `orders`. It offers TLS, so its clients must turn that down."""
    cluster.query("DROP TABLE IF EXISTS orders; CREATE TABLE orders (id int)")
    return cluster


@pytest.fixture(autouse=True)
def in_the_clear(monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "disable")


@pytest.fixture
def session(cleanup):
    """Connects with psycopg2."""
    import psycopg2
    return lambda port, **options: cleanup.enter_context(contextlib.closing(
        psycopg2.connect(host="127.0.0.1", port=port, user="postgres", **options)))


def orders(postgres):
    return int(postgres.query("SELECT count(*) FROM orders"))


def read_until(client, last_kind):
    """The types of the messages, up to one of that type."""
    kinds = ""
    while not kinds.endswith(last_kind):
        kind, length = struct.unpack(">cI", read_exactly(client, 5))
        read_exactly(client, length - 4)
        kinds += kind.decode()
    return kinds


def log_in(server):
    client = connect(server.port)
    client.sendall(STARTUP)
    read_until(client, "Z")
    return client


def assert_is_held(daemon, client, word):
    assert stays_silent(client, 0.15)
    wait_for_channel(daemon, client, word)


def test_psql_commits_a_transaction_that_goes_on_past_last_call(follow, postgres, run):
    daemon = follow("postgresql", postgres, quiet=0.5, last_call=0.2)
    psql = run(*postgres.client("psql", "-XAt", port=daemon.port))
    psql.stdin.write(f"BEGIN;\n{INSERT};\n")
    assert [psql.stdout.readline() for _ in range(2)] == ["BEGIN\n", "INSERT 0 1\n"]
    begin_draining(daemon)
    time.sleep(PAUSE)

    output = psql.communicate(f"{INSERT};\nCOMMIT;\n", PATIENCE)[0]

    assert "COMMIT" in output.splitlines() and psql.returncode == 0
    assert orders(postgres) == 2
    assert_exact_and_quick(daemon)


@pytest.mark.parametrize("mode", ["simple", "extended", "prepared"])
def test_pgbench_commits_transactions_that_go_on_past_last_call(follow, postgres, session, run,
                                                                tmp_path, mode):
    daemon = follow("postgresql", postgres, quiet=0.5, last_call=0)
    holder = session(postgres.port)
    holder.cursor().execute("LOCK orders")
    (tmp_path / "script").write_text(f"BEGIN;\n{INSERT};\n\\sleep {PAUSE * 1000:.0f} ms\nCOMMIT;\n")
    pgbench = run(*postgres.client("pgbench", "-n", "-c1", "-t1", "-M", mode, "-f",
                                   tmp_path / "script", "postgres", port=daemon.port))
    wait_for_channels(daemon, "transaction")
    begin_draining(daemon)

    holder.commit()

    output = pgbench.communicate(timeout=PATIENCE)[0]
    assert "actually processed: 1/1" in output and pgbench.returncode == 0, output
    assert orders(postgres) == 1
    assert_exact_and_quick(daemon)


def test_an_idle_session_is_told_57p01(follow, postgres, run):
    daemon = follow("postgresql", postgres, quiet=0.5)
    psql = run(*postgres.client("psql", "-XAt", "-vVERBOSITY=verbose", port=daemon.port))
    psql.stdin.write("SELECT 1;\n")
    assert psql.stdout.readline() == "1\n"
    unused, used = log_in(daemon), log_in(daemon)
    exchange(used, pg_query(INSERT), pg_done("INSERT 0 1"))

    daemon.signal(SIGTERM)

    assert_exact_and_quick(daemon)
    assert read_to_end(unused) == read_to_end(used) == (ADMIN_SHUTDOWN, "eof")
    assert "FATAL:  57P01: terminating" in psql.communicate("SELECT 2;\n", PATIENCE)[0]


def test_the_goodbye_is_what_the_server_itself_would_say(postgres):
    client = log_in(postgres)
    postgres.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                   "WHERE client_port = %d" % client.getsockname()[1])

    assert read_to_end(client)[0][5:].startswith(ADMIN_SHUTDOWN[5:-1])


@pytest.mark.parametrize("request_", [pg_query(INSERT), pg_extended(INSERT) + SYNC],
                         ids=["simple", "extended"])
def test_a_client_that_always_pipelines_gets_a_reply_to_all_that_was_run(follow, postgres,
                                                                         request_):
    daemon = follow("postgresql", postgres, last_call=0.1)

    replies = pipeline_through_a_stop(daemon, log_in(daemon), request_, b"INSERT 0 1")

    assert_exact_and_quick(daemon)
    assert replies.count(pg_done("INSERT 0 1")) == orders(postgres)
    assert replies.endswith(pg_done("INSERT 0 1") + ADMIN_SHUTDOWN)


def test_a_pipeline_after_last_call_runs_to_the_end_of_its_transaction(follow, postgres):
    daemon = follow("postgresql", postgres, last_call=0)
    client = exchange(log_in(daemon), pg_query("BEGIN"), pg_done("BEGIN", b"T"))
    begin_draining(daemon)

    client.sendall(b"".join(map(pg_query, [INSERT, INSERT, "COMMIT", INSERT, "BEGIN"])))

    assert read_to_end(client) == (
        pg_done("INSERT 0 1", b"T") * 2 + pg_done("COMMIT") + ADMIN_SHUTDOWN, "eof")
    assert orders(postgres) == 2
    assert_exact(daemon)


COPY = "COPY orders FROM STDIN"


@pytest.mark.parametrize("start, end", [
    (pg_query(COPY), COPY_DONE), (pg_extended(COPY) + SYNC, COPY_DONE + SYNC),
], ids=["simple", "extended"])
def test_copy_goes_on_after_last_call(follow, postgres, start, end):
    daemon = follow("postgresql", postgres, last_call=0)
    client = log_in(daemon)
    client.sendall(start)
    read_until(client, "G")
    client.sendall(pg_message(b"d", b"1\n"))
    begin_draining(daemon)
    assert_is_held(daemon, client, "copy")

    client.sendall(pg_message(b"d", b"2\n" * 100_000) + end)

    assert read_to_end(client) == (pg_done("COPY 100001") + ADMIN_SHUTDOWN, "eof")
    assert orders(postgres) == 100_001
    assert_exact(daemon)


BAD_ROW, BAD_SQL = pg_message(b"d", b"x\n"), pg_extended("SELEKT")


@pytest.mark.parametrize("steps", [
    [(BAD_SQL + pg_extended(INSERT) + SYNC, "EZ")],
    [(BAD_SQL + pg_query(INSERT) + SYNC, "EZ")],
    [(BAD_SQL + FLUSH, "E"), (pg_query(INSERT) + SYNC, "Z")],
    [(pg_extended("SELECT 1") + pg_query("SELEKT"), "12DCEZ")],
    [(pg_query(COPY), "G"), (BAD_ROW, "EZ"), (BAD_ROW + COPY_DONE, "")],
    [(pg_extended(COPY) + SYNC, "12G"), (BAD_ROW, "E"), (COPY_DONE + SYNC, "Z")],
    [(pg_extended(COPY) + SYNC, "12G"), (pg_message(b"f", b"no\0") + SYNC, "EZ")],
    [(pg_extended(COPY) + SYNC + COPY_DONE + SYNC, "12GCZ")],
    [(pg_query("COPY (SELECT 1) TO STDOUT"), "HdcCZ")],
    [(pg_query("LISTEN a; NOTIFY a"), "CCAZ"), (pg_query(""), "IZ")],
], ids=["error", "query_skipped", "query_after_error", "query_for_sync", "bad_copy",
        "bad_extended_copy", "copy_failed", "copy_ahead", "copy_out", "notify"])
def test_replies_are_still_matched_to_their_requests_after(follow, postgres, steps):
    daemon = follow("postgresql", postgres, last_call=0, silence=LONG)
    client = log_in(daemon)
    for messages, kinds in steps:
        client.sendall(messages)
        assert read_until(client, kinds[-1:]) == kinds
    wait_for_channel(daemon, client, "silence")
    client.sendall(pg_extended(INSERT) + FLUSH)
    assert read_until(client, "C") == "12C"
    begin_draining(daemon)
    wait_for_channel(daemon, client, "sync")

    client.sendall(SYNC)

    assert read_to_end(client) == (pg_message(b"Z", b"I") + ADMIN_SHUTDOWN, "eof")
    assert orders(postgres) == 1
    assert_exact(daemon)


def test_a_failed_transaction_is_open_until_its_rollback(follow, postgres):
    daemon = follow("postgresql", postgres, last_call=0)
    client = log_in(daemon)
    client.sendall(pg_query("BEGIN; SELECT 1/0"))
    assert read_until(client, "Z") == "CEZ"
    begin_draining(daemon)
    assert_is_held(daemon, client, "transaction")

    client.sendall(pg_query("ROLLBACK"))

    assert read_to_end(client) == (pg_done("ROLLBACK") + ADMIN_SHUTDOWN, "eof")
    assert_exact(daemon)


def test_a_cancel_request_passes_and_is_not_taken_for_another_protocol(follow, postgres, session):
    from psycopg2.errors import QueryCanceled
    daemon = follow("postgresql", postgres)
    library = session(daemon.port)

    def cancel():
        wait_until(lambda: postgres.query(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1")
        library.cancel()
    with Background(cancel), pytest.raises(QueryCanceled):
        library.cursor().execute(f"SELECT pg_sleep({LONG})")

    assert not_followed(daemon) == 0


def test_sslmode_prefer_is_followed_if_the_server_has_no_tls(follow, cleanup, session):
    daemon = follow("postgresql", cleanup.enter_context(Postgres()), last_call=0)
    library = session(daemon.port, sslmode="prefer")
    library.cursor().execute("SELECT 1")
    assert not library.info.ssl_in_use
    begin_draining(daemon)
    wait_for_channels(daemon, "transaction")

    library.commit()

    assert_exact(daemon)


def test_sslmode_prefer_leaves_only_a_guess_if_the_server_has_tls(follow, postgres, session):
    daemon = follow("postgresql", postgres, last_call=0.1)
    library = session(daemon.port, sslmode="prefer")
    library.cursor().execute(INSERT)
    library.commit()
    assert library.info.ssl_in_use and not_followed(daemon) == 1

    assert daemon.stop() == 0 and daemon.report["closed_on_guess"] == 1
    assert daemon.grep("^warning: proxy: cannot follow .* encrypted")
