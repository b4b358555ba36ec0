"""Live TLS connections in upgrades, restarts and rollbacks."""

import contextlib
import hmac
import os
import random
import socket
from pathlib import Path

import pytest

from support.build import BUILD, RELEASE, SANITIZE, shim
from support.certificates import make_certificate
from support.config import ECHO, LINES, MIB, proxy_to
from support.daemon import fields
from support.deployment import NOBODY, Deployment
from support.handover_format import (
    CHANNEL, MUST_UNDERSTAND, STREAM, TRANSPORT, change, numbers, pack, unpack)
from support.handover_tap import Tap, edit_carrier
from support.procfs import processes
from support.sockets import exchange, fill, read_exactly, read_to_end
from support.status import buffered_bytes, channel_status, service_status, wait_for_channel
from support.tls_peer import ONE_OF_EACH_VERSION, SUITES, TlsPeer, connect_tls
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until

RELEASED = RELEASE / "build/lulld"
(VERSION, CIPHER, FRAGMENT_BYTES, READ_KEYS, WRITE_KEYS, _, _, OWES_KEY_UPDATE, INCOMPLETE, UNREAD,
 UNSENT, SEALED_SIZES, INPUT_STATE, OUTPUT_STATE) = (
    tag | MUST_UNDERSTAND for tag in range(0x411, 0x41f))
SERVER_NAME = 0x421
PROXY_HEADER = b"PROXY TCP4 127.0.0.2 127.0.0.1 1 2\r\n"

both_ways = pytest.mark.parametrize("way", ["upgrade", "restart"])
both_versions = pytest.mark.parametrize("suite", ONE_OF_EACH_VERSION)
needs_release = pytest.mark.skipif(not RELEASED.exists(), reason="the release's commit is not here")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can do this")


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The key that gives a service TLS."""
    return {"tls": make_certificate(tmp_path_factory.mktemp("certificate")).setting}


def hand_over_editing(deployment, edit):
    """A hand-over in which `edit` gets each TLS transport's fields, as a dict, to change."""
    def edit_transport(data):
        state = dict(unpack(data))
        edit(state)
        return pack(*state.items())

    def edit_message(message):
        if message.name == "channels":
            message.records = change(message.records, [CHANNEL, STREAM, TRANSPORT], edit_transport)

    if deployment.way == "upgrade":
        with Tap(deployment, edit_message):
            deployment.begin()
            deployment.finish()
    else:
        assert deployment.manager.stop_for_restart() == 0
        edit_carrier(deployment.manager, edit_message)
        deployment.manager.start()


def move(deployment):
    """Hands over, and returns the TLS state of each channel that moved."""
    states = []
    hand_over_editing(deployment, states.append)
    assert not deployment.daemon.grep("^(error|warning)")
    return states


def assert_ends_in_order(client):
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client) == (b"", "eof")


# ---- Under load ----

@pytest.mark.parametrize("way, count", [("upgrade", 100), ("restart", 5)])
def test_streams_of_every_suite_survive(deploy, upstream, tls, cleanup, way, count):
    deployment = deploy(way, {**ECHO, **tls}, proxy_to(upstream(echo), **tls))
    daemon = deployment.daemon
    clients = [connect_tls(daemon, name, suite) for name in ("echo", "proxy") for suite in SUITES]
    flows = [Flow(client, client, read_pause=0, write_pause=0.02) for client in clients]
    clients += [connect_tls(daemon, *pair) for pair in zip(("echo", "proxy"), ONE_OF_EACH_VERSION)]
    flows += [Flow(client, client) for client in clients[-2:]]  # These keep every buffer full.
    for flow in flows:
        cleanup.enter_context(flow)

    for _ in range(count // 5 if SANITIZE else count):
        deployment.hand_over()
        assert not daemon.grep("^(warning|error)")

    for flow in flows:
        flow.wait_for_progress()
    for flow in flows:
        flow.finish()
    assert processes(daemon) == [daemon.pid]
    for name in "echo", "proxy":
        assert service_status(daemon, name).items() >= {
            "tls_handshakes": len(clients) // 2, "channels_cut": 0, "channels_aborted": 0}.items()
    print(f"{sum(flow.progress for flow in flows)} blocks")


# ---- At any byte ----

@both_ways
def test_it_moves_after_each_byte_of_a_record(deploy, tls, way):
    deployment = deploy(way, {**ECHO, **tls})
    daemon = deployment.daemon
    halves = []
    for suite in ONE_OF_EACH_VERSION:
        for cut in range(1, len(connect_tls(daemon, suite=suite).seal(b"abc"))):
            client = exchange(connect_tls(daemon, suite=suite))
            record = client.seal(b"abc")
            client.raw.sendall(record[:cut])
            halves.append((client, record[:cut], record[cut:]))
    sent_bytes = sum(len(start) for _, start, _ in halves)
    wait_until(lambda: buffered_bytes(daemon) >= sent_bytes, "lulld to read")

    states = move(deployment)

    assert sorted(state[INCOMPLETE] for state in states if INCOMPLETE in state) == sorted(
        start for _, start, _ in halves)
    for client, _, rest in halves:
        client.raw.sendall(rest)
        assert read_exactly(client, 3) == b"abc"
        assert_ends_in_order(client)


@both_ways
@both_versions
def test_it_moves_with_ciphertext_that_is_unsent(deploy, upstream, tls, way, suite):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend, **tls))
    client, server = connect_tls(deployment.daemon, suite=suite), backend.accept()
    sent = fill(server, random.randbytes(MIB) * 32)
    server.shutdown(socket.SHUT_WR)

    [state] = move(deployment)

    assert state[UNSENT]
    assert read_to_end(client) == (sent, "eof")
    assert service_status(deployment.daemon, "proxy")["bytes_sent"] == len(sent)


@both_ways
def test_it_moves_with_plaintext_that_is_unread(deploy, upstream, tls, way):
    """The proxy only peeks at the request of a client that it holds."""
    backend = upstream()
    deployment = deploy(way, proxy_to(backend, protocol="http", hold_timeout=60, **tls))
    daemon = deployment.daemon
    request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
    daemon.ctl_ok("drain", "proxy", backend.address)
    client = connect_tls(daemon)
    client.sendall(request)
    wait_until(lambda: buffered_bytes(daemon) >= len(request), "lulld to peek")

    [state] = move(deployment)

    assert state[UNREAD] == request
    daemon.ctl_ok("resume", "proxy", backend.address)
    while not (server := backend.accept()).recv(1, socket.MSG_PEEK):
        server.close()  # It was the check that the upstream is ready.
    assert read_exactly(server, len(request)) == request


@pytest.mark.plain
@both_ways
@both_versions
def test_it_moves_while_close_notify_waits_for_room(managed, upstream, tls, way, suite):
    backend = upstream()
    manager = managed(proxy_to(backend, **tls))
    daemon = manager.daemon
    deployment = Deployment(daemon, manager, way, prefix=[
        "env", f"LD_PRELOAD={shim('full_socket')}", f"FULL_SOCKET={daemon.directory}"])
    client, server = connect_tls(daemon, suite=suite), backend.accept()
    server.sendall(b"all")
    assert read_exactly(client, 3) == b"all"
    (daemon.directory / str(daemon.pid)).touch()
    server.shutdown(socket.SHUT_WR)
    daemon.wait_log("^no room")

    [state] = move(deployment)

    assert state[UNSENT] and state[OUTPUT_STATE] == numbers(1)
    assert read_to_end(client) == read_to_end(client.raw) == (b"", "eof")
    client.sendall(b"thanks")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == (b"thanks", "eof")


@both_ways
@both_versions
def test_it_moves_after_either_side_has_half_closed(deploy, upstream, tls, way, suite):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend, **tls))
    pairs = [(connect_tls(deployment.daemon, suite=suite), backend.accept()) for _ in range(2)]
    pairs[1] = pairs[1][::-1]
    for finished, talking in pairs:
        finished.shutdown(socket.SHUT_WR)
        assert read_to_end(talking) == (b"", "eof")

    assert len(move(deployment)) == 2

    for finished, talking in pairs:
        talking.sendall(b"the rest")
        talking.shutdown(socket.SHUT_WR)
        assert read_to_end(finished) == (b"the rest", "eof")


@both_ways
def test_it_moves_after_a_key_update_and_while_it_owes_one(deploy, tls, way):
    deployment = deploy(way, {**LINES, **tls})
    daemon = deployment.daemon
    answered, owed = connect_tls(daemon), connect_tls(daemon, suite="1.3-aes256")
    answered.update_keys()
    exchange(answered)
    owed.update_keys()
    owed.sendall(b"hel")
    wait_until(lambda: service_status(daemon, "echo")["bytes_received"] == 9, "lulld to read")

    assert sorted(OWES_KEY_UPDATE in state for state in move(deployment)) == [False, True]

    exchange(owed, b"lo\n", b"hello\n")
    for client in answered, owed:
        exchange(client).update_keys()
        assert_ends_in_order(exchange(client))


# ---- Before the handshake has ended ----

@both_ways
@pytest.mark.parametrize("stage", ["1.3-aes128", "1.2-aes128", "proxy_header"])
def test_one_in_its_handshake_moves_when_that_ends(deploy, tls, way, stage):
    behind = stage == "proxy_header"
    deployment = deploy(way, {**ECHO, **tls, "accept_proxy_protocol": behind,
                              "handshake_timeout": 60}, timeout=60)
    daemon = deployment.daemon
    if behind:
        client = TlsPeer(daemon.connect())
        client.raw.sendall(PROXY_HEADER)
        wait_until(lambda: "127.0.0.2:1" in daemon.ctl_ok("channels"), "the header to be read")
    else:
        client = TlsPeer(daemon.connect(), stage).send_hello()
        assert client.raw.recv(1, socket.MSG_PEEK)

    deployment.begin()
    daemon.wait_log(r"^(handed over pid=\d+|stored) channels=0\b")
    client.handshake()

    assert deployment.finish() == 0 and deployment.report["channels_closed"] == 0
    exchange(client)
    assert not behind or "127.0.0.2:1" in daemon.ctl_ok("channels")
    assert service_status(daemon, "echo")["tls_handshakes"] == 1


@both_ways
def test_a_silent_one_moves_at_once(deploy, tls, way):
    deployment = deploy(way, {**ECHO, **tls, "handshake_timeout": 60}, timeout=60)
    daemon = deployment.daemon
    polite, plain = daemon.connect(), daemon.connect()
    for client in polite, plain:
        wait_for_channel(daemon, client, "handshake")

    deployment.hand_over()

    exchange(TlsPeer(polite).handshake())
    plain.sendall(b"in the clear\n")
    assert b"clear" not in read_to_end(plain)[0]


# ---- What else moves ----

@both_ways
def test_a_ticket_outlasts_the_process_that_gave_it(deploy, tls, way):
    deployment = deploy(way, {**ECHO, **tls})
    daemon = deployment.daemon
    first = {suite: exchange(connect_tls(daemon, suite=suite)) for suite in SUITES}

    deployment.hand_over()
    deployment.hand_over()
    resumed = [connect_tls(daemon, suite=suite, resuming=first[suite]) for suite in SUITES]
    assert all(exchange(client).resumed for client in resumed)
    deployment.hand_over()

    for client in resumed:
        exchange(client)
    assert service_status(daemon, "echo")["tls_handshakes_resumed"] == len(SUITES)


@both_ways
def test_the_log_still_has_what_was_agreed(deploy, tls, way):
    deployment = deploy(way, {**ECHO, **tls, "alpn": ["chat"], "log_connections": True})
    daemon = deployment.daemon
    client = exchange(connect_tls(daemon, suite="1.2-chacha20", server_name="localhost",
                                  alpn="chat"))

    deployment.hand_over()

    assert_ends_in_order(exchange(client))
    assert fields(daemon.wait_log("^connection ")).items() >= {
        "tls": "1.2", "cipher": "ChaCha20-Poly1305", "server_name": "localhost", "alpn": "chat",
        "bytes_received": 12, "bytes_sent": 12}.items()


@both_ways
def test_a_connection_stays_encrypted_when_the_new_config_has_no_tls(deploy, tls, way):
    deployment = deploy(way, {**ECHO, **tls})
    client = exchange(connect_tls(deployment.daemon))
    deployment.daemon.configure(ECHO)

    deployment.hand_over()

    assert_ends_in_order(exchange(client))
    exchange(deployment.daemon.connect())


# ---- The first release ----

@pytest.mark.plain
@needs_release
@both_ways
def test_in_a_rollback_they_drain_in_the_old_process(deploy, tls, way):
    other = {**ECHO, "name": "plain"}
    deployment = deploy(way, {**LINES, **tls}, other, timeout=60)
    daemon = deployment.daemon
    plain = exchange(daemon.connect("plain"))
    idle = exchange(connect_tls(daemon))
    halfway = exchange(connect_tls(daemon, suite="1.2-aes128"), b"one\ntw", b"one\n")
    daemon.configure(LINES, other)
    deployment.install(RELEASED)

    deployment.begin()

    daemon.wait_log("^warning: echo: a channel cannot be handed over")
    daemon.wait_log(r"^(handed over pid=\d+|stored) channels=1\b")
    halfway.sendall(b"o\n")
    assert read_to_end(halfway) == (b"two\n", "eof")
    assert read_to_end(idle) == (b"", "eof")
    halfway.close()
    idle.close()
    assert deployment.finish() == 0
    assert deployment.report.items() >= {"channels_closed": 2, "channels_cut": 0}.items()
    exchange(plain)


@pytest.mark.plain
@needs_release
@both_ways
def test_an_upgrade_that_brings_tls_keeps_the_plain_channels(deploy, upstream, tls, way):
    proxy = proxy_to(upstream(echo))
    deployment = deploy(way, ECHO, proxy, binary=RELEASED)
    daemon = deployment.daemon
    clients = [exchange(daemon.connect(name)) for name in ("echo", "proxy")]
    daemon.configure({**ECHO, **tls}, {**proxy, **tls})
    deployment.install(BUILD / "lulld")

    deployment.hand_over()
    clients += [exchange(connect_tls(daemon, name)) for name in ("echo", "proxy")]
    deployment.hand_over()

    for client in clients:
        assert_ends_in_order(exchange(client))


# ---- Damage ----

def keep_only(*tags):
    return lambda state: [state.pop(tag) for tag in set(state) - set(tags)]


DAMAGE = [
    lambda state: state.pop(VERSION),
    lambda state: state.pop(READ_KEYS),
    lambda state: state.pop(WRITE_KEYS),
    lambda state: state.update({VERSION: numbers(0x302)}),
    lambda state: state.update({VERSION: b"\3"}),
    lambda state: state.update({CIPHER: numbers(3)}),
    lambda state: state.update({FRAGMENT_BYTES: numbers(1)}),
    lambda state: state.update({WRITE_KEYS: state[WRITE_KEYS][:-1]}),
    lambda state: state.update({READ_KEYS: state[READ_KEYS] + b"x"}),
    lambda state: state.update({INCOMPLETE: bytes(1 << 15)}),
    lambda state: state.update({SEALED_SIZES: b"odd"}),
    lambda state: state.update({INPUT_STATE: numbers(5)}),
    lambda state: state.update({OUTPUT_STATE: numbers(3)}),
    keep_only(VERSION),
    keep_only(SERVER_NAME)]


@both_ways
def test_damaged_state_cuts_its_channel_and_nothing_is_sent(deploy, upstream, tls, way):
    backend = upstream()
    deployment = deploy(way, proxy_to(backend, **tls))
    daemon = deployment.daemon
    pairs = []
    for name in [*range(len(DAMAGE)), "whole"]:
        client, server = connect_tls(daemon, server_name=str(name)), backend.accept()
        server.sendall(b"hello")
        assert read_exactly(client, 5) == b"hello"
        pairs.append((client, server))

    def damage(state):
        if state[SERVER_NAME] != b"whole":
            number = int(state[SERVER_NAME])
            _, server = pairs[number]
            server.sendall(b"secret")
            DAMAGE[number](state)

    hand_over_editing(deployment, damage)

    whole, its_server = pairs.pop()
    assert [read_to_end(client.raw) for client, _ in pairs] == [(b"", "reset")] * len(pairs)
    for _, server in pairs:
        assert read_to_end(server) == (b"", "reset")
    assert service_status(daemon, "proxy")["channels_cut"] == len(DAMAGE)
    assert len(daemon.grep("^warning: proxy: .*could not be restored")) == len(DAMAGE)
    its_server.sendall(b"secret")
    assert read_exactly(whole, 6) == b"secret"


# ---- Keys in memory ----

def is_dumpable(pid):
    """The kernel gives these files to root if it is not."""
    return os.stat(f"/proc/{pid}/mem").st_uid != 0


@pytest.mark.plain
def test_a_process_that_has_keys_is_not_dumpable(deploy):
    deployment = deploy("restart_unprivileged" if os.geteuid() == 0 else "restart", ECHO)
    daemon = deployment.daemon
    certificate = make_certificate(daemon.directory)
    if os.geteuid() == 0:
        os.chown(certificate.key, NOBODY, NOBODY)
    assert is_dumpable(daemon.pid)

    daemon.reload({**ECHO, "tls": certificate.setting})
    assert not is_dumpable(daemon.pid)

    client = exchange(connect_tls(daemon))
    daemon.configure(ECHO)
    deployment.hand_over()
    exchange(client)
    assert not is_dumpable(daemon.pid)


def key_material(client):
    """The traffic secrets of TLS_AES_128_GCM_SHA256, and their keys: RFC 8446 section 7.3."""
    material = {}
    for side in "CLIENT", "SERVER":
        secret = material[f"{side} secret"] = client.secrets[f"{side}_TRAFFIC_SECRET_0"]
        material[f"{side} key"] = hmac.digest(secret, b"\0\x10\x09tls13 key\0\x01", "sha256")[:16]
    return material


def found_in_memory(pid, material):
    """The names of those that are anywhere in the process's writable memory."""
    found = set()
    try:
        memory = open(f"/proc/{pid}/mem", "rb", buffering=0)
    except PermissionError:
        pytest.skip("another process's memory cannot be read here")
    with memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, rights = line.split()[:2]
            start, end = (int(address, 16) for address in addresses.split("-"))
            with contextlib.suppress(OSError):
                data = os.pread(memory.fileno(), end - start, start) if "rw" in rights else b""
                found |= {name for name, value in material.items() if value in data}
    return found


@pytest.mark.plain
@needs_root
def test_the_keys_of_a_connection_that_has_closed_are_wiped(lulld, tls):
    daemon = lulld({**ECHO, **tls}, workers=1)
    client = exchange(connect_tls(daemon))
    material = key_material(client)
    assert found_in_memory(daemon.pid, material) == set(material)

    assert_ends_in_order(client)
    wait_until(lambda: not channel_status(daemon, client), "the channel to close")

    assert found_in_memory(daemon.pid, material) == set()


@pytest.mark.plain
@needs_root
def test_the_keys_of_a_connection_that_has_moved_are_wiped(deploy, tls):
    deployment = deploy("upgrade", {**ECHO, **tls}, {**LINES, "name": "old"}, workers=1, timeout=60)
    daemon = deployment.daemon
    client = exchange(connect_tls(daemon))
    material = key_material(client)
    leftover = exchange(daemon.connect("old"), b"one\ntw", b"one\n")
    daemon.configure({**ECHO, **tls})

    deployment.begin()
    assert channel_status(daemon, leftover)["pid"] == deployment.old_pid

    assert found_in_memory(deployment.old_pid, material) == set()
    assert found_in_memory(daemon.pid, material) == set(material)
    assert_ends_in_order(exchange(client))
    wait_until(lambda: not channel_status(daemon, client), "the channel to close")
    assert found_in_memory(daemon.pid, material) == set()
