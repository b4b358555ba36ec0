"""Round trips per second of the server's CPU time, under six loads. Also draws the chart."""

from dataclasses import dataclass
from statistics import median

from harness import chart
from harness.bench import Bench
from harness.loads import BULK, RECONNECT, SMALL, Load, Turn
from harness.report import NOT_MEASURED, Table, verdict
from harness.rounds import Ratio
from harness.subjects import Floor, Service, Setup, Subject

ROUNDS = 15
CHART = "benchmark.svg"

Rates = dict[Subject, list[float]]


@dataclass(frozen=True)
class Case:
    title: str
    service: Service
    load: Load
    target_of_peer: float
    target_of_floor: float | None = None


CASES = {
    "echo-small": Case("Echo, 64 connections, 64 B", Service.ECHO, SMALL, 1.25, 0.90),
    "echo-bulk": Case("Echo, 4 connections, 1 MiB", Service.ECHO, BULK, 1.3),
    "echo-connect": Case("Echo, a connection for each request", Service.ECHO, RECONNECT, 1.25),
    "proxy-small": Case("Proxy, 64 connections, 64 B", Service.PROXY, SMALL, 1.0),
    "proxy-bulk": Case("Proxy, 4 connections, 1 MiB", Service.PROXY, BULK, 1.2),
    "proxy-connect": Case("Proxy, a connection for each request", Service.PROXY, RECONNECT, 1.0),
}


def measure(bench: Bench, case: Case) -> dict[Subject, list[Turn]]:
    setup = Setup(case.service, bulk=case.load is BULK)
    return bench.compare(setup, case.load, bench.rounds(ROUNDS))


def rates_of(turns: dict[Subject, list[Turn]]) -> Rates:
    return {subject: [turn.per_cpu_s for turn in turns[subject]] for subject in turns}


def _against(ratio: Ratio, target: float, yardstick: Subject) -> str:
    return f"{ratio.median:.2f}× {yardstick.name}, target {target:.2f}×: " + verdict(
        ratio.median >= target
    )


def judge(bench: Bench, case: Case, rates: Rates, build: Subject) -> str:
    findings = []
    for floor in (s for s in rates if isinstance(s, Floor) and case.target_of_floor):
        findings.append(_against(Ratio(rates[build], rates[floor]), case.target_of_floor, floor))
    ratios = {peer: Ratio(rates[build], rates[peer]) for peer in bench.peers(case.service)}
    if ratios:
        better = min(ratios, key=lambda peer: ratios[peer].median)
        findings.append(_against(ratios[better], case.target_of_peer, better))
    first_build = bench.builds()[0]
    if build is not first_build:
        findings.append(f"{Ratio(rates[build], rates[first_build])} of {first_build.name}")
    return "; ".join(findings)


def run(bench: Bench, cases: list[Case]) -> Table:
    table = Table(
        "Throughput",
        f"Round trips a second, with one worker. Medians of {bench.rounds(ROUNDS)} rounds, with "
        "the quartiles in brackets.",
        ["Load", "Subject", "Per CPU second", "Per wall second", "Share of the floor", "Result"],
    )
    shares: dict[str, dict[str, float]] = {}
    for case in cases:
        turns = measure(bench, case)
        rates = rates_of(turns)
        floor = next((subject for subject in rates if isinstance(subject, Floor)), None)
        for position, subject in enumerate(rates):
            share = Ratio(rates[subject], rates[floor]) if floor not in (None, subject) else None
            if share:
                shares.setdefault(case.title, {})[subject.name] = share.median
            table.add(
                case.title if position == 0 else "",
                subject.name,
                f"{median(rates[subject]):,.0f}",
                f"{median(turn.per_wall_s for turn in turns[subject]):,.0f}",
                share or NOT_MEASURED,
                judge(bench, case, rates, subject) if subject in bench.builds() else "",
            )
    if shares:
        (bench.output / CHART).write_text(chart.draw(shares, {b.name for b in bench.builds()}))
        table.caption += f"\n\n![Each subject's share of the floor, for each load]({CHART})"
    return table
