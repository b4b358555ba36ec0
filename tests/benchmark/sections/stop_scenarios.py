"""The situations of the stop comparison. Each starts a fresh server and says what a client saw."""

import contextlib
import random
import re
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Protocol

from harness.clients import REQUEST, connect, exchange, idle_connections, receive
from harness.server import Server
from harness.subjects import Shutdown
from harness.upstreams import CountingEcho, long_download, upstream

SHUTDOWN = Shutdown(quiet_period_ms=500, timeout_ms=4000)
CLIENTS = 100
BUSY_CLIENTS = 50
MIB = 1 << 20


class Start(Protocol):
    """Starts the subject under test."""

    def __call__(
        self, shutdown: Shutdown, upstream_port: int | None = None
    ) -> AbstractContextManager[Server]: ...


@dataclass(frozen=True)
class Outcome:
    text: str
    meets_target: bool


def _succeeds(attempt: Callable[[], bool]) -> bool:
    try:
        return attempt()
    except ConnectionError:
        return False


def slow_reader(start: Start) -> Outcome:
    payload = random.randbytes(24 * MIB)
    bytes_per_s = 12 * MIB
    received = bytearray()
    with (
        ThreadPoolExecutor() as pool,
        start(Shutdown(SHUTDOWN.quiet_period_ms, timeout_ms=10_000)) as server,
        connect(server.port) as connection,
    ):
        pool.submit(connection.sendall, payload)  # if it fails, the echo falls short
        received += receive(connection, 1)
        time.sleep(0.3)  # lets every buffer on the way fill
        server.begin_stop()
        with contextlib.suppress(ConnectionError):
            while len(received) < len(payload) and (part := connection.recv(65536)):
                received += part
                time.sleep(len(part) / bytes_per_s)
    if not payload.startswith(received):
        return Outcome("wrong bytes", False)
    if len(received) < len(payload):
        return Outcome(f"{100 * len(received) // len(payload)}% arrives", False)
    return Outcome("all arrives", True)


def accept_queue(start: Start) -> Outcome:
    with start(SHUTDOWN) as server, ExitStack() as stack:
        stack.enter_context(idle_connections(server.port, 1))  # proves that it is fully started
        server.signal_group(signal.SIGSTOP)
        connections = [stack.enter_context(connect(server.port)) for _ in range(CLIENTS)]
        for connection in connections:
            connection.sendall(REQUEST)
        # To the whole group, or a worker would empty the queue before its master told it to stop.
        server.signal_group(server.stop_signal)
        server.signal_group(signal.SIGCONT)
        answered = sum(
            _succeeds(lambda: receive(connection, len(REQUEST)) == REQUEST)
            for connection in connections
        )
    return Outcome(f"{answered} answered", answered == CLIENTS)


def _idle(start: Start, shutdown: Shutdown, expected_s: float) -> Outcome:
    with start(shutdown) as server, idle_connections(server.port, CLIENTS):
        # A connection is not idle until it has been silent that long.
        time.sleep(shutdown.quiet_period_ms / 1000)
        elapsed_s = server.time_stop()
    if elapsed_s is None:
        return Outcome("still running", False)
    return Outcome(f"gone in {elapsed_s:.2f} s", abs(elapsed_s - expected_s) <= 0.05)


def idle(start: Start) -> Outcome:
    shutdown = replace(SHUTDOWN, silence_ms=SHUTDOWN.quiet_period_ms)
    return _idle(start, shutdown, SHUTDOWN.quiet_period_ms / 1000)


def idle_by_default(start: Start) -> Outcome:
    return _idle(start, SHUTDOWN, SHUTDOWN.timeout_ms / 1000 * 4 / 5)


def _ask_until_closed(connection: socket.socket) -> tuple[int, bool]:
    """The replies received, and whether a reset ended them."""
    replies = 0
    try:
        while exchange(connection):
            replies += 1
    except ConnectionError:
        return replies, True
    return replies, False


def busy_clients(start: Start) -> Outcome:
    echo = CountingEcho()
    with (
        ThreadPoolExecutor(BUSY_CLIENTS) as pool,
        upstream(echo) as upstream_port,
        start(SHUTDOWN, upstream_port) as server,
        idle_connections(server.port, BUSY_CLIENTS) as connections,
    ):
        run_before = echo.requests_run
        clients = [pool.submit(_ask_until_closed, connection) for connection in connections]
        time.sleep(0.2)
        server.time_stop()
        replies, resets = map(sum, zip(*(client.result(timeout=5) for client in clients)))
        time.sleep(0.1)  # the upstream may not yet have read the last requests
        unanswered = echo.requests_run - run_before - replies
    return Outcome(f"{unanswered} unanswered, {resets} reset", unanswered == resets == 0)


def cut_download(start: Start) -> Outcome:
    with (
        upstream(long_download) as upstream_port,
        start(SHUTDOWN, upstream_port) as server,
        connect(server.port) as connection,
    ):
        connection.sendall(REQUEST)
        receive(connection, 1)
        server.begin_stop()
        deadline = time.monotonic() + 2 * SHUTDOWN.timeout_ms / 1000
        try:
            while connection.recv(MIB):
                if time.monotonic() > deadline:
                    return Outcome("never cut", False)
            ending = "looks complete"
        except ConnectionResetError:
            ending = "reset"
        status = server.exit_status()
        if re.search(r"stopped reason=.* channels_cut=1\b", server.log()):
            ending += ", reported"
    return Outcome(f"{ending}, exit {status}", (ending, status) == ("reset, reported", 75))


def reposting_task(start: Start) -> Outcome:
    limit_s = 10
    with (
        start(Shutdown(SHUTDOWN.quiet_period_ms, timeout_ms=2000)) as server,
        connect(server.port) as connection,
    ):
        connection.sendall(REQUEST)  # a handler may wait for input before it posts
        time.sleep(0.2)
        elapsed_s = server.time_stop(limit_s)
    if elapsed_s is None:
        return Outcome(f"still running after {limit_s} s", False)
    # An earlier exit would mean that no task was holding the stop.
    return Outcome(f"gone in {elapsed_s:.2f} s", 1.9 <= elapsed_s <= 2.1)


def upgrade(start: Start) -> Outcome:
    with start(SHUTDOWN) as server, idle_connections(server.port, CLIENTS) as connections:
        server.upgrade()
        kept = sum(_succeeds(lambda: exchange(connection)) for connection in connections)
    return Outcome(f"{kept} kept", kept == CLIENTS)
