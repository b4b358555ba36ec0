"""Clients of a real Redis keep their connection, and their session, through its restart."""

import subprocess

import pytest

from support.commands import spawn
from support.messages import command
from support.real_servers import Redis
from support.restarting import Callers, counts, drain, resume, send, services, wait_until_held
from support.sockets import ask, exchange, read_exactly, read_line, read_to_end, stays_silent
from support.status import http_get, upstream_states
from support.waiting import PATIENCE, wait_until

PASSWORD = "open-sesame"
PROTECTED = "--requirepass", PASSWORD
DURABLE = "--appendonly", "yes", "--appendfsync", "no"
SLOW_TO_LOAD = "--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"
FILL = "EVAL \"for n = 1, 1000 do redis.call('set', n, string.rep(n, 30)) end return 1\" 0"


@pytest.fixture
def redis(cleanup):
    return lambda *options: cleanup.enter_context(Redis(*options))


def session(daemon, *lines):
    """A client whose commands have each had a reply of one line, and no error."""
    client = daemon.connect()
    for line in lines:
        assert ask(client, line)[0] in "+:"
    return client


def restart(daemon, server, *options):
    drain(daemon, server)
    server.stop()
    server.options = options or server.options
    server.start_again()
    resume(daemon, server)


def about(client):
    """What Redis knows of the connection."""
    text = read_exactly(client, int(ask(client, "CLIENT INFO")[1:]) + 2).decode()
    return dict(pair.split("=", 1) for pair in text.split())


@pytest.mark.parametrize("way", [None, "upgrade", "restart"])
def test_the_session_is_set_up_again(deploy, redis, way):
    server = redis(*PROTECTED)
    deployment = deploy(way, *services(server, protocol="redis"))
    daemon = deployment.daemon
    client = session(daemon, f"AUTH {PASSWORD}", "SELECT 1", "CLIENT SETNAME shop", "SELECT 3")
    assert ask(client, "SELECT 99").startswith("-ERR")
    assert ask(client, "AUTH wrong").startswith("-WRONGPASS")

    for _ in range(2):
        restart(daemon, server)
        if way:
            deployment.hand_over()
        assert about(client).items() >= {"db": "3", "name": "shop", "resp": "2"}.items()
    assert counts(daemon, "channels_detached", "replays_failed") == [2, 0]


def test_so_is_resp3_with_a_user(front, redis):
    server = redis(*PROTECTED, "--user", "ann", "on", ">pw", "~*", "+@all")
    daemon = front(server, protocol="redis")
    client = send(daemon, command(b"HELLO", b"3", b"AUTH", b"ann", b"pw", b"SETNAME", b"shop")
                  + command(b"PING"))
    while read_line(client) != "+PONG\r":
        pass

    restart(daemon, server)

    assert about(client).items() >= {"resp": "3", "user": "ann", "name": "shop"}.items()


def test_a_client_that_had_not_logged_in_gains_nothing(front, redis):
    server = redis(*PROTECTED)
    daemon = front(server, protocol="redis")
    member = session(daemon, f"AUTH {PASSWORD}")
    stranger = session(daemon, f"AUTH {PASSWORD}", "RESET")

    restart(daemon, server)

    assert ask(member, "PING") == "+PONG\r"
    assert ask(stranger, "PING").startswith("-NOAUTH")


def test_a_changed_password_resets_the_client_and_is_never_shown(front, redis):
    server = redis(*PROTECTED)
    daemon = front(server, protocol="redis", log_connections=True)
    client = session(daemon, f"AUTH {PASSWORD}")
    restart(daemon, server, "--requirepass", "another")
    shown = [daemon.ctl_ok(*form, view)
             for view in ("status", "channels") for form in ([], ["--json"])]

    client.sendall(b"INCR n\r\n")

    assert read_to_end(client) == (b"", "reset")
    assert counts(daemon, "replays_failed") == [1]
    assert ask(session(daemon, "AUTH another"), "EXISTS n") == ":0\r"
    shown.append(http_get(daemon.ports["status"], "/metrics")[1])
    assert daemon.stop() == 0
    assert daemon.grep("^warning: .* refused the commands")
    assert PASSWORD not in "".join(shown) + daemon.log


def test_a_detached_client_is_reset_if_a_reload_adds_another_redis(front, redis):
    server, other = redis(), redis()
    daemon = front(server, protocol="redis")
    client = session(daemon, "SELECT 3")
    drain(daemon, server)
    daemon.configure(*services(server, other, protocol="redis"))
    daemon.ctl_ok("reload")

    client.sendall(b"INCR n\r\n")

    assert read_to_end(client) == (b"", "reset")
    assert counts(daemon, "replays_failed") == [1]
    daemon.wait_log("is no longer the only upstream")


@pytest.mark.parametrize("options, login", [((), "PING"), (PROTECTED, f"AUTH {PASSWORD}")],
                         ids=["open", "with a password"])
def test_a_detached_client_waits_while_redis_loads(front, redis, options, login):
    server = redis(*options)
    daemon = front(server, protocol="redis")
    client = session(daemon, login, "SELECT 3", FILL, "SAVE")

    restart(daemon, server, *options, *SLOW_TO_LOAD)

    assert ask(client, "DBSIZE") == ":1000\r"
    assert counts(daemon, "replays_failed") == [0]
    errors = read_exactly(client, int(ask(client, "INFO errorstats")[1:])).decode()
    assert "errorstat_LOADING" in errors


def test_a_new_client_waits_too(front, redis):
    server = redis()
    daemon = front(server, protocol="redis")
    session(daemon, FILL, "SAVE").close()

    restart(daemon, server, *SLOW_TO_LOAD)
    client = send(daemon, b"DBSIZE\r\n")

    daemon.wait_log("^warning: upstream down .*: Redis is loading its data")
    assert read_line(client) == ":1000\r"
    assert upstream_states(daemon) == ["up"]


def test_a_transaction_is_finished_first(front, redis):
    server = redis(*DURABLE)
    daemon = front(server, protocol="redis")
    client = session(daemon, "WATCH n", "MULTI", "INCR n")
    daemon.ctl_ok("drain", "proxy", server.address)
    assert stays_silent(client, 0.15) and upstream_states(daemon) == ["draining"]

    exchange(client, b"INCR n\r\nEXEC\r\nINCR n\r\n", b"+QUEUED\r\n*2\r\n:1\r\n:2\r\n")

    wait_until_held(daemon, 1)
    restart(daemon, server)
    assert read_line(client) == ":3\r"


def test_clients_that_pipeline_have_nothing_run_twice(front, redis):
    server = redis(*DURABLE)
    daemon = front(server, protocol="redis")
    clients = [send(daemon, b"INCR n\r\n" * 20) for _ in range(4)]
    replies = []

    def call(client):
        client.sendall(b"INCR n\r\n" * 20)
        collect(client)

    def collect(client):
        replies.extend([int(read_line(client)[1:]) for _ in range(20)])

    with Callers([lambda client=client: call(client) for client in clients]) as callers:
        for _ in range(3):
            callers.wait_for_each()
            restart(daemon, server)
        callers.wait_for_each()
    for client in clients:
        collect(client)

    assert sorted(replies) == list(range(1, int(server.command("GET", "n")) + 1))


@pytest.mark.plain
def test_a_client_that_writes_a_huge_pipeline_before_it_reads_is_not_stuck(front, redis, cleanup):
    server = redis()
    daemon = front(server, protocol="redis")
    value = bytes(10_000)
    half = (command(b"ECHO", value) + command(b"INCR", b"n")) * 2000
    client = send(daemon, half)
    operator = spawn(cleanup, ["sh", "-c", '"$@" drain --wait proxy $0 && "$@" resume proxy $0',
                               server.address, *daemon.ctl_command()], stdout=subprocess.DEVNULL)
    wait_until(lambda: upstream_states(daemon) == ["draining"], "the drain")

    client.sendall(half)

    expected = b"".join(b"$10000\r\n%s\r\n:%d\r\n" % (value, n) for n in range(1, 4001))
    intact = read_exactly(client, len(expected)) == expected
    assert intact and operator.wait(PATIENCE) == 0
    assert ask(client, "INCR n") == ":4001\r"


@pytest.mark.parametrize("sent, replies", [
    (b"SUBSCRIBE news\r\n", b"*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n"),
    (b"MONITOR\r\n", b"+OK\r\n"),
    (b"MULTI\r\nSELECT 3\r\nEXEC\r\n", b"+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n"),
    (b"CLIENT TRACKING on\r\nPING\r\n", b"+OK\r\n+PONG\r\n"),
    (b"CLIENT SETNAME %s\r\nPING\r\n" % (b"n" * 600), b"+OK\r\n+PONG\r\n"),
], ids=["subscriber", "monitor", "SELECT in MULTI", "tracking", "too long to keep"])
def test_a_session_that_cannot_be_set_up_again_is_drained(front, redis, sent, replies):
    server = redis()
    daemon = front(server, protocol="redis")
    client = exchange(daemon.connect(), sent, replies)

    drain(daemon, server)

    assert read_to_end(client) == (b"", "eof")
    assert counts(daemon, "channels_detached") == [0]


@pytest.mark.parametrize("role", ["upstreams", "backups"])
def test_a_client_is_not_moved_to_another_redis(front, redis, role):
    first, second = redis(), redis()
    others = {"upstreams": [first.address, second.address], "backups": [second.address]}
    daemon = front(first, protocol="redis", **{role: others[role]})
    client = session(daemon, "INCR n")

    drain(daemon, first)

    assert read_to_end(client) == (b"", "eof")
    assert counts(daemon, "channels_detached") == [0]
