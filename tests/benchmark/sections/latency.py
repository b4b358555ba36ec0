"""Latency and the CPU time for a request at a fixed rate, well below what any subject can carry."""

from statistics import median

from harness.bench import Bench
from harness.loads import Load, Turn
from harness.report import Table
from harness.rounds import Ratio, summarise
from harness.subjects import Service, Setup, Subject

# A shared host stalls the whole machine for some milliseconds about once a second. In a longer turn
# that alone would decide the p99.
ROUNDS = 150
ROUNDS_PER_SERVER = 10
LOAD = Load(connections=64, rate_per_s=10_000, duration_ms=100)


def _measure(bench: Bench, service: Service) -> dict[Subject, list[Turn]]:
    """The servers are replaced often, so that no lucky process decides the result."""
    turns: dict[Subject, list[Turn]] = {subject: [] for subject in bench.subjects(service)}
    for left in range(bench.rounds(ROUNDS), 0, -ROUNDS_PER_SERVER):
        batch = bench.compare(Setup(service), LOAD, min(left, ROUNDS_PER_SERVER))
        for subject in turns:
            turns[subject] += batch[subject]
    return turns


def _judge(
    table: Table, what: str, p99s: dict[Subject, list[float]], build: Subject, peers: list[Subject]
) -> None:
    ratios = {peer: Ratio(p99s[build], p99s[peer]).median for peer in peers}
    better = max(ratios, key=ratios.__getitem__)
    table.judge(what, f"p99 {ratios[better]:.2f}× {better.name}'s", "at most 1×",
                ratios[better] <= 1)


def run(bench: Bench) -> Table:
    table = Table(
        "Latency and CPU time at a fixed rate",
        f"{LOAD.rate_per_s:,} requests of {LOAD.request_bytes} B a second over {LOAD.connections} "
        f"connections. CPU is the server's time for each request. Medians of "
        f"{bench.rounds(ROUNDS)} rounds of {LOAD.duration_ms} ms, with the quartiles in brackets.",
        ["Service", "Subject", "p50, µs", "p99, µs", f"p99, {bench.ratio_heading()}",
         "CPU, µs", f"CPU, {bench.ratio_heading()}"],
    )
    for service in (Service.ECHO, Service.PROXY):
        turns = _measure(bench, service)
        p99s = {subject: [turn.p99_ns / 1000 for turn in turns[subject]] for subject in turns}
        cpu_us = {subject: [turn.cpu_us_each for turn in turns[subject]] for subject in turns}
        for subject in turns:
            table.add(
                service.value,
                subject.name,
                f"{median(turn.p50_ns for turn in turns[subject]) / 1000:,.0f}",
                summarise(p99s[subject], ",.0f"),
                bench.ratio_to(subject, p99s),
                summarise(cpu_us[subject], ".1f"),
                bench.ratio_to(subject, cpu_us),
            )
        if peers := bench.peers(service):
            for build in bench.builds():
                _judge(table, f"{service.value}, {build.name}", p99s, build, peers)
    return table
