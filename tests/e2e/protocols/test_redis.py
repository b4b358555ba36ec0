"""Redis: a drain waits for every reply and for the end of MULTI or WATCH, and then just closes."""

import time
from signal import SIGTERM

import pytest

from support.following import (LONG, assert_exact, assert_exact_and_quick, begin_draining,
                               not_followed, pipeline_through_a_stop, requests)
from support.messages import command
from support.real_servers import Redis, find
from support.sockets import exchange, read_line, read_to_end, stays_silent
from support.status import wait_for_channel, wait_for_channels
from support.waiting import PATIENCE, wait_until


@pytest.fixture
def redis(cleanup):
    return cleanup.enter_context(Redis())


def read_until(client, last_line):
    while read_line(client).rstrip() != last_line:
        pass


def test_redis_cli_executes_a_multi_that_goes_on_past_last_call(follow, redis, run):
    daemon = follow("redis", redis, quiet=0.5, last_call=0.2)
    cli = run(find("redis-cli"), "-h", "127.0.0.1", "-p", str(daemon.port))
    cli.stdin.write("MULTI\nINCR orders\n")
    assert [cli.stdout.readline() for _ in range(2)] == ["OK\n", "QUEUED\n"]
    begin_draining(daemon)
    time.sleep(0.8)
    wait_for_channels(daemon, "transaction")

    assert cli.communicate("INCR orders\nEXEC\n", PATIENCE)[0] == "QUEUED\n1\n2\n"

    assert redis.command("GET", "orders") == "2"
    assert_exact_and_quick(daemon)


def test_redis_py_finishes_a_watch_after_last_call(follow, redis):
    from redis import Redis as Client
    daemon = follow("redis", redis, last_call=0)
    with Client("127.0.0.1", daemon.port, db=1, client_name="test").pipeline() as transaction:
        transaction.watch("stock")
        begin_draining(daemon)
        wait_for_channels(daemon, "transaction")

        assert transaction.get("stock") is None
        transaction.multi()
        assert transaction.set("stock", 5).execute() == [True]

    assert redis.command("-n", "1", "GET", "stock") == "5"
    assert_exact(daemon)


def test_a_client_that_always_pipelines_gets_a_reply_to_all_that_was_run(follow, redis):
    daemon = follow("redis", redis, last_call=0.1)

    replies = pipeline_through_a_stop(daemon, daemon.connect(), command(b"INCR", b"n"), b"\r\n")

    assert_exact_and_quick(daemon)
    run = int(redis.command("GET", "n"))
    assert replies.split() == [b":%d" % count for count in range(1, run + 1)]


def test_a_blocked_command_is_owed_and_none_behind_last_call_is_run(follow, redis):
    daemon = follow("redis", redis, last_call=0)
    client = daemon.connect()
    client.sendall(b"BLPOP jobs 0\r\nINCR early\r\n")
    wait_for_channel(daemon, client, "2_replies")
    begin_draining(daemon)
    client.sendall(b"INCR late\r\n")
    assert stays_silent(client, 0.15)

    redis.command("RPUSH", "jobs", "job")

    assert read_to_end(client) == (command(b"jobs", b"job") + b":1\r\n", "eof")
    assert_exact(daemon)
    assert redis.command("EXISTS", "late") == "0"


@pytest.mark.parametrize("hello", [b"", b"HELLO 3\r\n"], ids=["resp2", "resp3"])
def test_a_subscriber_is_closed_after_silence_and_that_is_no_guess(follow, redis, hello):
    daemon = follow("redis", redis)
    client = daemon.connect()
    client.sendall(hello + b"SUBSCRIBE a b c\r\nPSUBSCRIBE x*\r\nUNSUBSCRIBE b c\r\nPING done\r\n")
    read_until(client, "done")
    for name in "a", "xy":
        redis.command("PUBLISH", name, "news")
        read_until(client, "news")
    assert requests(daemon) == (4 + bool(hello), 4 + bool(hello), 0)

    daemon.signal(SIGTERM)

    assert read_to_end(client) == (b"", "eof")
    assert_exact(daemon)


@pytest.mark.parametrize("start, started, ending", [
    (b"SUBSCRIBE news\r\n", ":1", b"!\r\n"), (b"MONITOR\r\n", "+OK", b'!"\r\n'),
], ids=["subscribe", "monitor"])
def test_endless_messages_end_between_two_at_last_call(follow, redis, run, start, started, ending):
    daemon = follow("redis", redis, last_call=0.2, silence=LONG)
    client = daemon.connect()
    client.sendall(start)
    read_until(client, started)
    run("sh", "-c", 'exec "$@" >/dev/null', "sh", find("redis-cli"), "-h", "127.0.0.1", "-p",
        str(redis.port), "-r", "-1", "-i", "0.002", "PUBLISH", "news", "x" * 70_000 + "!")
    assert not stays_silent(client, PATIENCE)

    daemon.signal(SIGTERM)

    messages, end = read_to_end(client)
    assert (messages[-len(ending):], end) == (ending, "eof")
    assert_exact(daemon)


@pytest.mark.parametrize("commands, answered", [
    (b"HELLO 3\r\nHSET h a 1\r\nHGETALL h\r\nZADD z 1.5 a\r\nZSCORE z a\r\nGET no\r\nINFO\r\n", 7),
    (b"HELLO 3\r\nCLIENT TRACKING on\r\nGET a\r\nSET a 1\r\n", 4),
    (b"CLIENT REPLY OFF\r\nINCR a\r\nINCR a\r\nCLIENT REPLY ON\r\n", 1),
    (b"CLIENT REPLY SKIP\r\nINCR a\r\nINCR a\r\n", 1),
    (b"\r\n*0\r\nNONSENSE\r\nset 'a b' \"c d\"\n", 2),
    (b"WATCH a\r\nMULTI\r\nDISCARD\r\nWATCH a\r\nUNWATCH\r\nMULTI\r\nRESET\r\n", 7),
    (b"SUBSCRIBE a b\r\nUNSUBSCRIBE\r\nRPUSH l message a b\r\nLRANGE l 0 -1\r\n", 4),
    (b"COMMAND DOCS\r\n", 1),
], ids=["resp3", "pushes", "reply_off", "reply_skip", "inline", "transactions", "unsubscribed",
        "nested"])
def test_replies_are_still_matched_to_their_commands_after(follow, redis, commands, answered):
    daemon = follow("redis", redis, last_call=0, silence=LONG)
    client = daemon.connect()
    client.sendall(commands + b"BLPOP jobs 0\r\n")
    wait_until(lambda: requests(daemon) == (answered + 1, answered, 0), "the replies")
    assert not_followed(daemon) == 0
    begin_draining(daemon)

    redis.command("RPUSH", "jobs", "job")

    replies, end = read_to_end(client)
    assert replies.endswith(command(b"jobs", b"job")) and end == "eof"
    assert_exact(daemon)


def test_commands_that_get_no_reply_are_not_waited_for(follow, redis):
    daemon = follow("redis", redis)
    client = exchange(daemon.connect(), b"PING\r\nCLIENT REPLY OFF\r\nINCR a\r\n", b"+PONG\r\n")

    daemon.signal(SIGTERM)

    assert read_to_end(client) == (b"", "eof")
    assert_exact(daemon)
    assert redis.command("GET", "a") == "1"
