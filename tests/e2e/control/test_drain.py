"""Draining one service or one upstream, by the rule of a stop, while the rest serves on."""

import pytest

from support.build import module
from support.config import LINES, OTHER, proxy_to
from support.deployment import WAYS
from support.sockets import exchange, is_refused, read_exactly, read_to_end
from support.status import service_status, upstream_states
from support.upstreams import named
from support.waiting import wait_until


def who_answers(daemon):
    """The names of the upstreams that four new clients reach."""
    return {read_exactly(daemon.connect("proxy"), 1) for _ in range(4)}


def test_a_service_finishes_its_work_then_refuses_until_it_is_resumed(lulld):
    daemon = lulld(LINES, OTHER)
    idle, bystander = exchange(daemon.connect()), exchange(daemon.connect("other"))
    busy = exchange(daemon.connect(), b"one\ntw", b"one\n")

    daemon.ctl_ok("drain", "echo")

    assert is_refused(daemon.port)
    assert read_to_end(idle) == (b"", "eof")
    assert service_status(daemon, "echo")["state"] == "draining"
    busy.sendall(b"o\n")
    assert read_to_end(busy) == (b"two\n", "eof")
    daemon.wait_log("^drained service=echo")
    assert service_status(daemon, "echo")["state"] == "drained"
    exchange(bystander)

    daemon.ctl_ok("resume", "echo")
    exchange(daemon.connect())
    assert service_status(daemon, "echo")["state"] == "serving"


def test_a_service_is_cut_at_the_timeout(lulld):
    daemon = lulld({"module": module("unruly")}, quiet=0, timeout=0.3)
    owed = exchange(daemon.connect(), b"owe\n")

    daemon.ctl_ok("drain", "unruly")

    assert read_to_end(owed) == (b"", "reset")
    daemon.wait_log("^drained service=unruly")
    assert service_status(daemon, "unruly")["channels_cut"] == 1


def test_a_cut_during_the_delay_of_a_stop_is_in_its_report(lulld):
    daemon = lulld({"module": module("unruly")}, quiet=0, timeout=1, delay=1.5)
    owed = exchange(daemon.connect(), b"owe\n")
    daemon.ctl_ok("drain", "unruly")

    assert daemon.stop() == 75 and daemon.report["channels_cut"] == 1
    assert read_to_end(owed) == (b"", "reset")


def test_clients_after_an_early_resume_outlive_the_drain(lulld):
    daemon = lulld(LINES, quiet=0, timeout=0.4)
    stalled = exchange(daemon.connect(), b"one\ntw", b"one\n")

    for command in "drain", "drain", "resume", "resume":
        daemon.ctl_ok(command, "echo")
    newcomer = exchange(daemon.connect())

    assert read_to_end(stalled) == (b"", "reset")
    exchange(newcomer)
    assert service_status(daemon, "echo")["state"] == "serving"


def test_an_upstream_answers_what_it_owes_and_gets_no_more_until_it_is_resumed(lulld, upstream):
    first, second = upstream(), upstream(named(b"b"))
    daemon = lulld(proxy_to(first, silence=0.05))
    waiting, server = daemon.connect(), first.accept()
    waiting.sendall(b"request")
    assert read_exactly(server, 7) == b"request"
    daemon.configure(proxy_to(first, second, silence=0.05))
    daemon.reload()

    daemon.ctl_ok("drain", "proxy", first.address)

    bystander = exchange(daemon.connect(), b"1", b"b1")
    assert who_answers(daemon) == {b"b"}
    assert upstream_states(daemon) == ["draining", "up"]
    server.sendall(b"reply")
    assert read_to_end(server) == (b"", "eof")
    server.close()
    assert read_to_end(waiting) == (b"reply", "eof")
    wait_until(lambda: upstream_states(daemon) == ["drained", "up"])
    exchange(bystander)

    daemon.ctl_ok("resume", "proxy", first.address)
    clients = [daemon.connect() for _ in range(4)]
    wait_until(lambda: first.accepted > 1, f"one of {len(clients)} clients")


@pytest.mark.parametrize("way", ["reload", *WAYS])
def test_what_was_drained_stays_drained(deploy, upstream, way):
    first, second = upstream(named(b"a")), upstream(named(b"b"))
    deployment = deploy(way, LINES, proxy_to(first, second))
    daemon = deployment.daemon
    daemon.ctl_ok("drain", "echo")
    daemon.ctl_ok("drain", "proxy", first.address)

    if way == "reload":
        daemon.reload()
    else:
        deployment.hand_over()

    wait_until(lambda: is_refused(daemon.ports["echo"]), "a refusal")
    assert who_answers(daemon) == {b"b"}
    daemon.ctl_ok("resume", "echo")
    daemon.ctl_ok("resume", "proxy", first.address)
    exchange(daemon.connect("echo"))
    assert who_answers(daemon) == {b"a", b"b"}


def test_an_unknown_service_or_upstream_is_named(lulld, upstream):
    daemon = lulld(LINES, proxy_to(upstream()))

    for command in "drain", "resume":
        for words in ["absent"], ["proxy", "127.0.0.1:1"], ["echo", "127.0.0.1:1"]:
            result = daemon.ctl(command, *words)
            assert result.returncode == 1 and words[-1] in result.stderr
    exchange(daemon.connect())


def test_a_late_wait_still_counts_what_a_renamed_service_lost_on_that_upstream(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, name="old"), quiet=0, timeout=1)
    client = daemon.connect()
    client.sendall(b"request")
    assert read_exactly(server.accept(), 7) == b"request"
    daemon.configure(proxy_to(server))
    daemon.reload()
    daemon.ctl_ok("drain", "proxy", server.address)
    assert read_to_end(client) == (b"", "reset")

    assert daemon.ctl("drain", "--wait", "proxy", server.address).returncode == 75


def test_a_wait_after_an_upgrade_does_not_count_cuts_from_before_the_drain(lulld):
    daemon = lulld(LINES, quiet=0, timeout=0.2)
    stalled = exchange(daemon.connect(), b"one\ntw", b"one\n")
    assert daemon.ctl("drain", "--wait", "echo").returncode == 75
    assert read_to_end(stalled) == (b"", "reset")
    daemon.ctl_ok("resume", "echo")
    daemon.ctl_ok("drain", "--wait", "echo")

    assert daemon.upgrade() == 0
    daemon.ctl_ok("drain", "--wait", "echo")


def test_a_wait_names_another_service_that_still_uses_the_upstream(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server), proxy_to(server, name="other"))
    result = daemon.ctl("drain", "--wait", "proxy", server.address)
    assert result.returncode == 0 and f"other still uses {server.address}" in result.stderr
    result = daemon.ctl("drain", "--wait", "other", server.address)
    assert result.returncode == 0 and "still uses" not in result.stderr


def test_an_upstream_that_has_left_the_config_can_be_drained(lulld, upstream):
    old, new = upstream(named(b"a")), upstream(named(b"b"))
    daemon = lulld(proxy_to(old), quiet=0, timeout=0.3)
    client = daemon.connect()
    assert read_exactly(client, 1) == b"a"
    daemon.configure(proxy_to(new))
    daemon.reload()
    assert upstream_states(daemon) == ["up", "removed"]

    daemon.ctl_ok("drain", "--wait", "proxy", old.address)

    assert read_to_end(client) == (b"", "eof")
    assert upstream_states(daemon) == ["up"]
