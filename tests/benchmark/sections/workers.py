"""lulld with one worker against lulld with two, both free to use the same two cores."""

from statistics import median

from harness.bench import Bench
from harness.loads import SMALL, Turn
from harness.machine import LOAD_CORE, server_cores
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.subjects import Service, Setup, Subject

ROUNDS = 7


def _measure(bench: Bench, build: Subject, service: Service) -> tuple[list[Turn], list[Turn]]:
    with (
        bench.serve(build, Setup(service, workers=1, cores=2)) as one,
        bench.serve(build, Setup(service, workers=2, cores=2)) as two,
    ):
        turns = take_turns([one, two], lambda each: bench.turn(each, SMALL), bench.rounds(ROUNDS))
    return turns[one], turns[two]


def run(bench: Bench) -> Table:
    table = Table(
        "One worker against two",
        "Round trips of 64 B a second over 64 connections.",
        ["Service", "Subject", "One worker", "Two workers", "Ratio", "Ratio per CPU second"],
    )
    if LOAD_CORE in server_cores(2):
        table.caption += (
            " The load generator shares one of the server's two cores, so this shows what a "
            "second worker costs, not how lulld scales."
        )
    for service in (Service.ECHO, Service.PROXY):
        for build in bench.builds():
            one, two = _measure(bench, build, service)
            table.add(
                service.value,
                build.name,
                f"{median(turn.per_wall_s for turn in one):,.0f}",
                f"{median(turn.per_wall_s for turn in two):,.0f}",
                Ratio([turn.per_wall_s for turn in two], [turn.per_wall_s for turn in one]),
                Ratio([turn.per_cpu_s for turn in two], [turn.per_cpu_s for turn in one]),
            )
    return table
