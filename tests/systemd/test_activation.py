"""lulld.socket."""

from support.sockets import connect, exchange
from support.systemd_unit import is_echoing, run


def test_the_first_client_starts_the_daemon_and_so_does_one_after_a_stop(unit):
    run("systemctl", "start", "lulld.socket")
    assert unit["ActiveState"] == "inactive"
    assert is_echoing(7007)

    unit.systemctl("stop")
    assert is_echoing(7007)
    unit.wait_log(r"^ready ", count=2)


def test_a_socket_is_matched_by_name(unit):
    unit.configure({"name": "web", "handler": "echo"})
    unit.edit("[Socket]", "ListenStream=", "ListenStream=127.0.0.1:443", "FileDescriptorName=web",
              name="lulld.socket")
    run("systemctl", "start", "lulld.socket")
    assert is_echoing(443)


def test_an_activated_connection_survives_a_restart_and_an_upgrade(unit):
    run("systemctl", "start", "lulld.socket")
    with connect(7007) as client:
        exchange(client, b"first")
        unit.systemctl("restart")
        exchange(client, b"second")
        run("lullctl", "upgrade")
        exchange(client, b"third")
    assert is_echoing(7007)
    unit.wait_log(r"^ready ", count=3)
    assert not [line for line, priority in unit.priorities.items() if priority < 5], unit.log
