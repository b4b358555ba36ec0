"""Listening on a unix socket: its file, its queue, and what differs from TCP."""

import signal
import socket
import ssl
import stat

import pytest

from support.certificates import make_certificate
from support.commands import check_config
from support.config import ECHO, LINES, proxy_to
from support.daemon import begin_stop, take_away_descriptors
from support.sockets import connect_unix, exchange, read_exactly, read_to_end, say_and_leave
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until


@pytest.fixture
def path(prepare):
    return prepare().directory / "s"


def at(path, service=ECHO, **keys):
    return {**service, "listen": f"unix:{path}", **keys}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def listener_at(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    return listener


@pytest.mark.quick
def test_the_file_has_its_mode_whatever_the_umask_and_goes_with_the_listener(prepare, path):
    daemon = prepare(at(path, allow=["192.0.2.1"]), quiet=0).start(umask=0o027)
    client = exchange(connect_unix(path))
    assert mode_of(path) == 0o660 and daemon.grep(f"^listening .*address=unix:{path} ")

    text = daemon.config.read_text()
    for spelling, mode in ('"0666"', 0o666), ("600", 0o600), ("0770", 0o770), ('"620"', 0o620):
        daemon.config.write_text(text.replace("listen =", f"socket_mode = {spelling}; listen ="))
        daemon.reload()
        assert mode_of(path) == mode

    exchange(client)
    assert daemon.stop() == 0
    assert read_to_end(client) == (b"", "eof") and not path.exists()


def test_the_umask_does_not_close_a_folder_that_is_made_for_it(prepare, path):
    prepare(at(path / "s", socket_mode="0666")).start(umask=0o027)
    assert mode_of(path) == 0o751


def test_only_a_stale_socket_is_replaced(lulld, prepare, path):
    def refusal():
        second = prepare(at(path))
        assert second.start(ready=False).wait() == 1
        return second.log

    path.write_text("data")
    assert "another kind of file" in refusal() and path.read_text() == "data"
    path.unlink()
    listener_at(path).close()

    daemon = lulld(at(path))

    assert "in use" in refusal()
    exchange(connect_unix(path))
    assert daemon.ctl_json("status")["services"][0]["channels_accepted"] == 1


def test_a_socket_that_has_taken_its_path_is_left_alone(lulld, path):
    first = lulld(at(path), quiet=0)
    path.unlink()
    lulld(at(path))

    for command in "reload", "upgrade":
        assert "in use" in first.ctl(command).stderr
    assert first.stop() == 0
    exchange(connect_unix(path))


def test_a_stop_takes_every_queued_client(lulld, path):
    daemon = lulld(at(path, max_connections=1), quiet=0.05)
    clients = [connect_unix(path) for _ in range(100)]
    for client in clients:
        client.sendall(b"hello")

    assert daemon.stop() == 0, "a reply that waits in the client's socket has been delivered"
    assert {read_to_end(client) for client in clients} == {(b"hello", "eof")}


@pytest.mark.plain
def test_queued_clients_that_find_no_descriptor_are_reported(lulld, path):
    daemon = lulld(at(path), quiet=0, timeout=0.2)
    take_away_descriptors(daemon)
    client = connect_unix(path)

    assert daemon.stop() == 75 and daemon.report["channels_cut"] == 1
    assert read_to_end(client) == (b"", "reset")


def test_a_cut_is_reported_although_the_client_sees_no_reset(lulld, path):
    daemon = lulld(at(path, LINES), quiet=0, timeout=0.2)
    client = exchange(connect_unix(path), b"one\ntw", b"one\n")

    begin_stop(daemon)

    assert daemon.wait() == 75 and daemon.grep("cut service=echo peer=unix: ")
    assert read_to_end(client) == (b"", "eof")


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_the_file_and_the_channels_last_through_a_hand_over(deploy, upstream, path, way):
    deployment = deploy(way, at(path, proxy_to(upstream(echo))))
    inode, client = path.stat().st_ino, exchange(connect_unix(path))

    with Flow(client, client) as flow:
        deployment.hand_over()
        flow.wait_for_progress()

    assert path.stat().st_ino == inode
    assert say_and_leave(connect_unix(path)) == (b"hello\n", "eof")


def test_a_restart_that_deletes_the_file_keeps_the_queue_and_makes_another(managed, path):
    manager = managed(at(path), quiet=0).start()
    client = exchange(connect_unix(path))
    assert manager.stop_for_restart() == 0
    queued = connect_unix(path)
    path.unlink()

    manager.start()

    for each in client, queued, connect_unix(path):
        exchange(each)
    wait_until(lambda: len(manager.stored) == 1, "the old socket to leave the store")


def test_a_stored_socket_that_is_no_longer_wanted_loses_its_file(managed, path):
    manager = managed(at(path)).start()
    manager.daemon.stop(signal.SIGKILL)
    manager.daemon.configure({**ECHO, "name": "other"})

    manager.start()

    assert not path.exists()


def test_the_file_of_a_socket_unit_is_never_touched(managed, path):
    manager = managed(at(path), quiet=0)
    manager.activate(listener_at(path))
    path.chmod(0o606)
    early = connect_unix(path)

    manager.start()

    exchange(early)
    assert manager.stop() == 0 and mode_of(path) == 0o606


HEADER = b"PROXY TCP4 192.0.2.7 192.0.2.1 40000 443\r\n"


@pytest.mark.parametrize("version, sent, passed_on", [
    ("v1", b"", b"PROXY UNKNOWN\r\n"),
    ("v2", b"", b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"),
    ("v1", b"PROXY UNKNOWN\r\n", b"PROXY UNKNOWN\r\n"),
    ("v1", HEADER, HEADER),
])
def test_a_client_has_an_address_only_from_a_proxy_header(lulld, upstream, path, version, sent,
                                                          passed_on):
    lulld(at(path, proxy_to(upstream(echo)), send_proxy_protocol=version, balance="source_hash",
             accept_proxy_protocol=bool(sent)))
    assert say_and_leave(connect_unix(path), sent + b"hi") == (passed_on + b"hi", "eof")


def test_the_spool_takes_tls_on_it_and_a_cut_lacks_close_notify(lulld, path):
    certificate, spool = make_certificate(path.parent), path.parent / "spool"
    daemon = lulld(at(path, {"handler": "spool", "path": spool}, tls=certificate.setting))
    context = ssl.create_default_context(cafile=certificate.certificate)
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    client = context.wrap_socket(connect_unix(path), server_hostname="localhost",
                                 suppress_ragged_eofs=False)
    exchange(client, b"one\ntw", b"ok\n")

    daemon.stop(signal.SIGQUIT)

    assert spool.read_bytes() == b"one\n"
    with pytest.raises(ssl.SSLError, match="EOF"):
        read_exactly(client, 1)


def test_the_control_socket_s_path_is_refused_by_the_check(prepare, path):
    result = check_config(prepare(at(path), control_socket=path).config)

    assert result.returncode == 78
    assert "listen: control_socket already has this path" in result.stderr
