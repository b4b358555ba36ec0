"""Which upstream a client gets, and how one is found to be down and up again."""

from collections import Counter

import pytest

from support.config import proxy_to
from support.sockets import connect, is_turned_away, read_exactly
from support.status import metric, service_status, upstream_states, wait_for_channels
from support.upstreams import blackhole, named, refusing
from support.waiting import wait_until

pytestmark = pytest.mark.quick


@pytest.fixture
def servers(upstream):
    return {name: upstream(named(name.encode())) for name in "abc"}


def name_behind(client):
    return read_exactly(client, 1).decode()


def visit(daemon, source="127.0.0.1"):
    with connect(daemon.port, source=source) as client:
        return name_behind(client)


def test_round_robin_goes_in_turn_across_the_workers(lulld, servers):
    daemon = lulld(proxy_to(*servers.values()))
    assert "".join(visit(daemon) for _ in range(9)) == "abcabcabc"


def test_least_connections_refills_the_upstream_that_lost_its_clients(lulld, servers):
    daemon = lulld(proxy_to(*servers.values(), balance="least_connections"))
    clients = {name: [] for name in servers}
    for _ in range(9):
        client = daemon.connect()
        clients[name_behind(client)].append(client)
    assert [len(group) for group in clients.values()] == [3, 3, 3]

    for client in clients["b"]:
        client.close()
    wait_for_channels(daemon, *["silence"] * 6)
    newcomers = [daemon.connect() for _ in range(3)]
    assert list(map(name_behind, newcomers)) == ["b"] * 3


def test_source_hash_is_steady_and_moves_only_the_clients_of_a_failed_upstream(lulld, servers):
    daemon = lulld(proxy_to(*servers.values(), balance="source_hash"), quiet=0)

    def assignment():
        return [visit(daemon, f"127.0.0.{host}") for host in range(1, 61)]

    first = assignment()
    assert set(first) == set("abc")
    assert daemon.stop() == 0
    daemon.start()
    assert assignment() == first

    servers["b"].close()
    assert all(now == before or before == "b" for now, before in zip(assignment(), first))


def test_a_failed_upstream_is_left_alone_and_the_rest_share_its_load(lulld, servers, upstream):
    daemon = lulld(proxy_to(*servers.values(), fail_timeout="1h"))
    servers["b"].close()
    assert {visit(daemon) for _ in range(3)} == set("ac")
    assert upstream_states(daemon) == ["up", "down", "up"]

    revived = upstream(named(b"b"), port=servers["b"].port)
    assert Counter(visit(daemon) for _ in range(12)) == {"a": 6, "c": 6}
    assert revived.accepted == 0


def test_a_failed_upstream_is_tried_again_after_fail_timeout(lulld, servers, upstream):
    servers["a"].close()
    daemon = lulld(proxy_to(*servers.values(), fail_timeout=0.2))
    assert visit(daemon) != "a"

    upstream(named(b"a"), port=servers["a"].port)
    wait_until(lambda: visit(daemon) == "a", "another try")
    daemon.wait_log(f"^upstream up service=proxy upstream={servers['a'].address}$")


def test_when_all_are_down_they_are_tried_anyway(lulld, servers, upstream):
    servers["a"].close()
    daemon = lulld(proxy_to(servers["a"], fail_timeout="1h"))
    assert is_turned_away(daemon.port)

    upstream(named(b"a"), port=servers["a"].port)
    assert visit(daemon) == "a"


def test_active_checks_find_out_with_no_client(lulld, servers, upstream):
    daemon = lulld(proxy_to(*servers.values(), health_interval=0.05, fail_timeout="1h"))
    servers["c"].close()
    daemon.wait_log(f"^warning: upstream down service=proxy upstream={servers['c'].address}: ")
    assert upstream_states(daemon) == ["up", "up", "down"]

    upstream(named(b"c"), port=servers["c"].port)
    daemon.wait_log(r"^upstream up ")
    assert {visit(daemon) for _ in range(3)} == set("abc")
    assert len(daemon.grep(r"upstream (up|down) ")) == 2


def test_active_checks_are_off_by_default(lulld, servers):
    daemon = lulld(proxy_to(*servers.values()))
    assert daemon.stop() == 0
    assert [server.accepted for server in servers.values()] == [0, 0, 0]


@pytest.mark.parametrize("keeps_the_hung", [False, True])
def test_a_client_that_is_dialling_survives_a_reload_that_moves_the_others_up(lulld, upstream,
                                                                              keeps_the_hung):
    good = upstream(named(b"b"))
    with blackhole() as hung:
        daemon = lulld(proxy_to(hung, good, connect_timeout=1))
        client = daemon.connect()
        wait_for_channels(daemon, "connect")
        daemon.configure(proxy_to(good, *[hung] * keeps_the_hung, connect_timeout=1))
        assert daemon.ctl("reload").returncode == 0
        assert read_exactly(client, 1) == b"b"


def test_clients_that_find_no_upstream_have_a_count_of_their_own(lulld):
    daemon = lulld(proxy_to(refusing()), {"handler": "status"})
    assert all(is_turned_away(daemon.port) for _ in range(30))
    assert service_status(daemon, "proxy").items() >= {
        "channels_no_upstream": 30, "channels_closed": 0, "channels_cut": 0}.items()
    assert metric(daemon, "channels_no_upstream_total", service="proxy") == 30
