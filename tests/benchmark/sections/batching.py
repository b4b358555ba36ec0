"""What submitting a turn's reads and writes through io_uring could gain on small messages."""

from contextlib import ExitStack
from statistics import median

from harness.bench import Bench
from harness.loads import SMALL
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.subjects import Floor, Ring, Service, Setup

ROUNDS = 15
WORTH_KEEPING = 1.10


def run(bench: Bench) -> Table:
    table = Table(
        "Batching with io_uring",
        "The floor with two `io_uring_enter` calls for each turn, against the floor with two "
        f"system calls for each message: 64 connections, 64 B, {bench.rounds(ROUNDS)} rounds. "
        f"Batching would be worth its code in lulld at {WORTH_KEEPING:.2f}.",
        ["Load", "Plain, per CPU second", "Batched, per CPU second", "Ratio"],
    )
    subjects = [Floor(bench.output.parent), Ring(bench.output.parent)]
    for service in Service.ECHO, Service.PROXY:
        with ExitStack() as stack:
            servers = [stack.enter_context(bench.serve(s, Setup(service))) for s in subjects]
            plain, batched = take_turns(
                servers, lambda server: bench.turn(server, SMALL).per_cpu_s, bench.rounds(ROUNDS)
            ).values()
        table.add(service.value.capitalize(), f"{median(plain):,.0f}", f"{median(batched):,.0f}",
                  Ratio(batched, plain))
    return table
