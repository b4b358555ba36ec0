"""A service with several addresses, reloads that change them, and a socket for both families."""

import socket

import pytest

from support.commands import check_config
from support.config import COUNTER, ECHO, OTHER, proxy_to
from support.ports import free_port
from support.sockets import connect, exchange, is_refused, is_turned_away, read_exactly
from support.status import service_status


def on(*ports, host="127.0.0.1"):
    return [f"{host}:{port}" for port in ports]


@pytest.mark.quick
def test_a_reload_adds_and_removes_addresses_and_disturbs_no_channel(lulld):
    first, second, third = free_port(), free_port(), free_port()
    daemon = lulld({**COUNTER, "listen": on(first, second), "max_connections": 2})
    clients = [exchange(connect(port), b"a\n", b"1\n") for port in (first, second)]
    queued, still_queued = connect(first), connect(second)

    daemon.reload({**COUNTER, "listen": on(second, third), "max_connections": 2})

    exchange(queued, b"a\n", b"1\n")
    assert is_refused(first)
    for client in clients:
        exchange(client, b"b\n", b"2\n").close()
    exchange(still_queued, b"a\n", b"1\n").close()
    exchange(connect(third), b"a\n", b"1\n")
    daemon.wait_log("^reloaded ")
    assert len(daemon.grep("^listening ")) == 3 and not daemon.grep("^draining ")
    status = service_status(daemon, "counter")
    assert (status["listen"], status["addresses"]) == (*on(second), on(second, third))
    assert on(third)[0] in daemon.ctl_ok("status")


def test_an_address_moves_to_another_service_with_its_queue(lulld):
    own, moving, others = free_port(), free_port(), free_port()
    full = {**ECHO, "max_connections": 1}
    daemon = lulld({**full, "listen": on(own, moving)}, {**COUNTER, "listen": on(others)})
    client, queued = exchange(connect(moving)), connect(moving)

    daemon.reload({**full, "listen": on(own)}, {**COUNTER, "listen": on(others, moving)})

    exchange(queued, b"a\n", b"1\n")
    exchange(client)


@pytest.mark.parametrize("host", ["", "*"])
def test_no_host_means_both_families_and_a_reload_can_narrow_it(lulld, host):
    local = {**ECHO, "allow": ["127.0.0.0/8", "::1"]}
    daemon = lulld(local)
    port, clients = daemon.port, [exchange(daemon.connect())]

    daemon.reload({**local, "listen": f"{host}:{port}"})
    clients += [exchange(connect(port, address)) for address in ("127.0.0.2", "::1")]
    daemon.reload(local)

    with pytest.raises(ConnectionRefusedError):
        connect(port, "::1")
    for client in *clients, daemon.connect():
        exchange(client)


def test_a_reload_that_cannot_bind_one_address_changes_none(lulld, cleanup):
    daemon = lulld()
    port, added, path = daemon.port, free_port(), daemon.directory / "s"
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", free_port())))

    daemon.configure({**ECHO, "listen": [f"unix:{path}", *on(added, taken.getsockname()[1])]})

    assert "in use" in daemon.ctl("reload").stderr
    assert is_refused(added) and not path.exists()
    exchange(connect(port))


@pytest.mark.parametrize("command", ["reload", "upgrade"])
def test_an_overlap_that_a_start_would_refuse_is_refused(lulld, command):
    port = free_port()
    daemon = lulld({**ECHO, "listen": on(port)})

    daemon.configure({**OTHER, "listen": on(port, host="0.0.0.0"), "allow": ["127.0.0.0/8"]},
                     {**ECHO, "listen": on(port, free_port())})

    assert "in use" in daemon.ctl(command).stderr
    exchange(connect(port))


def test_a_drained_service_resumes_on_the_addresses_of_a_later_reload(lulld):
    daemon = lulld()
    ports = daemon.port, free_port()
    daemon.ctl_ok("drain", "echo")
    daemon.reload({**ECHO, "listen": on(*ports)})
    assert all(map(is_refused, ports))

    daemon.ctl_ok("resume", "echo")

    for port in ports:
        exchange(connect(port))


@pytest.mark.quick
@pytest.mark.parametrize("services, cause", [
    ([{**ECHO, "listen": []}], "a list of 1 to 16"),
    ([{**ECHO, "listen": on(*range(1, 18))}], "a list of 1 to 16"),
    ([{**ECHO, "listen": on(1, 1)}], "twice"),
    ([{**ECHO, "listen": ["127.0.0.1:1", "0.0.0.0:1"]}], "overlaps"),
    ([{**ECHO, "listen": on(1, 2)}, {**OTHER, "listen": ":2"}], "already has this address"),
    ([{**ECHO, "listen": "unix:/s"}, {**OTHER, "listen": "unix:/./s"}], "already has this address"),
    ([proxy_to("[::1]:2", listen=["127.0.0.1:1", ":2"])], "in a circle"),
    ([proxy_to("unix:/tmp/../s", listen=["127.0.0.1:1", "unix:/s"])], "in a circle"),
    *(([{**ECHO, "socket_mode": mode}], "an octal mode from 0600 to 0777")
      for mode in (432, "0668", "4660", "rw", "")),
])
def test_a_bad_list_or_mode_is_refused(prepare, services, cause):
    result = check_config(prepare(*services).config)
    assert result.returncode == 78 and cause in result.stderr


def test_a_socket_that_is_given_by_name_stands_for_one_address_of_a_list(managed):
    unbound, bound = free_port(), free_port()
    manager = managed({**ECHO, "listen": on(unbound, bound)})
    named = manager.listen(name="echo")
    manager.start()

    exchange(connect(named))
    exchange(connect(bound))
    assert is_refused(unbound)


def test_a_service_for_each_family_shares_a_dual_stack_socket(managed):
    port = free_port()
    four = {**ECHO, "listen": f"0.0.0.0:{port}", "allow": ["127.0.0.0/8", "::1"]}
    six = {**COUNTER, "listen": f"[::]:{port}", "allow": ["::1"]}
    manager = managed(four, six, quiet=0)
    daemon = manager.daemon
    manager.activate(socket.create_server(("::", port), family=socket.AF_INET6,
                                          dualstack_ipv6=True))
    early = connect(port, "::1")
    early.sendall(b"a\n")
    manager.start()
    assert read_exactly(early, 2) == b"1\n"

    def remove_and_add():
        daemon.reload(four)
        exchange(connect(port, "::1")).close()
        daemon.reload(four, six)

    def drain_and_resume():
        daemon.ctl_ok("drain", "counter")
        assert is_turned_away(port, "::1")
        exchange(connect(port)).close()
        daemon.ctl_ok("resume", "counter")

    for change in daemon.reload, daemon.upgrade, manager.restart, remove_and_add, drain_and_resume:
        change()
        exchange(connect(port)).close()
        exchange(connect(port, "::1"), b"a\n", b"1\n").close()
        assert not daemon.grep("^(warning|error)")
