"""Latency at a fixed rate, well below what any subject can carry."""

from statistics import median

from harness.bench import Bench
from harness.loads import Load
from harness.report import Table, verdict
from harness.rounds import Ratio
from harness.subjects import Service, Setup, Subject

ROUNDS = 31
LOAD = Load(connections=64, rate_per_s=10_000)


def _judge(p99s: dict[Subject, list[float]], build: Subject, peers: list[Subject]) -> str:
    ratios = {peer: Ratio(p99s[build], p99s[peer]).median for peer in peers}
    better = max(ratios, key=ratios.__getitem__)
    return f"p99 {ratios[better]:.2f}× {better.name}'s, target at most 1×: " + verdict(
        ratios[better] <= 1
    )


def run(bench: Bench) -> Table:
    table = Table(
        "Latency",
        f"{LOAD.rate_per_s:,} requests of {LOAD.request_bytes} B a second over {LOAD.connections} "
        f"connections. Medians of {bench.rounds(ROUNDS)} rounds.",
        ["Service", "Subject", "p50, µs", "p99, µs", "Result"],
    )
    for service in (Service.ECHO, Service.PROXY):
        # Fresh servers for each round: two processes of one program can differ twofold in p99.
        rounds = [bench.compare(Setup(service), LOAD, 1) for _ in range(bench.rounds(ROUNDS))]
        turns = {subject: [each[subject][0] for each in rounds] for subject in rounds[0]}
        p99s = {subject: [turn.p99_ns / 1000 for turn in turns[subject]] for subject in turns}
        peers = bench.peers(service)
        for subject in turns:
            table.add(
                service.value,
                subject.name,
                f"{median(turn.p50_ns for turn in turns[subject]) / 1000:,.0f}",
                f"{median(p99s[subject]):,.0f}",
                _judge(p99s, subject, peers) if peers and subject in bench.builds() else "",
            )
    return table
