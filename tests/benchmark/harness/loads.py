"""The loads, and one turn of the load generator with one of them."""

import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .machine import BenchError
from .server import Server

# Every closed connection holds a port in TIME_WAIT, and loopback may reuse it only after a second.
# connect() slows sharply once about 14,000 are held for one destination, so a turn of reconnecting
# stays well below that, and a subject rests before its next.
RECONNECTS_PER_TURN = 8000
RECONNECT_ROUND_S = 1.7


@dataclass(frozen=True)
class Load:
    connections: int
    request_bytes: int = 64
    duration_ms: int = 500
    rate_per_s: int = 0  # 0 is as fast as the server answers
    reconnect: bool = False
    spool: bool = False

    def arguments(self) -> list[str]:
        words = ["--connections", self.connections, "--bytes", self.request_bytes,
                 "--duration-ms", self.duration_ms]
        if self.rate_per_s:
            words += ["--rate", self.rate_per_s]
        if self.reconnect:
            words += ["--reconnect", "--max-round-trips", RECONNECTS_PER_TURN]
        if self.spool:
            words += ["--spool"]
        return [str(word) for word in words]


SMALL = Load(connections=64)
MANY = Load(connections=2000)
BULK = Load(connections=4, request_bytes=1 << 20)
RECONNECT = Load(connections=16, reconnect=True)


@dataclass(frozen=True)
class Turn:
    """What the load generator measured. The latencies are 0 unless the load has a rate."""

    round_trips: int
    all_round_trips: int  # those before and after the measured window too
    wall_ns: int
    cpu_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int

    @property
    def per_cpu_s(self) -> float:
        return self.round_trips * 1e9 / self.cpu_ns

    @property
    def cpu_us_each(self) -> float:
        return self.cpu_ns / 1000 / self.round_trips

    @property
    def per_wall_s(self) -> float:
        return self.round_trips * 1e9 / self.wall_ns


def run_turn(
    program: Path, server: Server, load: Load, meanwhile: Callable[[], None] | None = None,
    wrapper: Sequence[str] = (),
) -> Turn:
    """Run one turn, calling `meanwhile` as its window opens.

    `meanwhile` may replace the server's process, so CPU time is not measured beside it.
    `wrapper` is a command that runs the generator.
    """
    command = [*wrapper, str(program), "--port", str(server.port), *load.arguments()]
    if meanwhile is None:
        command += ["--pid", str(server.serving_pid())]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as generator:
        assert generator.stdout is not None
        output = generator.stdout.readline()
        if meanwhile is not None and output == "measuring\n":
            meanwhile()
        output += generator.stdout.read()
    last_line = output.strip().rpartition("\n")[2]
    if generator.returncode != 0:
        raise BenchError(f"{server.directory.name}: {last_line}\n{server.log()[-2000:]}")
    return Turn(**json.loads(last_line))
