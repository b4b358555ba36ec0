"""Round trips per second of the server's CPU time, under eight loads."""

from dataclasses import dataclass
from statistics import median

from harness.bench import Bench
from harness.loads import BULK, MANY, RECONNECT, SMALL, Load
from harness.report import NOT_MEASURED, Table
from harness.rounds import Ratio
from harness.subjects import Floor, Service, Setup, Subject

ROUNDS = 15

Rates = dict[Subject, list[float]]
Shares = dict[str, dict[str, float]]  # of the floor, by the load's title and the subject's name


@dataclass(frozen=True)
class Case:
    title: str
    service: Service
    load: Load
    target_of_peer: float
    target_of_floor: float | None = None


CASES = {
    "echo-small": Case("Echo, 64 connections, 64 B", Service.ECHO, SMALL, 1.1, 0.90),
    "echo-many": Case("Echo, 2,000 connections, 64 B", Service.ECHO, MANY, 1.0),
    "proxy-many": Case("Proxy, 2,000 connections, 64 B", Service.PROXY, MANY, 1.0),
    "echo-bulk": Case("Echo, 4 connections, 1 MiB", Service.ECHO, BULK, 1.3),
    "echo-connect": Case("Echo, a connection for each request", Service.ECHO, RECONNECT, 1.25),
    "proxy-small": Case("Proxy, 64 connections, 64 B", Service.PROXY, SMALL, 1.05),
    "proxy-bulk": Case("Proxy, 4 connections, 1 MiB", Service.PROXY, BULK, 1.1, 0.95),
    "proxy-connect": Case("Proxy, a connection for each request", Service.PROXY, RECONNECT, 1.05),
}


def _judge(table: Table, bench: Bench, case: Case, rates: Rates, build: Subject) -> None:
    ratios = {subject: Ratio(rates[build], rates[subject]).median for subject in rates}
    targets = {s: case.target_of_floor for s in rates if isinstance(s, Floor)}
    if peers := bench.peers(case.service):
        targets[min(peers, key=ratios.__getitem__)] = case.target_of_peer
    for subject, target in targets.items():
        if target is not None:
            table.judge(f"{case.title}, {build.name}", f"{ratios[subject]:.2f}× {subject.name}",
                        f"{target:.2f}×", ratios[subject] >= target)


def measure(bench: Bench, cases: list[Case], title: str, conditions: str) -> tuple[Table, Shares]:
    table = Table(
        title,
        f"Round trips a second, with one worker and {conditions}. Medians of "
        f"{bench.rounds(ROUNDS)} rounds, with the quartiles in brackets. The ratios are of "
        "round trips per CPU second.",
        ["Load", "Subject", "Per CPU second", "Per wall second", "Share of the floor",
         bench.ratio_heading()],
    )
    shares: Shares = {}
    for case in cases:
        setup = Setup(case.service, bulk=case.load is BULK)
        turns = bench.compare(setup, case.load, bench.rounds(ROUNDS))
        rates = {subject: [turn.per_cpu_s for turn in turns[subject]] for subject in turns}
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
                bench.ratio_to(subject, rates),
            )
        for build in bench.builds():
            _judge(table, bench, case, rates, build)
    return table, shares


def run(bench: Bench, cases: list[Case]) -> Table:
    table, _ = measure(bench, cases, "Throughput with the host's congestion control",
                       "the host's default on all sockets but lulld's, which use `reno`")
    return table
