"""docs/examples/gateway.c: outbound channels and deadlines. The test plays the backend."""

import socket
import time

import pytest

from support.build import module
from support.daemon import begin_stop
from support.ports import free_port
from support.publishing import Sender
from support.sockets import ask, read_line, read_to_end
from support.status import service_status, wait_for_channels
from support.upstreams import echo
from support.waiting import wait_until

TOO_SLOW = "error: the backend did not answer in time"
UNREACHABLE = "error: the backend cannot be reached"


def gateway(backend, **keys):
    return {"module": module("gateway"), "backend": backend, **keys}


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server:
        server.settimeout(10)
        yield server


def address_of(server, host="127.0.0.1"):
    return f"{host}:{server.getsockname()[1]}"


def begin_request(daemon, server):
    client = daemon.connect()
    client.sendall(b"question\n")
    backend = server.accept()[0]
    backend.settimeout(10)
    assert read_line(backend) == "question"
    return client, backend


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_a_request_under_way_moves_with_both_channels_and_its_deadline(deploy, server, way):
    deployment = deploy(way, gateway(address_of(server, "localhost"), deadline=1.5), workers=3)
    daemon = deployment.daemon
    began = time.monotonic()
    (answered, backend), (ignored, other) = [begin_request(daemon, server) for _ in range(2)]
    daemon.configure(gateway(address_of(server), deadline=60), workers=2)

    deployment.hand_over()

    backend.sendall(b"answer\n")
    assert read_line(answered) == "answer"
    assert read_line(ignored) == TOO_SLOW and time.monotonic() - began >= 1.5
    assert read_to_end(other) == (b"", "reset")


def test_a_stop_waits_for_the_answer_or_the_deadline_and_closes_the_backend_last(lulld, server):
    daemon = lulld(gateway(address_of(server), deadline=1, last_call=0), quiet=0)
    (answered, backend), (ignored, _) = [begin_request(daemon, server) for _ in range(2)]
    begin_stop(daemon)
    wait_for_channels(daemon, "reply", "reply", "others", "others")
    backend.sendall(b"answer\n")
    assert read_to_end(answered) == (b"answer\n", "eof")
    assert read_to_end(backend) == (b"", "eof")
    assert read_to_end(ignored) == (TOO_SLOW.encode() + b"\n", "eof")
    assert daemon.wait() == 0


def test_upgrades_under_load_open_no_new_connection_on_either_side(deploy, upstream):
    deployment = deploy("upgrade", gateway(f"127.0.0.1:{upstream(echo).port}", max_connections=6))
    senders = [Sender(deployment.daemon.connect(), lambda n: b"%d\n" % n, 4) for _ in range(6)]
    wait_until(lambda: all(each.answers for each in senders), "the first answers")
    for _ in range(5):
        deployment.hand_over()
    for each in senders:
        assert each.finish() == "done"
        assert list(map(int, each.answers)) == list(range(len(each.answers)))
    status = service_status(deployment.daemon, "gateway")
    assert (status["channels_accepted"], status["channels_outbound"]) == (6, 6)


@pytest.mark.plain
def test_a_channel_that_is_still_connecting_moves_with_what_was_written_to_it(deploy, server):
    filler = socket.create_connection(server.getsockname())  # The kernel now drops each SYN.
    deployment = deploy("upgrade", gateway(address_of(server)))
    client = deployment.daemon.connect()
    client.sendall(b"question\n")
    wait_for_channels(deployment.daemon, "reply", "connect")

    deployment.hand_over()

    server.accept(), filler.close()
    assert read_line(server.accept()[0]) == "question"


def test_a_backend_that_cannot_be_reached_or_breaks_is_an_answer(lulld, server, tmp_path):
    daemon = lulld(gateway(f"127.0.0.1:{free_port()}"))
    client = daemon.connect()
    assert ask(client, "question") == UNREACHABLE
    daemon.wait_log("cannot connect to 127.0.0.1:.*Connection refused")
    for backend in "no port", f"unix:{tmp_path}/absent":
        daemon.reload(gateway(backend))
        assert ask(client, "question") == UNREACHABLE

    daemon.reload(gateway(address_of(server), handshake_timeout=0.1))
    other, backend = begin_request(daemon, server)
    backend.close()
    assert read_line(other) == "error: the backend closed the connection"
    with socket.create_connection(server.getsockname()):
        assert ask(client, "question") == UNREACHABLE
    assert daemon.stop() == 0


def test_a_backend_on_a_unix_socket(deploy, tmp_path):
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as server:
        deployment = deploy("upgrade", gateway(f"unix:{tmp_path}/s"))
        client, backend = begin_request(deployment.daemon, server)
    deployment.hand_over()
    assert "unix:" in [c["peer"] for c in deployment.daemon.ctl_json("channels")["channels"]]
    backend.sendall(b"answer\n")
    assert read_line(client) == "answer"
