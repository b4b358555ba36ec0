"""What it costs to follow HTTP: small keep-alive requests, for each second of the proxy's CPU."""

from contextlib import ExitStack
from statistics import median

from harness import wrk
from harness.bench import Bench
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.subjects import Service, Setup

ROUNDS = 15
CONNECTIONS = 64
TARGET_OF_UNTOLD, TARGET_OF_HAPROXY = 0.93, 1.25


def run(bench: Bench) -> Table:
    table = Table(
        "HTTP",
        f"Keep-alive GET requests from wrk over {CONNECTIONS} connections, each for 64 B from "
        f"nginx. Medians of {bench.rounds(ROUNDS)} rounds, with the quartiles in brackets.",
        ["Subject", "Per CPU second", bench.ratio_heading()],
    )
    if not bench.builds():
        return table
    first = bench.builds()[0]
    untold = f"{first.name} without `protocol`"
    cases = {subject.name: (subject, Service.HTTP) for subject in bench.subjects(Service.HTTP)}
    cases[untold] = (first, Service.PROXY)

    with ExitStack() as stack:
        origin = stack.enter_context(bench.http_origin())
        servers = {
            name: stack.enter_context(bench.serve(subject, Setup(how, upstream_port=origin.port)))
            for name, (subject, how) in cases.items()
        }
        rates = take_turns(
            list(servers), lambda name: wrk.run_turn(servers[name], "http", CONNECTIONS).per_cpu_s,
            bench.rounds(ROUNDS))

    targets = {untold: TARGET_OF_UNTOLD, "HAProxy": TARGET_OF_HAPROXY}
    for name in rates:
        ratio = Ratio(rates[first.name], rates[name])
        table.add(name, f"{median(rates[name]):,.0f}", "" if name == first.name else ratio)
        if name in targets:
            table.judge(f"HTTP, {first.name}", f"{ratio.median:.2f}× {name}",
                        f"{targets[name]:.2f}×", ratio.median >= targets[name])
    return table
