"""Throughput with TCP pacing off for every subject, not for lulld alone. Also draws the chart."""

from harness import chart
from harness.bench import Bench
from harness.report import Table

from . import throughput

CHART = "benchmark.svg"


def run(bench: Bench) -> Table:
    with bench.preloading(bench.output / "unpaced.so") as unpaced:
        table, shares = throughput.measure(
            unpaced, list(throughput.CASES.values()), "Throughput without TCP pacing",
            "`reno` on the sockets of every subject and of the load generator",
        )
    if shares:
        (bench.output / CHART).write_text(chart.draw(shares, {b.name for b in bench.builds()}))
        table.caption += f"\n\n![Each subject's share of the floor, for each load]({CHART})"
    return table
