"""docs/examples/miniredis.c, with Redis's own programs and with clients that record everything."""

import random
import subprocess

import pytest

from support.build import SANITIZE, module
from support.certificates import make_certificate
from support.daemon import begin_stop
from support.publishing import Listener, Sender
from support.sockets import exchange, read_exactly, read_to_end
from support.status import metric, service_status
from support.waiting import wait_until

MINIREDIS = {"module": module("miniredis")}
UPGRADES = 5 if SANITIZE else 20


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def subscriber(daemon):
    return Listener(exchange(daemon.connect(), command(b"SUBSCRIBE", b"news"),
                             b"*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n"))


def publishers(daemon, count=3):
    return [Sender(daemon.connect(), depth=20,
                   request=lambda n, who=who: command(b"PUBLISH", b"news", b"%d:%d" % (who, n)))
            for who in range(count)]


def assert_all_heard(listeners, senders):
    """Each has every acknowledged message once, in its publisher's order, and all in one order."""
    assert {listener.result() for listener in listeners} == {"eof"}
    messages = [line.strip().split(b":") for line in listeners[0].heard[6::7]]
    for who, sender in enumerate(senders):
        assert set(sender.answers) == {b":%d\r\n" % len(listeners)}
        assert [int(n) for by, n in messages if int(by) == who] == list(range(len(sender.answers)))
    assert all(listener.heard == listeners[0].heard for listener in listeners)


@pytest.mark.parametrize("secure", [False, True], ids=["clear", "tls"])
def test_redis_benchmark_and_redis_cli_across_upgrades(deploy, cleanup, tmp_path, secure):
    keys = {"tls": make_certificate(tmp_path).setting} if secure else {}
    deployment = deploy("upgrade", {**MINIREDIS, **keys}, workers=4)
    where = ["-p", str(deployment.daemon.port), *["--tls", "--insecure"] * secure]

    def cli(*words):
        return subprocess.check_output(["redis-cli", *where, *words], text=True, timeout=20).strip()

    def start(*words):
        process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process

    listener = start("redis-cli", *where, "subscribe", "news")
    assert [listener.stdout.readline() for _ in range(3)] == ["subscribe\n", "news\n", "1\n"]
    assert (cli("set", "a b", "c d"), cli("ping")) == ("OK", "PONG")
    assert cli("incr", "a b").startswith("ERR value is not an integer")

    load = start("redis-benchmark", *where, "-q", "-c", "8", "-n", "10000",
                 "-t", "ping,set,get,incr")
    while True:
        deployment.hand_over()
        if load.poll() is not None:
            break

    assert load.returncode == 0
    assert (cli("get", "counter:__rand_int__"), cli("get", "a b")) == ("10000", "c d")
    assert cli("publish", "news", "hello") == "1"
    assert [listener.stdout.readline() for _ in range(3)] == ["message\n", "news\n", "hello\n"]


@pytest.mark.parametrize("way, times", [("upgrade", UPGRADES), ("restart", 3)])
def test_hand_overs_under_load_lose_no_count_and_no_message(deploy, way, times):
    deployment = deploy(way, MINIREDIS, {"handler": "status"}, workers=4)
    daemon = deployment.daemon
    listeners, senders = [subscriber(daemon) for _ in range(4)], publishers(daemon)
    counters = [Sender(daemon.connect(), lambda _: b"INCR n\r\n", depth) for depth in (1, 1, 16)]

    for number in range(times):
        daemon.configure(workers=2 + number % 3)
        deployment.hand_over()

    assert {each.finish() for each in senders + counters} == {"done"}
    counts = sorted(int(answer[1:]) for each in counters for answer in each.answers)
    assert counts == list(range(1, len(counts) + 1))
    assert service_status(daemon, "miniredis")["channels_accepted"] == 10
    published = sum(len(each.answers) for each in senders)
    wait_until(lambda: metric(daemon, "module_deliveries_total", service="miniredis")
               == 4 * published, "every delivery to be counted")
    exchange(daemon.connect(), b"INCR n\r\n", b":%d\r\n" % (len(counts) + 1))
    assert daemon.stop() == 0
    assert_all_heard(listeners, senders)


def test_a_stop_delivers_every_acknowledged_message(lulld):
    daemon = lulld({**MINIREDIS, "last_call": 0.5}, workers=4, quiet=0.05, timeout=10)
    listeners = [subscriber(daemon) for _ in range(4)]
    slow = exchange(daemon.connect(), b"PING\r\nPUBLISH news", b"+PONG\r\n")
    senders = publishers(daemon)
    wait_until(lambda: all(each.answers for each in senders), "the first messages")

    begin_stop(daemon)
    assert {each.result() for each in senders} == {"eof"}
    wait_until(lambda: [c["waiting_for"] for c in daemon.ctl_json("channels")["channels"]].count(
        "others") == 4, "the subscribers to wait for the last publisher")
    exchange(slow, b" 9:0\r\n", b":4\r\n")

    assert daemon.wait() == 0
    assert_all_heard(listeners, senders)
    assert listeners[0].heard[-1] == b"9:0\r\n"


def test_a_client_may_send_half_a_million_requests_before_it_reads(lulld):
    count = 50000 if SANITIZE else 500000
    client = lulld(MINIREDIS).connect()
    exchange(client, b"SET key " + b"v" * 50 + b"\r\n", b"+OK\r\n")
    client.sendall(command(b"GET", b"key") * count)
    assert read_exactly(client, 57 * count) == (b"$50\r\n" + b"v" * 50 + b"\r\n") * count


def test_a_command_may_be_split_anywhere_even_by_an_upgrade(deploy):
    deployment = deploy("upgrade", MINIREDIS)
    value = random.randbytes(12)
    request = command(b"SET", b"key", value) + b"get key\n"
    clients = [exchange(deployment.daemon.connect(), b"PING\n" + request[:split], b"+PONG\r\n")
               for split in range(len(request))]
    deployment.hand_over()
    for split, client in enumerate(clients):
        exchange(client, request[split:], b"+OK\r\n$12\r\n" + value + b"\r\n")


@pytest.mark.parametrize("bad, cause", [
    (b"*1\r\n+PING\r\n", "malformed"), (b"*-1\r\n", "malformed"),
    (b"*1\r\n$2000\r\n", "max_message"), (b"x" * 1000, "max_message"),
    (b"*999\r\n" + b"$1\r\na\r\n" * 200, "max_message")], ids=range(5))
def test_a_bad_command_resets_the_client_after_its_earlier_replies(lulld, bad, cause):
    daemon = lulld({**MINIREDIS, "max_message": 1000})
    client = daemon.connect()
    client.sendall(b"PING\r\n" + bad)
    assert read_to_end(client) == (b"+PONG\r\n", "reset")
    daemon.wait_log(cause)
