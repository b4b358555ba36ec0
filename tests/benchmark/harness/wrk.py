"""One turn of wrk: keep-alive GET requests for a second."""

import re
import subprocess
from dataclasses import dataclass

from .https import client_environment
from .machine import HOST, LOAD_CORE, BenchError
from .server import Server


@dataclass(frozen=True)
class Rate:
    per_cpu_s: float
    per_wall_s: float


def run_turn(server: Server, scheme: str, connections: int) -> Rate:
    before_ns = server.cpu_ns()
    result = subprocess.run(
        ["taskset", "--cpu-list", str(LOAD_CORE), "wrk", "--threads=1", "--duration=1s",
         f"--connections={connections}", "--header=User-Agent: wrk", "--header=Accept: */*",
         f"{scheme}://{HOST}:{server.port}/"],
        capture_output=True, text=True, env=client_environment(),
    )
    found = re.search(r"([1-9]\d*) requests in.*Requests/sec: *([\d.]+)", result.stdout, re.DOTALL)
    if not found or re.search("Socket errors|Non-2xx", result.stdout):
        raise BenchError(f"{server.directory.name}: {result.stdout}{result.stderr}")
    return Rate(int(found[1]) * 1e9 / (server.cpu_ns() - before_ns), float(found[2]))
