"""How the cost of a request and the time to stop grow with the number of open connections."""

import time
from contextlib import ExitStack
from statistics import median

from harness.bench import Bench
from harness.clients import idle_connections
from harness.loads import SMALL
from harness.machine import BenchError
from harness.report import NOT_MEASURED, Table
from harness.rounds import Ratio, take_turns
from harness.server import Server
from harness.subjects import Service, Setup, Shutdown, Subject

ROUNDS = 5
FEW, MANY = 900, 9000
# A quiet period would hide the work of closing behind a fixed wait.
PROXY_SILENCE_S = 0.5
SHUTDOWN = Shutdown(quiet_period_ms=0, silence_ms=round(PROXY_SILENCE_S * 1000))


def _stop_ms(server: Server) -> str:
    time.sleep(PROXY_SILENCE_S)  # time before the stop counts, so this too stays out of the figure
    elapsed_s = server.time_stop()
    if elapsed_s is None or server.exit_status() != 0:
        raise BenchError(f"the stop was not clean:\n{server.log()[-2000:]}")
    return f"{elapsed_s * 1000:,.0f}"


def _measure(bench: Bench, subject: Subject, service: Service) -> list[object]:
    with ExitStack() as stack:
        servers = []
        for count in (FEW, MANY):
            server = stack.enter_context(bench.serve(subject, Setup(service, shutdown=SHUTDOWN)))
            stack.enter_context(idle_connections(server.port, count))
            servers.append(server)
        turns = take_turns(servers, lambda server: bench.turn(server, SMALL), bench.rounds(ROUNDS))
        few_us, many_us = ([turn.cpu_us_each for turn in turns[server]] for server in servers)
        stops = [_stop_ms(each) if subject in bench.builds() else NOT_MEASURED for each in servers]
    return [f"{median(few_us):.2f}", f"{median(many_us):.2f}", Ratio(many_us, few_us), *stops]


def run(bench: Bench) -> Table:
    table = Table(
        f"From {FEW:,} to {MANY:,} open connections",
        f"The server's CPU time for a request of 64 B on {SMALL.connections} more connections, and "
        "the time to stop with a quiet period of 0, and for the proxy a `silence` of 0.5 s. The "
        "peers wait out their timeout instead.",
        ["Service", "Subject", f"Request at {FEW:,}, µs", f"Request at {MANY:,}, µs", "Ratio",
         f"Stop at {FEW:,}, ms", f"Stop at {MANY:,}, ms"],
    )
    for build in bench.builds():
        table.add("echo", build.name, *_measure(bench, build, Service.ECHO))
    for subject in bench.builds() + bench.peers(Service.PROXY):
        table.add("proxy", subject.name, *_measure(bench, subject, Service.PROXY))
    return table
