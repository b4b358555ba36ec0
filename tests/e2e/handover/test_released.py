"""Hand-overs to and from the first release, which `make check` builds if it has the commit."""

from pathlib import Path

import pytest

from support.build import BUILD, RELEASE
from support.config import COUNTER, ECHO, LINES, proxy_to
from support.daemon import fields
from support.deployment import Deployment
from support.prefixes import under_init
from support.procfs import processes
from support.sockets import (connect_unix, exchange, is_refused, read_exactly, read_to_end,
                             stays_silent)
from support.status import channel_status, service_status, upstream_states, wait_for_channel
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until

RELEASED = RELEASE / "build/lulld"
pytestmark = [pytest.mark.plain,
              pytest.mark.skipif(not RELEASED.exists(), reason="the release's commit is not here")]


def runs(daemon, binary):
    return Path(f"/proc/{daemon.pid}/exe").read_bytes() == binary.read_bytes()


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_streams_and_counters_survive_each_direction(deploy, upstream, way):
    deployment = deploy(way, {"handler": "echo"}, proxy_to(upstream(echo)))
    daemon = deployment.daemon
    clients = [exchange(daemon.connect(name)) for name in ("echo", "proxy")]
    flows = [Flow(client, client) for client in clients]

    for binary in RELEASED, RELEASED, BUILD / "lulld", RELEASED, BUILD / "lulld":
        deployment.install(binary)
        deployment.hand_over()
        assert runs(daemon, binary)
        for flow in flows:
            flow.wait_for_progress()
        assert service_status(daemon, "proxy")["channels_accepted"] == 1
        assert not daemon.grep("^(error|warning)")
    for flow in flows:
        flow.finish()


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_all_that_the_release_holds_survives_an_upgrade_and_a_rollback(deploy, upstream, way):
    server, resting = upstream(), upstream()
    deployment = deploy(
        way, proxy_to(server, resting), COUNTER, LINES, {**ECHO, "name": "resting"},
        proxy_to(upstream(echo), name="behind", accept_proxy_protocol=True), binary=RELEASED)
    daemon = deployment.daemon
    assert runs(daemon, RELEASED)
    daemon.ctl_ok("drain", "resting")
    daemon.ctl_ok("drain", "proxy", resting.address)
    streaming, streamer = daemon.connect(), server.accept()
    waiting, backend = daemon.connect(), server.accept()
    waiting.sendall(b"request")
    assert read_exactly(backend, 7) == b"request"
    counting = exchange(daemon.connect("counter"), b"a\nb", b"1\n")
    halfway = exchange(daemon.connect("echo"), b"one\ntw", b"one\n")
    unopened = []

    with Flow(streaming, streamer) as up, Flow(streamer, streaming) as down:
        for count, binary in enumerate([BUILD / "lulld", RELEASED, BUILD / "lulld"], 2):
            deployment.install(binary)
            unopened.append(daemon.connect("behind"))  # A new one each time, as it has only 5 s.
            unopened[-1].sendall(b"PROXY TCP4 127.0.0.2 ")
            wait_for_channel(daemon, unopened[-1], "proxy_header")
            deployment.hand_over()

            exchange(unopened[-1], b"127.0.0.1 1 2\r\nhello", b"hello")
            assert runs(daemon, binary) and deployment.report["channels_closed"] == 0
            up.wait_for_progress()
            down.wait_for_progress()
            exchange(counting, b"\nb", b"%d\n" % count)
            assert service_status(daemon, "counter")["messages"] == count
            assert channel_status(daemon, waiting)["waiting_for"] == "reply"
            assert upstream_states(daemon) == ["up", "drained"]
            assert service_status(daemon, "resting")["state"] == "drained"
            assert is_refused(daemon.ports["resting"])
            assert not daemon.grep("^(error|warning)")

    exchange(halfway, b"o\n", b"two\n")
    backend.sendall(b"reply")
    assert read_exactly(waiting, 5) == b"reply"


@pytest.mark.parametrize("old, new", [(RELEASED, BUILD / "lulld"), (BUILD / "lulld", RELEASED)],
                         ids=["upgrade", "rollback"])
def test_a_busy_channel_follows_late(deploy, old, new):
    deployment = deploy("upgrade", COUNTER, binary=old, timeout=60)
    busy = exchange(deployment.daemon.connect(), b"a\nslow 1300\nc", b"1\n")
    deployment.daemon.wait_log("working")
    deployment.install(new)

    deployment.hand_over()

    exchange(busy, b"\n", b"2\n3\n")
    assert not deployment.daemon.grep("^(error|warning)(?!.*its tasks have not finished)")


def test_the_release_passes_on_an_offer_of_a_format_that_it_does_not_speak(deploy):
    deployment = deploy("upgrade", COUNTER)
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"a\nb", b"1\n")

    for binary in RELEASED, BUILD / "lulld":
        deployment.install(binary)
        deployment.hand_over()

    assert b"LULLD_HANDOVER_NEWEST=2" in Path(f"/proc/{daemon.pid}/environ").read_bytes()
    exchange(client, b"\n", b"2\n")
    assert not daemon.grep("^(error|warning)")


def test_a_stop_covers_what_the_release_still_drains(deploy, upstream):
    server = upstream()
    deployment = deploy("upgrade", proxy_to(server, name="old"), timeout=60)
    daemon = deployment.daemon
    deployment.install(RELEASED)
    deployment.hand_over()
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"request")
    assert read_exactly(backend, 7) == b"request"
    deployment.install()
    daemon.configure(proxy_to(server, name="new"))
    deployment.begin()
    daemon.wait_log("^handed over ", 2)

    assert daemon.ctl_json("status")["earlier_processes"] == [
        {"pid": deployment.old_pid, "channels": 0, "complete": False}]
    result = daemon.ctl("stop", "--timeout", "0.5")

    assert (result.returncode, fields(result.stdout)["channels_cut"]) == (75, 1)
    assert read_to_end(client) == (b"", "reset")
    wait_until(lambda: processes(daemon) == [], "both processes to go")


def test_and_fails_even_if_the_release_does_not_count_what_it_cuts(deploy):
    """Its last counts leave out a service that a reload has removed."""
    lines = {"handler": "echo", "framing": "line"}
    deployment = deploy("upgrade", lines, timeout=60)
    daemon = deployment.daemon
    deployment.install(RELEASED)
    deployment.hand_over()
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    daemon.configure({**lines, "name": "renamed"})
    assert daemon.ctl("reload").returncode == 0
    deployment.install()
    deployment.begin()
    daemon.wait_log("^handed over ", 2)

    assert daemon.ctl("stop", "--timeout", "0.5").returncode == 75
    assert read_to_end(client) == (b"", "reset")


def test_drain_wait_learns_of_what_the_release_cuts(deploy, upstream):
    server = upstream()
    deployment = deploy("upgrade", proxy_to(server, name="old"), timeout=2)
    daemon = deployment.daemon
    deployment.install(RELEASED)
    deployment.hand_over()
    client, backend = daemon.connect(), server.accept()
    client.sendall(b"request")
    assert read_exactly(backend, 7) == b"request"
    deployment.install()
    daemon.configure(proxy_to(server, name="new"))
    daemon.pid = daemon.ctl_json("upgrade")["pid"]

    assert daemon.ctl("drain", "--wait", "new", server.address).returncode == 75
    assert read_to_end(client) == (b"", "reset")


def test_a_container_survives_a_rollback_and_the_next_upgrade(prepare):
    deployment = Deployment(prepare(quiet=0), None, "upgrade", prefix=under_init())
    daemon = deployment.daemon
    client = exchange(daemon.connect())

    for count, binary in enumerate([RELEASED, BUILD / "lulld"], 1):
        deployment.install(binary)
        daemon.ctl_json("upgrade")
        daemon.wait_log("^stopped reason=handover ", count)

    assert stays_silent(client, 0.3)
    exchange(client)
    assert daemon.ctl("stop").returncode == 0 and daemon.wait() == 0


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_a_rollback_drains_what_is_on_a_unix_socket_and_keeps_the_rest(deploy, way):
    deployment = deploy(way, ECHO)
    daemon = deployment.daemon
    path, address = daemon.directory / "s", f"127.0.0.1:{daemon.port}"
    daemon.reload({**ECHO, "listen": [address, f"unix:{path}"]})
    by_tcp, by_path = exchange(daemon.connect()), exchange(connect_unix(path))
    deployment.install(RELEASED)
    assert "exited with status 78" in daemon.ctl("upgrade").stderr
    exchange(by_path)
    exchange(connect_unix(path)).close()

    daemon.configure(ECHO)
    deployment.hand_over()

    assert runs(daemon, RELEASED) and not path.exists()
    assert read_to_end(by_path) == (b"", "eof")
    exchange(by_tcp)
