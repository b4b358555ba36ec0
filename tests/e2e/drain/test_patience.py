"""With no `silence` set, a drain closes no proxied channel on a guess before last call."""

import time

import pytest

from support.config import STATUS, proxy_to
from support.daemon import begin_stop, fields
from support.sockets import exchange, read_exactly, read_to_end, say_and_leave, stays_silent
from support.status import metric, open_channels, service_status, wait_for_channels
from support.upstreams import echo
from support.waiting import wait_until


def stop(daemon, _):
    begin_stop(daemon)


def drain_service(daemon, _):
    assert daemon.ctl("drain", "proxy").returncode == 0


def drain_upstream(daemon, server):
    assert daemon.ctl("drain", "proxy", server.address).returncode == 0


def rename_by_reload(daemon, server):
    daemon.configure(proxy_to(server, name="renamed"), STATUS)
    assert daemon.ctl("reload").returncode == 0


def rename_by_upgrade(daemon, server):
    daemon.configure(proxy_to(server, name="renamed"), STATUS)
    assert daemon.ctl("upgrade").returncode == 0


DRAINS = [drain_service, drain_upstream, rename_by_reload, rename_by_upgrade]


@pytest.mark.parametrize("drain", [stop, *DRAINS])
def test_work_that_pauses_is_finished(lulld, upstream, drain):
    server = upstream()
    daemon = lulld(proxy_to(server), STATUS, quiet=0, timeout=60)
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"BEGIN")
    backend.sendall(read_exactly(backend, 5))
    assert read_exactly(client, 5) == b"BEGIN"

    drain(daemon, server)
    wait_until(lambda: [c["waiting_for"] for c in open_channels(daemon)]
               == ["last_call"], "the drain")
    assert stays_silent(backend, 0.8)  # Longer than the silence after which a guess would close it.

    client.sendall(b"COMMIT")
    backend.sendall(read_exactly(backend, 6))
    backend.close()
    assert say_and_leave(client, b"") == (b"COMMIT", "eof")
    assert not daemon.grep("guess:")


def test_an_idle_pool_goes_at_four_fifths_of_the_timeout_and_is_counted(lulld, upstream):
    daemon = lulld(proxy_to(upstream(echo)), quiet=0, timeout=2.5)
    clients = [exchange(daemon.connect()) for _ in range(30)] + [daemon.connect()]

    assert daemon.stop() == 0
    assert [read_to_end(client) for client in clients] == [(b"", "eof")] * 31
    assert 2000 <= daemon.report["elapsed_ms"] < 2500
    assert (daemon.report["closed_on_guess"], daemon.report["channels_closed"]) == (31, 31)
    [warning] = daemon.grep("^warning: ")
    assert warning.startswith("warning: proxy: ") and "silence" in warning
    assert "last_call" in warning


@pytest.mark.parametrize("drain", DRAINS)
def test_guesses_are_in_the_metrics_even_once_the_service_is_gone(lulld, upstream, drain):
    server = upstream(echo)
    daemon = lulld(proxy_to(server, last_call=0.2), STATUS, quiet=0, timeout=3)
    client = exchange(daemon.connect())

    drain(daemon, server)

    assert read_to_end(client) == (b"", "eof")
    client.close()
    wait_until(lambda: metric(daemon, "channels_closed_on_guess_total", service="proxy") == 1)
    wait_for_channels(daemon)
    assert metric(daemon, "channels_closed_on_guess_total", service="proxy") == 1


@pytest.mark.parametrize("keys", [{"silence": 0.1}, {"expects_reply": False}], ids=str)
def test_an_operator_can_take_the_guess_on(lulld, upstream, keys):
    daemon = lulld(proxy_to(upstream(echo), **keys), quiet=0, timeout=60)
    client = exchange(daemon.connect())

    assert daemon.stop() == 0
    assert read_to_end(client) == (b"", "eof")
    assert (daemon.report["closed_on_silence"], daemon.report["closed_on_guess"]) == (1, 0)
    assert not daemon.grep("^warning")


def test_a_silence_that_does_not_fit_a_shorter_stop_becomes_a_guess(lulld, upstream):
    daemon = lulld(proxy_to(upstream(echo), silence=30), quiet=0, timeout=60)
    client = exchange(daemon.connect())

    report = daemon.ctl_json("stop", "--timeout", "2")

    assert report["elapsed_ms"] >= 1600 and report["closed_on_guess"] == 1
    assert read_to_end(client) == (b"", "eof")


def test_an_idle_timeout_that_strikes_during_the_wait_is_a_guess_too(lulld, upstream):
    daemon = lulld(proxy_to(upstream(echo), idle_timeout=1), quiet=0, timeout=60)
    client = exchange(daemon.connect())
    assert daemon.stop() == 0 and daemon.report["closed_on_guess"] == 1
    assert read_to_end(client) == (b"", "eof")
    assert daemon.grep("^warning: proxy: closing connections on a guess")


def test_input_refused_after_last_call_is_a_guess_even_if_the_peers_then_close(lulld, upstream):
    server = upstream()
    daemon = lulld(proxy_to(server, last_call=0), quiet=5, timeout=60)
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"BEGIN")
    backend.sendall(read_exactly(backend, 5))
    assert read_exactly(client, 5) == b"BEGIN"
    assert daemon.ctl("drain", "proxy").returncode == 0
    wait_for_channels(daemon, "silence")

    client.sendall(b"COMMIT")
    daemon.wait_log("on a guess")
    backend.close()
    assert say_and_leave(client, b"") == (b"", "eof")

    wait_for_channels(daemon)
    assert service_status(daemon, "proxy").items() >= {
        "channels_closed_on_guess": 1, "bytes_refused": 6}.items()


def test_setting_silence_by_a_reload_shortens_a_drain_that_is_under_way(lulld, upstream):
    server = upstream(echo)
    daemon = lulld(proxy_to(server), quiet=0, timeout=600)
    client = exchange(daemon.connect())
    drain_service(daemon, server)
    wait_for_channels(daemon, "last_call")

    daemon.configure(proxy_to(server, silence=0.1))
    assert daemon.ctl("reload").returncode == 0
    assert read_to_end(client) == (b"", "eof")


def test_a_restart_warns_that_leftovers_hold_everyone_up(deploy, upstream):
    deployment = deploy("restart", {"handler": "echo"}, proxy_to(upstream(echo)), timeout=2)
    daemon = deployment.daemon
    moving, idle = exchange(daemon.connect()), exchange(daemon.connect("proxy"))
    daemon.configure({"handler": "echo"})

    began = time.monotonic()
    deployment.begin()
    [warning] = daemon.grep("every other client waits")
    assert warning.startswith("warning: proxy: ") and "`lullctl upgrade`" in warning
    assert deployment.finish() == 0

    assert time.monotonic() - began >= 1.6 and deployment.report["closed_on_guess"] == 1
    assert read_to_end(idle) == (b"", "eof")
    exchange(moving)
    deployment.begin()
    assert not daemon.grep("every other client waits")


@pytest.mark.parametrize("target", ["service", "upstream"])
def test_drain_wait_says_what_was_guessed_and_what_was_cut(lulld, upstream, target):
    server = upstream()
    daemon = lulld(proxy_to(server), quiet=0, timeout=2)
    words = ["proxy", server.address] if target == "upstream" else ["proxy"]
    idle, unanswered = daemon.connect(), daemon.connect()
    unanswered.sendall(b"request")
    wait_for_channels(daemon, "silence", "reply")
    backends = [server.accept(), server.accept()]
    next(backend for backend in backends if stays_silent(backend, 0)).shutdown(1)

    result = daemon.ctl("drain", "--wait", *words)

    assert result.returncode == 75 and "on a guess" in result.stderr
    assert fields(result.stdout).items() >= {"channels_cut": 1, "closed_on_guess": 1}.items()
    assert (read_to_end(idle), read_to_end(unanswered)) == ((b"", "eof"), (b"", "reset"))
    assert daemon.ctl("drain", "--wait", *words).returncode == 75  # It is still that drain.
    assert daemon.ctl("resume", *words).returncode == 0
    assert daemon.ctl_json("drain", "--wait", *words) == {"channels_cut": 0, "closed_on_guess": 0}
