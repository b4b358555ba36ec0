"""max_connections_per_client."""

import pytest

from support.config import ECHO, STATUS, proxy_to
from support.sockets import connect, connect_unix, exchange, is_turned_away, say_and_leave
from support.status import metric, open_channels, service_status
from support.upstreams import echo
from support.waiting import wait_until


def limited(most, service=ECHO, **keys):
    return {**service, "max_connections_per_client": most, **keys}


def leave(daemon, client):
    before = len(open_channels(daemon))
    client.close()
    wait_until(lambda: len(open_channels(daemon)) < before, "the channel to end")


@pytest.mark.quick
def test_one_address_cannot_take_more_than_its_share(lulld):
    daemon = lulld(limited(2), STATUS)
    clients = [exchange(daemon.connect()) for _ in range(2)]

    assert is_turned_away(daemon.port)
    clients.append(exchange(connect(daemon.port, source="127.0.0.2")))
    leave(daemon, clients[0])
    clients.append(exchange(daemon.connect()))
    assert is_turned_away(daemon.port)

    assert service_status(daemon, "echo")["channels_over_client_limit"] == 2
    assert metric(daemon, "channels_over_client_limit_total", service="echo") == 2


def test_it_goes_by_the_proxy_header_and_an_ipv6_client_is_its_64(lulld, upstream):
    daemon = lulld(limited(1, proxy_to(upstream(echo)), accept_proxy_protocol=True))

    def header(source):
        return f"PROXY TCP6 {source} 2001:db8::1 1 2\r\nhi".encode()

    sources = "2001:db8:0:1::1", "2001:db8:0:2::1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"
    clients = [exchange(daemon.connect(), header(source), b"hi") for source in sources]

    for source in "2001:db8:0:1:ffff::9", "192.0.2.1":
        assert say_and_leave(daemon.connect(), header(source)) == (b"", "reset")
    assert service_status(daemon, "proxy")["channels"] == len(clients)


@pytest.mark.parametrize("way", ["reload", "upgrade", "restart"])
def test_channels_that_are_open_already_count_and_are_never_refused(deploy, way):
    deployment = deploy(way, ECHO)
    daemon = deployment.daemon
    clients = [exchange(daemon.connect()) for _ in range(3)]

    daemon.configure(limited(2))
    daemon.reload() if way == "reload" else deployment.hand_over()
    assert len(open_channels(daemon)) == 3

    leave(daemon, exchange(clients.pop()))
    assert is_turned_away(daemon.port)
    leave(daemon, exchange(clients.pop()))
    clients.append(exchange(daemon.connect()))
    daemon.reload(ECHO)
    for client in *clients, daemon.connect():
        exchange(client)


def test_clients_of_a_unix_socket_are_not_limited(prepare):
    daemon = prepare()
    path = daemon.directory / "s"
    daemon.configure(limited(1, listen=f"unix:{path}"))
    daemon.start()

    clients = [exchange(connect_unix(path)) for _ in range(3)]
    assert len(open_channels(daemon)) == len(clients)
