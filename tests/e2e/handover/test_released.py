"""Hand-overs to and from the first release, which `make check` builds if it has the commit."""

import pytest

from support.build import BUILD
from support.config import proxy_to
from support.daemon import fields
from support.deployment import Deployment
from support.prefixes import under_init
from support.procfs import processes
from support.sockets import exchange, read_exactly, read_to_end, stays_silent
from support.status import service_status
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until

RELEASED = BUILD / "released/build/lulld"
pytestmark = [pytest.mark.plain,
              pytest.mark.skipif(not RELEASED.exists(), reason="the release's commit is not here")]


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_streams_and_counters_survive_each_direction(deploy, upstream, way):
    deployment = deploy(way, {"handler": "echo"}, proxy_to(upstream(echo)))
    daemon = deployment.daemon
    clients = [exchange(daemon.connect(name)) for name in ("echo", "proxy")]
    flows = [Flow(client, client) for client in clients]

    for binary in RELEASED, RELEASED, BUILD / "lulld", RELEASED, BUILD / "lulld":
        deployment.install(binary)
        deployment.hand_over()
        for flow in flows:
            flow.wait_for_progress()
        assert service_status(daemon, "proxy")["channels_accepted"] == 1
        assert not daemon.grep("^(error|warning)")
    for flow in flows:
        flow.finish()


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
