"""How lulld's time and memory grow with the number of its services."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from statistics import median

from harness.bench import Bench
from harness.loads import SMALL
from harness.machine import BenchError
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.server import wait_for_exit, wait_until
from harness.subjects import Lulld, Service, Setup, Shutdown

ROUNDS = 5
FEW, MANY = 25, 250
REQUEST = "A request of 64 B to one service, CPU µs"


def _measure(bench: Bench, build: Lulld, count: int) -> dict[str, float]:
    setup = Setup(Service.PROXY, shutdown=Shutdown(quiet_period_ms=0), services=count)
    with bench.serve(build, setup) as server:

        def cpu_ms(action: Callable[[], object]) -> float:
            before_ns = server.cpu_ns()
            action()
            return (server.cpu_ns() - before_ns) / 1e6

        def wall_ms(action: Callable[[], object]) -> float:
            began = time.monotonic()
            action()
            return (time.monotonic() - began) * 1000

        def reload() -> None:
            os.kill(server.main_pid(), signal.SIGHUP)
            wait_until(lambda: "reloaded" in server.log(), "the reload")

        def status() -> None:
            command = [build.lullctl, "-s", server.directory / "control", "status"]
            if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
                raise BenchError("lullctl status failed")

        def stop() -> None:
            pid = server.main_pid()
            server.begin_stop()
            if not wait_for_exit(pid, setup.shutdown.timeout_ms / 1000):
                raise BenchError(f"the stop did not end:\n{server.log()[-2000:]}")

        return {
            "The start, CPU ms": server.cpu_ns() / 1e6,
            "Resident memory, KiB": server.resident_bytes() / 1024,
            "A reload, CPU ms": cpu_ms(reload),
            "`lullctl status`, CPU ms": cpu_ms(status),
            REQUEST: bench.turn(server, SMALL).cpu_us_each,
            "An upgrade, ms": wall_ms(server.upgrade),
            "A stop, ms": wall_ms(stop),
        }


def run(bench: Bench) -> Table:
    table = Table(
        f"From {FEW} to {MANY} services",
        f"Proxy services with one upstream each. Medians of {bench.rounds(ROUNDS)} rounds, with "
        "the quartiles in brackets.",
        ["Subject", "Measure", f"At {FEW}", f"At {MANY}", "Ratio"],
    )
    for build in bench.builds():
        results = take_turns([FEW, MANY], lambda count: _measure(bench, build, count),
                             bench.rounds(ROUNDS))
        for measure in results[FEW][0]:
            few, many = ([each[measure] for each in results[count]] for count in (FEW, MANY))
            ratio = Ratio(many, few)
            table.add(build.name, measure, f"{median(few):,.1f}", f"{median(many):,.1f}", ratio)
            # A request is the same work at either size.
            limit = 1.1 if measure == REQUEST else MANY / FEW
            table.judge(f"{measure}, {build.name}", f"grew {ratio.median:.2f}×",
                        f"at most {limit:g}×", ratio.median <= limit)
    return table
