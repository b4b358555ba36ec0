"""The longest pause that a client sees while lulld hands its connections to a new process."""

import time
from statistics import median

from harness.bench import Bench
from harness.loads import Load
from harness.machine import BenchError
from harness.report import Table
from harness.rounds import take_turns
from harness.subjects import Service, Setup, Subject

ROUNDS = 5
FEW, MANY = 500, 5000
RATE_PER_S = 5000
WINDOW_MS = 1000
LEAD_S = 0.1
TARGET_MS = 100


def _longest_wait_ms(bench: Bench, build: Subject, connections: int, upgrading: bool) -> float:
    load = Load(connections, duration_ms=WINDOW_MS, rate_per_s=RATE_PER_S)
    with bench.serve(build, Setup(Service.PROXY)) as server:

        def upgrade() -> None:
            window_end = time.monotonic() + WINDOW_MS / 1000
            time.sleep(LEAD_S)
            server.upgrade()
            if time.monotonic() > window_end:
                raise BenchError(f"the upgrade outlasted the {WINDOW_MS} ms that were watched")

        return bench.turn(server, load, upgrade if upgrading else None).max_ns / 1e6


def run(bench: Bench) -> Table:
    table = Table(
        "The pause in an upgrade",
        f"The longest wait for a reply, in ms, with {RATE_PER_S:,} requests a second spread over "
        f"all the proxied connections. {bench.rounds(ROUNDS)} upgrades at each size.",
        ["Subject", "Connections", "No upgrade", "Median upgrade", "Worst upgrade",
         f"Median ÷ median at {FEW:,}"],
    )
    for build in bench.builds():
        pauses_ms = take_turns(
            [FEW, MANY], lambda count: _longest_wait_ms(bench, build, count, upgrading=True),
            bench.rounds(ROUNDS),
        )
        growth = median(pauses_ms[MANY]) / median(pauses_ms[FEW])
        for count, pauses in pauses_ms.items():
            table.add(
                build.name,
                f"{count:,}",
                f"{_longest_wait_ms(bench, build, count, upgrading=False):.1f}",
                f"{median(pauses):.1f}",
                f"{max(pauses):.1f}",
                f"{growth:.1f}" if count == MANY else "",
            )
            table.judge(f"{count:,} connections, {build.name}", f"{median(pauses):.1f} ms",
                        f"under {TARGET_MS} ms", median(pauses) < TARGET_MS)
        table.judge(f"From {FEW:,} to {MANY:,}, {build.name}", f"grew {growth:.1f}×",
                    f"at most {MANY // FEW}×", growth <= MANY / FEW)
    return table
