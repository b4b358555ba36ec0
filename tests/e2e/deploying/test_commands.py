"""What the operator types and sees: `lullctl drain`, the metrics, and mistakes in the new keys."""

import os
import pty
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.certificates import make_certificate
from support.commands import check_config, spawn
from support.daemon import fields
from support.following import UP, Channel
from support.messages import GET, OK
from support.ports import free_port
from support.restarting import (LONG, Web, drain, fetch, get, read_response, resume, send,
                                services, wait_until_held)
from support.sockets import read_to_end, stays_silent
from support.status import http_get, metric, metrics, upstream_states
from support.tls import TlsClient
from support.waiting import PATIENCE, wait_until


def begin_waiting(cleanup, daemon, server, **options):
    return spawn(cleanup, daemon.ctl_command("drain", "--wait", "proxy", server.address),
                 stdout=subprocess.PIPE, text=True, **options)


def read_terminal_until(terminal, pattern):
    shown = b""
    while not re.search(pattern, shown):
        assert not stays_silent(terminal, PATIENCE), shown
        shown += os.read(terminal, 4096)
    return shown


@pytest.mark.parametrize("target", ["upstream", "service"])
def test_a_timeout_replaces_the_configs_for_one_drain(front, upstream, target):
    server = upstream()
    daemon = front(server, protocol="http", timeout=LONG)
    channel = Channel(daemon, server, (UP, GET))
    began = time.monotonic()

    result = daemon.ctl("drain", "--wait", "--timeout", "300ms", "proxy",
                        *[server.address] * (target == "upstream"))

    assert (result.returncode, fields(result.stdout)["channels_cut"]) == (75, 1)
    assert 0.29 <= time.monotonic() - began < PATIENCE
    assert read_to_end(channel.client) == (b"", "reset")


def test_it_can_be_longer_too(front, upstream):
    server = upstream()
    daemon = front(server, protocol="http", timeout=0.1)
    channel = Channel(daemon, server, (UP, GET))
    daemon.ctl_ok("drain", "--timeout=1m", "proxy", server.address)
    assert stays_silent(channel.client, 0.4)
    channel.down(OK)
    drain(daemon, server)


@pytest.mark.parametrize("words", [["drain", "--timeout", "soon", "proxy"],
                                   ["drain", "--timeout", "25h", "proxy"],
                                   ["resume", "--timeout", "1s", "proxy"]], ids=" ".join)
def test_a_bad_timeout_drains_nothing(front, web, words):
    daemon = front(web())
    assert daemon.ctl(*words).returncode == 64
    assert fetch(daemon.connect(), "/") == "/"


def test_a_wait_shows_progress_on_a_terminal(front, upstream, cleanup):
    server = upstream()
    daemon = front(server, protocol="http")
    channels = [Channel(daemon, server, (UP, GET)) for _ in range(2)]
    terminal, its_end = pty.openpty()
    for fd in terminal, its_end:
        cleanup.callback(os.close, fd)

    waiting = begin_waiting(cleanup, daemon, server, stderr=its_end)

    assert b"no other upstream" in read_terminal_until(terminal, b"Draining: 2 connections left")
    channels[0].down(OK)
    read_terminal_until(terminal, b"Draining: 1 connections? left")
    channels[1].down(OK)
    assert waiting.communicate(timeout=PATIENCE)[0] == (
        f"drained service=proxy upstream={server.address} channels_cut=0 closed_on_guess=0\n")
    read_terminal_until(terminal, b"\r\x1b\\[K$")


@pytest.mark.parametrize("begun", ["before", "after"])
def test_a_wait_spans_an_upgrade(deploy, upstream, web, cleanup, begun):
    server, other = upstream(), web("other")
    deployment = deploy("upgrade", *services(server, other, protocol="http"), timeout=LONG)
    daemon = deployment.daemon
    channel = Channel(daemon, server, (UP, GET))
    if begun == "before":
        waiting = begin_waiting(cleanup, daemon, server, stderr=subprocess.PIPE)
    else:
        daemon.ctl_ok("drain", "proxy", server.address)
    daemon.wait_log("^draining ")

    deployment.begin()
    if begun == "after":
        waiting = begin_waiting(cleanup, daemon, server, stderr=subprocess.PIPE)
    assert stays_silent(waiting.stdout, 0.3)
    channel.down(OK)

    output, errors = waiting.communicate(timeout=PATIENCE)
    assert (waiting.returncode, fields(output)["channels_cut"], errors) == (0, 0, "")
    assert deployment.finish() == 0
    assert fetch(channel.client, "/") == "other/"


@pytest.mark.parametrize("way", ["upgrade", "rename"])
def test_a_wait_covers_a_client_that_its_drain_cannot_reach(deploy, web, cleanup, tmp_path, way):
    """It is in a handshake, in a process or a service that still takes the upstream to be open."""
    server = web()
    tls = make_certificate(tmp_path).setting
    deployment = deploy("upgrade", *services(server, protocol="http", tls=tls, handshake_timeout=60,
                                             silence=20), timeout=LONG)
    daemon = deployment.daemon
    client = TlsClient(daemon.connect("proxy"))
    client.sock.sendall(client.hello())
    assert client.sock.recv(1, socket.MSG_PEEK)
    name = "proxy" if way == "upgrade" else "renamed"
    daemon.configure(*[{**service, "name": service["name"].replace("proxy", name)}
                       for service in daemon.services])
    deployment.begin() if way == "upgrade" else daemon.reload()

    waiting = spawn(cleanup, daemon.ctl_command("drain", "--wait", name, server.address),
                    stdout=subprocess.PIPE)

    daemon.wait_log("^draining .* upstream=")
    assert stays_silent(waiting.stdout, 0.6)
    client.sock.close()
    assert waiting.wait(PATIENCE) == 0


def test_a_resume_after_an_upgrade_reaches_a_client_that_was_being_detached(deploy, upstream):
    server = upstream()
    deployment = deploy("upgrade", *services(server, protocol="http"), timeout=LONG)
    daemon = deployment.daemon
    channel = Channel(daemon, server, (UP, GET))
    daemon.ctl_ok("drain", "proxy", server.address)
    deployment.begin()
    channel.client.sendall(get("/next"))
    channel.down(OK)
    assert deployment.finish() == 0
    wait_until_held(daemon, 1)

    resume(daemon, server)

    while not (data := (backend := server.accept()).recv(1000)):  # A check sends nothing.
        pass
    assert data == get("/next")
    backend.sendall(OK)
    assert read_response(channel.client) == (200, "ok")


@pytest.mark.parametrize("keys, words", [
    ({"protocol": "http", "hold_timeout": None}, ["wait", "10s", "a 503"]),
    ({"protocol": "redis", "hold_timeout": "3s"}, ["wait", "3s", "a reset"]),
    ({"hold_timeout": None}, ["are reset", "set hold_timeout"]),
], ids=["http", "redis", "not holding"])
def test_draining_the_last_upstream_says_what_becomes_of_clients(front, web, keys, words):
    first, last = web(), web()
    daemon = front(first, last, **keys)
    assert daemon.ctl("drain", "proxy", first.address).stderr == ""

    result = daemon.ctl("drain", "proxy", last.address)

    assert result.returncode == 0 and "proxy has no other upstream" in result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def test_so_does_draining_the_last_one_that_is_up(front, web, absent):
    last = web()
    daemon = front(absent, last, protocol="http")
    fetch(daemon.connect(), "/")
    assert upstream_states(daemon) == ["down", "up"]
    assert "proxy has no other upstream" in daemon.ctl("drain", "proxy", last.address).stderr


def test_a_removed_upstream_is_shown_until_it_is_empty(front, web):
    old, new = web("old"), web("new")
    daemon = front(old, protocol="http")
    client, labels = daemon.connect(), {"service": "proxy", "upstream": old.address}
    fetch(client, "/")

    daemon.reload(*services(new, protocol="http"))

    assert upstream_states(daemon)[1] == "removed" and old.address in daemon.ctl_ok("status")
    assert metric(daemon, "upstream_channels_open", **labels) == 1
    drain(daemon, old)
    assert old.address not in daemon.ctl_ok("status") + str(metrics(daemon))
    assert fetch(client, "/") == "new/"


def test_a_wait_for_a_removed_upstream_that_is_already_empty_succeeds(front, web):
    """Or a script for a blue-green switch would fail whenever it found no client."""
    old, new = web(), web()
    daemon = front(old, protocol="http")
    daemon.reload(*services(new, protocol="http"))
    drain(daemon, old)


def state_of(daemon, server):
    """The states for which upstream_state is 1, and upstream_up."""
    labels = {"service": "proxy", "upstream": server.address}
    values = {state: metric(daemon, "upstream_state", **labels, state=state)
              for state in ("unknown", "up", "down", "drained")}
    assert sorted(values.values()) == [0, 0, 0, 1]
    return max(values, key=values.get), metric(daemon, "upstream_up", **labels)


def test_the_metrics_tell_each_state_apart(front, web, absent):
    daemon = front(absent, protocol="http")
    assert state_of(daemon, absent) == ("unknown", None)

    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    assert state_of(daemon, absent) == ("down", 0)
    assert metric(daemon, "channels_held", service="proxy") == 1
    assert metric(daemon, "connects_failed_total", service="proxy") == 1
    assert re.search(r"clients .* held +1$", daemon.ctl_ok("status"), re.MULTILINE)

    web(port=absent.port)
    assert read_response(client) == (200, "/")
    assert state_of(daemon, absent) == ("up", 1)
    assert metric(daemon, "channels_held", service="proxy") == 0

    drain(daemon, absent)
    assert state_of(daemon, absent) == ("drained", 0)


def test_the_metrics_count_time_outs_and_failed_reloads_and_pass_promtool(front, absent):
    daemon = front(absent, protocol="http", hold_timeout=0.05)
    assert read_response(send(daemon, GET)) == (503, "")
    daemon.reload()
    assert metric(daemon, "reloads_failed_total") == 0
    daemon.config.write_text("nonsense")
    assert daemon.ctl("reload").returncode != 0

    assert metric(daemon, "reloads_failed_total") == 1
    wait_until(lambda: metric(daemon, "hold_timeouts_total", service="proxy") == 1, "the count")
    check = subprocess.run(["promtool", "check", "metrics"], capture_output=True, text=True,
                           input=http_get(daemon.ports["status"], "/metrics")[1])
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


@pytest.mark.quick
@pytest.mark.parametrize("keys, complaint", [
    ({"hold_timeout": "soon"}, "hold_timeout: "),
    ({"hold_timeout": -1}, "hold_timeout: "),
    ({"hold_timeout": "25h"}, "hold_timeout: "),
    ({"health_path": "/up"}, 'health_path: needs protocol = "http"'),
    ({"health_path": "/up", "protocol": "redis"}, 'health_path: needs protocol = "http"'),
    ({"health_path": "up", "protocol": "http"}, 'health_path: must start with "/"'),
    ({"health_path": "/a b", "protocol": "http"}, "health_path: .* no spaces"),
    ({"health_path": "/a\r\nX: y", "protocol": "http"}, "health_path: "),
    ({"health_path": "", "protocol": "http"}, "health_path: "),
    ({"backups": ["127.0.0.1:2"]}, "backups: .* in upstreams too"),
    ({"backups": ["127.0.0.1:3", "127.0.0.1:3"]}, "backups: "),
    ({"backups": ["nowhere"]}, "backups: "),
    ({"backups": ["127.0.0.1:1"], "listen": "127.0.0.1:1"}, "backups: .* in a circle"),
    ({"backups": [f"127.0.0.1:{port}" for port in range(3, 67)]}, "backups: .* at most"),
], ids=lambda value: str(value)[:50] if isinstance(value, dict) else "")
def test_a_mistake_in_a_new_key_is_named(prepare, keys, complaint):
    result = check_config(prepare(*services("127.0.0.1:2", **keys)).config)
    assert result.returncode == 78 and re.search(complaint, result.stderr), result.stderr


def test_resume_can_wait_until_the_upstream_passes_its_check(lulld, upstream):
    web = Web(health=503)
    server, other = upstream(web), upstream(Web())
    daemon = lulld(*services(server, other, protocol="http", health_path="/health"))
    drain(daemon, server)

    failed = daemon.ctl("resume", "--wait", "--timeout", "300ms", "proxy", server.address)
    assert failed.returncode == 1 and "did not pass its check within 300ms" in failed.stderr

    with ThreadPoolExecutor() as pool:
        checks = web.checks
        waiting = pool.submit(daemon.ctl, "resume", "--wait", "proxy", server.address)
        wait_until(lambda: web.checks > checks + 2, "more checks")
        assert not waiting.done()
        web.health = 200
        assert waiting.result().returncode == 0


def test_that_wait_goes_on_in_a_new_process(lulld, upstream):
    web = Web(health=503)
    server = upstream(web)
    daemon = lulld(*services(server, protocol="http", health_path="/health"))
    drain(daemon, server)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(daemon.ctl, "resume", "--wait", "proxy", server.address)
        daemon.wait_log("^resumed ")
        assert daemon.upgrade() == 0
        daemon.wait_log("^resumed ", 2)
        assert not waiting.done()
        web.health = 200
        assert (waiting.result().returncode, waiting.result().stderr) == (0, "")


def test_resume_can_wait_for_an_upstream_that_was_never_drained(lulld, upstream):
    blue, green = upstream(Web()), f"127.0.0.1:{free_port()}"
    daemon = lulld(*services(blue, green, hold_timeout=None))

    assert daemon.ctl("resume", "--wait", "proxy", blue.address).returncode == 0
    assert daemon.ctl("resume", "--wait", "--timeout=200ms", "proxy", green).returncode == 1
    assert daemon.ctl("resume", "--wait", "proxy").returncode == 64


def test_resuming_a_service_names_the_upstreams_that_stay_drained(lulld, upstream):
    server = upstream(Web())
    daemon = lulld(*services(server))
    drain(daemon, server)

    assert f"`lullctl resume proxy {server.address}`" in daemon.ctl("resume", "proxy").stderr
