"""What real clients see in a stop, an upgrade and a restart of the backend, and how long it takes.

Every error's text goes to errors.log, beside the results.
"""

import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness import https
from harness.backends import DOWN_S, Backend, Traffic, backend_for
from harness.bench import Bench
from harness.callers import Seen, watch
from harness.machine import BenchError
from harness.proxies import (TIMEOUT_MS, HaproxyProxy, LulldProxy, NginxProxy, PgbouncerProxy, Plan,
                             Proxy)
from harness.report import NOT_MEASURED, Table
from harness.rounds import take_turns
from harness.server import wait_for_exit
from harness.subjects import Service

ROUNDS = 1
LOG = "errors.log"
TIMEOUT_S = TIMEOUT_MS / 1000
PEERS = {"HAProxy": HaproxyProxy, "nginx": NginxProxy}
POOLER = "PgBouncer"

MakeProxy = Callable[[Plan, Path], Proxy]


def _stop(proxy: Proxy) -> float:
    pid, began = proxy.main_pid(), time.monotonic()
    proxy.begin_stop()
    if not wait_for_exit(pid, 2 * TIMEOUT_S):
        raise BenchError(f"{proxy.directory.name} did not stop:\n{proxy.log()[-2000:]}")
    return time.monotonic() - began


def _upgrade(proxy: Proxy) -> float | None:
    began = time.monotonic()
    old_pid = proxy.begin_upgrade()
    took_s = time.monotonic() - began if wait_for_exit(old_pid, TIMEOUT_S) else None
    if not proxy.has_successor(old_pid):
        raise BenchError(f"{proxy.directory.name} was not upgraded:\n{proxy.log()[-2000:]}")
    return took_s


def _restart(proxy: Proxy) -> float:
    backend, began = proxy.plan.backends[0], time.monotonic()
    proxy.drain(backend)
    backend.restart()
    proxy.resume(backend)
    return time.monotonic() - began


@dataclass(frozen=True)
class Event:
    title: str
    act: Callable[[Proxy], float | None]
    backends: int = 1


STOP = Event("Stop", _stop)
UPGRADE = Event("Upgrade", _upgrade)
RESTART = Event("Restart of the only backend", _restart)
ROLLING = Event("Restart of one backend of two", _restart, backends=2)
EVENTS = [STOP, UPGRADE, RESTART, ROLLING]

Results = dict[tuple[Event, Traffic], dict[str, list[Seen]]]


def _proxies(bench: Bench) -> dict[str, MakeProxy]:
    proxies: dict[str, MakeProxy] = {b.name: partial(LulldProxy, b) for b in bench.builds()}
    if peers := bench.peers(Service.PROXY):
        proxies |= {peer.name: PEERS[peer.name] for peer in peers} | {POOLER: PgbouncerProxy}
    return proxies


def _measure(bench: Bench, event: Event, traffic: Traffic, backends: list[Backend],
             certificate: Path) -> dict[str, list[Seen]]:
    plan = Plan(traffic, backends[:event.backends], certificate, with_timeout=event is not UPGRADE)
    proxies = _proxies(bench)

    def turn(name: str) -> Seen:
        with proxies[name](plan, bench.directory(name)) as proxy:
            return watch(proxy, event.act, may_refuse=event is STOP)

    names = [name for name in proxies if name != POOLER or traffic is Traffic.POSTGRESQL]
    return take_turns(names, turn, bench.rounds(ROUNDS))


def _measure_all(bench: Bench) -> Results:
    certificate = https.make_certificate(bench.directory("certificate"))
    results: Results = {}
    for traffic in Traffic:
        with ExitStack() as stack:
            # A second Redis or PostgreSQL would have other data.
            backends = [stack.enter_context(backend_for(traffic))
                        for _ in range(2 if traffic.is_http else 1)]
            for event in EVENTS:
                if event.backends <= len(backends):
                    results[event, traffic] = _measure(bench, event, traffic, backends, certificate)
    return dict(sorted(results.items(), key=lambda item: EVENTS.index(item[0][0])))


def _errors(rounds: list[Seen]) -> str:
    ran = sum(seen.errors_that_ran for seen in rounds)
    twice = sum(seen.run_twice for seen in rounds)
    return (f"{sum(len(seen.errors) for seen in rounds)}" + (f" ({ran} ran)" if ran else "")
            + (f", **{twice} ran twice**" if twice else ""))


def _stays(rounds: list[Seen]) -> bool:
    return any(seen.took_s is None for seen in rounds)


def _cell(rounds: list[Seen]) -> str:
    took = "stays" if _stays(rounds) else f"{median(seen.took_s for seen in rounds):.2f}"
    return f"{_errors(rounds)} / {took} / {max(seen.longest_wait_s for seen in rounds):.2f}"


def _short_cell(rounds: list[Seen]) -> str:
    return _errors(rounds) + (", old process stays" if _stays(rounds) else "")


def _fill(table: Table, results: Results, cell: Callable[[list[Seen]], str]) -> None:
    previous = None
    for (event, traffic), row in results.items():
        table.add(event.title if event is not previous else "", traffic.value,
                  *(cell(row[name]) if name in row else NOT_MEASURED for name in table.columns[2:]))
        previous = event


def _headline(columns: list[str], results: Results, rounds: str) -> str:
    table = Table("", f"Requests that failed for 32 clients that never retry, in {rounds}. In "
                      "brackets are those that the backend had run.", columns)
    shown = (Traffic.HTTP, Traffic.WEBSOCKET, Traffic.REDIS, Traffic.POSTGRESQL)
    _fill(table, {(event, traffic): row for (event, traffic), row in results.items()
                  if traffic in shown}, _short_cell)
    return table.body()


def _write_log(path: Path, results: Results) -> None:
    with path.open("w") as log:
        for (event, traffic), row in results.items():
            for name, rounds in row.items():
                texts = Counter(" ".join(text.split()) for seen in rounds for text in seen.errors)
                for text, count in texts.most_common():
                    print(event.title, traffic.value, name, count, text, sep="\t", file=log)


def run(bench: Bench) -> Table:
    pooler = subprocess.run(["/usr/sbin/pgbouncer", "--version"], capture_output=True, text=True)
    count = bench.rounds(ROUNDS)
    rounds = "one round" if count == 1 else f"{count} rounds together"
    table = Table(
        "Errors that clients see",
        "Each cell gives **failed requests / seconds taken / a client's longest wait in seconds,** "
        f"for 32 clients that never retry, in {rounds}. In brackets are the failed requests that "
        "the backend had run. *Stays* means that the old process was still serving its connections "
        f"after {TIMEOUT_S:g} s. A restarted backend is down for {DOWN_S:g} s and its own start. "
        f"The pooler is {pooler.stdout.splitlines()[0]}. See [the method](#the-errors-section).",
        ["Event", "Traffic", *_proxies(bench)],
    )
    if not _proxies(bench):
        return table
    results = _measure_all(bench)
    _fill(table, results, _cell)
    table.headline = _headline(table.columns, results, rounds)
    _write_log(bench.output / LOG, results)
    for name in _proxies(bench):
        twice = sum(seen.run_twice for row in results.values() for seen in row.get(name, []))
        table.judge(f"Requests that ran twice, {name}", str(twice), "0", twice == 0)
    return table
