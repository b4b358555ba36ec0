"""Throughput when no socket paces, so that lulld gains nothing from its care for loopback."""

from statistics import median

from harness.bench import Bench
from harness.report import Table

from . import throughput


def run(bench: Bench) -> Table:
    table = Table(
        "Throughput when nobody paces",
        "The same loads, with `reno` on the sockets of every subject and of the load generator. "
        f"Medians of {bench.rounds(throughput.ROUNDS)} rounds.",
        ["Load", "Subject", "Per CPU second", "Result"],
    )
    with bench.preloading(bench.output / "unpaced.so") as unpaced:
        for case in throughput.CASES.values():
            rates = throughput.rates_of(throughput.measure(unpaced, case))
            for build in bench.builds():
                table.add(case.title, build.name, f"{median(rates[build]):,.0f}",
                          throughput.judge(bench, case, rates, build))
    return table
