"""How the cost of following a protocol grows with the depth of a client's pipeline."""

import re
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from harness.bench import Bench
from harness.clients import connect
from harness.machine import BenchError
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.server import Server
from harness.subjects import SMALL_BODY, Lulld, Service, Setup
from support.real_servers import Redis

ROUNDS = 5
DEPTHS = [16, 160, 1600]
CONNECTIONS = 16
TURN_S = 0.3


@dataclass(frozen=True)
class Protocol:
    service: Service
    request: bytes
    reply_mark: bytes  # each reply has it once, and ends with it


HTTP = Protocol(Service.HTTP, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", SMALL_BODY.encode())
REDIS = Protocol(Service.REDIS, b"*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n", f"{SMALL_BODY}\r\n".encode())


def _read_replies(connection: socket.socket, protocol: Protocol, depth: int) -> None:
    replies, rest = 0, b""
    while replies < depth:
        if not (part := connection.recv(1 << 20)):
            raise BenchError("a pipeline's connection was closed")
        *whole, rest = (rest + part).split(protocol.reply_mark)
        replies += len(whole)


def _check_followed(build: Lulld, server: Server) -> None:
    """A connection that lulld had given up following would cost less."""
    status = subprocess.run([build.lullctl, "-s", server.directory / "control", "status", "--json"],
                            capture_output=True, text=True).stdout
    if set(re.findall(r'"channels_not_followed": ?(\d+)', status)) != {"0"}:
        raise BenchError(f"lulld stopped following a pipeline:\n{server.log()[-2000:]}")


def _turn(bench: Bench, build: Lulld, protocol: Protocol, upstream_port: int,
          depth: int) -> tuple[float, float]:
    """The CPU time for one pipeline in µs, and a fresh server's peak memory in KiB."""
    with ExitStack() as stack:
        server = stack.enter_context(
            bench.serve(build, Setup(protocol.service, upstream_port=upstream_port)))
        connections = [stack.enter_context(connect(server.port)) for _ in range(CONNECTIONS)]

        def exchange() -> None:
            for connection in connections:
                connection.sendall(protocol.request * depth)
            for connection in connections:
                _read_replies(connection, protocol, depth)

        exchange()
        pipelines, before_ns, deadline = 0, server.cpu_ns(), time.monotonic() + TURN_S
        while time.monotonic() < deadline:
            exchange()
            pipelines += CONNECTIONS
        result = (server.cpu_ns() - before_ns) / 1000 / pipelines, server.peak_bytes() / 1024
        _check_followed(build, server)
        return result


def _add_rows(table: Table, bench: Bench, build: Lulld, protocol: Protocol, port: int) -> None:
    turns = take_turns(DEPTHS, lambda depth: _turn(bench, build, protocol, port, depth),
                       bench.rounds(ROUNDS))
    for before, depth in zip([None, *DEPTHS], DEPTHS):
        cells: list[object] = []
        for position, measure in enumerate(["CPU time", "memory"]):
            values = [turn[position] for turn in turns[depth]]
            ratio = before and Ratio(values, [turn[position] for turn in turns[before]])
            cells += [f"{median(values):,.0f}", ratio or ""]
            if ratio:
                table.judge(f"{protocol.service.value} at {depth:,}, {measure}, {build.name}",
                            f"grew {ratio.median:.1f}×", f"at most {depth // before}×",
                            ratio.median <= depth / before)
        table.add(protocol.service.value, build.name, f"{depth:,}", *cells)


def run(bench: Bench) -> Table:
    table = Table(
        "Deeper pipelines",
        f"{CONNECTIONS} clients each send that many requests for 64 B at once, and then read the "
        f"replies. Each ratio is to the row above. Medians of {bench.rounds(ROUNDS)} rounds, with "
        "the quartiles in brackets.",
        ["`protocol`", "Subject", "Depth", "CPU for a pipeline, µs", "Ratio", "Peak memory, KiB",
         "Ratio"],
    )
    with bench.http_origin() as origin, Redis() as redis:
        redis.command("SET", "key", SMALL_BODY)
        for protocol, port in (HTTP, origin.port), (REDIS, redis.port):
            for build in bench.builds():
                _add_rows(table, bench, build, protocol, port)
    return table
