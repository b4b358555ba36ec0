"""Each address of a name is balanced and checked by itself, and the name stands for them all."""

import time
from collections import Counter

import pytest

from support.build import shim
from support.messages import GET
from support.ports import free_port
from support.restarting import counts, fetch, read_response, send, services, wait_until_held
from support.status import metric, service_status
from support.upstreams import blackhole
from support.waiting import wait_until

HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
either_way = pytest.mark.parametrize("keys", [{"hold_timeout": None}, {"protocol": "http"}],
                                     ids=["not holding", "holding"])


def point(daemon, *hosts):
    staged = daemon.directory / "staged"
    staged.write_text(" ".join(hosts))
    staged.rename(daemon.directory / "app.test")


@pytest.fixture
def by_name(prepare):
    """Starts a proxy to app.test, which only tests/shims/names.c knows."""
    def start(port, hosts, **keys):
        daemon = prepare(*services(f"app.test:{port}", **keys))
        point(daemon, *hosts)
        return daemon.start(env={"LD_PRELOAD": shim("names"), "TEST_NAMES": daemon.directory})
    return start


@pytest.fixture
def servers(web):
    port = free_port()
    return [web(host, host=host, port=port) for host in HOSTS]


def visit(daemon):
    with daemon.connect() as client:
        return fetch(client, "/")[:-1]


@either_way
def test_a_name_that_moves_while_idle_serves_the_next_client(by_name, servers, keys):
    daemon = by_name(servers[0].port, HOSTS[:1], resolve_interval="1h", **keys)
    assert visit(daemon) == HOSTS[0]

    point(daemon, HOSTS[1])
    servers[0].close()

    assert visit(daemon) == HOSTS[1]


def test_an_answer_long_out_of_date_is_not_used(by_name, servers):
    daemon = by_name(servers[0].port, HOSTS[:1], resolve_interval=0.1)
    assert visit(daemon) == HOSTS[0]
    point(daemon, HOSTS[1])
    time.sleep(0.3)  # More than twice the resolve_interval.
    assert visit(daemon) == HOSTS[1]


def test_a_client_is_held_until_the_name_exists(by_name, servers):
    daemon = by_name(servers[0].port, [], protocol="http")
    client = send(daemon, GET)
    wait_until_held(daemon, 1)
    point(daemon, HOSTS[2])
    assert read_response(client) == (200, HOSTS[2] + "/")


@either_way
def test_three_addresses_share_the_clients_and_fail_one_by_one(by_name, servers, keys):
    daemon = by_name(servers[0].port, HOSTS, fail_timeout="1h", **keys)
    assert Counter(visit(daemon) for _ in range(60)) == dict.fromkeys(HOSTS, 20)

    servers[0].close()

    assert Counter(visit(daemon) for _ in range(20)) == dict.fromkeys(HOSTS[1:], 10)
    assert counts(daemon, "connects_failed") == [1]
    name = f"app.test:{servers[0].port}"
    assert [(u["address"], u["state"]) for u in service_status(daemon, "proxy")["upstreams"]] == [
        (name, "up")]
    assert metric(daemon, "upstream_up", service="proxy", upstream=name) == 1


def test_each_address_is_checked(by_name, servers):
    daemon = by_name(servers[0].port, HOSTS, protocol="http", health_path="/health",
                     health_interval=0.05)
    wait_until(lambda: all(server.app.checks > 1 for server in servers), "checks")

    servers[1].app.health = 503

    daemon.wait_log(f"^address down .* address={servers[1].address}: health_path answers 503")
    assert {visit(daemon) for _ in range(6)} == {HOSTS[0], HOSTS[2]}


@either_way
def test_only_the_first_client_waits_for_an_address_that_drops_syns(by_name, web, keys):
    with blackhole() as hung:
        port = int(hung.rpartition(":")[2])
        web("good", host=HOSTS[1], port=port)
        daemon = by_name(port, HOSTS[:2], connect_timeout=0.5, **keys)

        assert [visit(daemon) for _ in range(10)] == ["good"] * 10

        assert counts(daemon, "connects_failed") == [1]


def test_draining_the_name_drains_every_address(by_name, servers):
    daemon = by_name(servers[0].port, HOSTS, protocol="http")
    name = f"app.test:{servers[0].port}"
    clients = [daemon.connect() for _ in HOSTS]
    assert sorted(fetch(client, "/")[:-1] for client in clients) == HOSTS
    assert daemon.upgrade() == 0

    daemon.ctl_ok("drain", "--wait", "proxy", name)

    wait_until(lambda: not any(server.busy for server in servers), "the connections to end")
    daemon.ctl_ok("resume", "proxy", name)
    assert all(fetch(client, "/") for client in clients)
