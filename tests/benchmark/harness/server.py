"""One running server: pinned to its cores, in a process group of its own, and killed on exit."""

import contextlib
import ctypes
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from .machine import HOST, BenchError

PATIENCE_S = 20.0


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(0.01)


def wait_for_exit(pid: int, limit_s: float) -> bool:
    """Whether the process ended in time. Unlike Popen.wait() this does not poll, so it is exact."""
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return bool(poller.poll(limit_s * 1000))
    finally:
        os.close(descriptor)


class Server:
    """A server of one process. Entering it as a context starts it and waits until it serves."""

    stop_signal = signal.SIGTERM
    upgrade_signal = signal.SIGUSR2

    def __init__(self, command: list[str], port: int, directory: Path, cores: list[int]) -> None:
        self.port = port
        self.directory = directory
        self._command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]

    def __enter__(self) -> Self:
        with open(self.directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        try:
            wait_until(self._has_started, f"{self._command[3]} to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.signal_group(signal.SIGKILL)
        self._process.wait()

    def _has_started(self) -> bool:
        if self._process.poll() is not None:
            raise BenchError(f"{self._command[3]} exited at its start:\n{self.log()}")
        return self._is_ready()

    def _is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def main_pid(self) -> int:
        """The process that an operator signals."""
        return self._process.pid

    def serving_pid(self) -> int:
        """The process that holds the connections."""
        return self.main_pid()

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def resident_bytes(self) -> int:
        # smaps_rollup walks the page tables; the counters in status and statm lag.
        text = Path(f"/proc/{self.serving_pid()}/smaps_rollup").read_text()
        return int(re.findall(r"^Rss:\s*(\d+) kB", text, re.MULTILINE)[0]) * 1024

    def peak_bytes(self) -> int:
        text = Path(f"/proc/{self.serving_pid()}/status").read_text()
        return int(re.findall(r"^VmHWM:\s*(\d+) kB", text, re.MULTILINE)[0]) * 1024

    def cpu_ns(self) -> int:
        """The CPU time so far of all the serving process's threads, also those that ended."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.serving_pid(), ctypes.byref(clock)) != 0:
            raise BenchError(f"the server's process is gone:\n{self.log()[-2000:]}")
        return time.clock_gettime_ns(clock.value)

    def signal_group(self, number: int) -> None:
        os.killpg(self._process.pid, number)

    def begin_stop(self) -> None:
        os.kill(self.main_pid(), self.stop_signal)

    def exit_status(self, limit_s: float = PATIENCE_S) -> int | None:
        """Wait for the process first started; None if it outlasts the limit."""
        return self._process.wait() if wait_for_exit(self._process.pid, limit_s) else None

    def time_stop(self, limit_s: float = PATIENCE_S) -> float | None:
        """Seconds from the graceful signal to the exit; None if it outlasts the limit."""
        began = time.monotonic()
        self.begin_stop()
        return None if self.exit_status(limit_s) is None else time.monotonic() - began

    def upgrade(self) -> None:
        """Have a new process take over, and wait until the old one is gone."""
        old_pid = self.serving_pid()
        os.kill(self.main_pid(), self.upgrade_signal)
        if not wait_for_exit(old_pid, PATIENCE_S):
            raise BenchError(f"the old process outlived the upgrade:\n{self.log()}")


class MasterServer(Server):
    """A server whose master process leaves the connections to one child."""

    def _children(self) -> list[int]:
        listing = subprocess.run(["pgrep", "-P", str(self.main_pid())], capture_output=True)
        return [int(pid) for pid in listing.stdout.split()]

    def _is_ready(self) -> bool:
        return len(self._children()) == 1 and super()._is_ready()

    def serving_pid(self) -> int:
        return self._children()[0]
