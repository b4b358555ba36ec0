"""The machine that the benchmark runs on: its cores, its ports and its description."""

import os
import platform
import re
import resource
import socket
from pathlib import Path

HOST = "127.0.0.1"
DESCRIPTORS_NEEDED = 19_500  # a proxy that holds 9,000 connections, and its spares

_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE = _CORES[-1]


class BenchError(Exception):
    """A measurement could not be made."""


def prepare() -> None:
    """Move this process, and so the load and the upstreams it starts, off the server's core."""
    if len(_CORES) < 2:
        raise BenchError("the benchmark needs two cores")
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard_limit < DESCRIPTORS_NEEDED:
        raise BenchError(f"the benchmark needs {DESCRIPTORS_NEEDED} descriptors (ulimit -Hn)")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    os.sched_setaffinity(0, {LOAD_CORE})


def server_cores(count: int) -> list[int]:
    """The cores for a server. They include the load's only if there are too few others."""
    return _CORES[:count]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    algorithm = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (f"{processor}, {len(_CORES)} cores, Linux {platform.release()}, "
            f"congestion control `{algorithm}`")
