"""The stop comparison: what each server does when it is sent its own graceful signal."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from harness.bench import Bench
from harness.report import NOT_MEASURED, Table
from harness.server import Server
from harness.subjects import Service, Setup, Shutdown, Subject

from . import stop_scenarios as scenarios
from .stop_scenarios import SHUTDOWN, Outcome, Start

BOTH = (Service.ECHO, Service.PROXY)
PROXY = (Service.PROXY,)


@dataclass(frozen=True)
class Row:
    situation: str
    scenario: Callable[[Start], Outcome]
    services: tuple[Service, ...]
    target: str


ROWS = [
    Row("24 MiB echo to a slow reader, timeout 10 s", scenarios.slow_reader, BOTH, "all"),
    Row("100 clients waiting in the accept queue", scenarios.accept_queue, BOTH, "100"),
    Row("100 idle connections, with `silence` set for lulld's proxy", scenarios.idle, BOTH,
        "the quiet period, within 50 ms"),
    Row("100 idle connections, with the defaults of lulld's proxy", scenarios.idle_by_default,
        PROXY, "`last_call`, within 50 ms"),
    Row("50 clients that never pause: requests run but not answered", scenarios.busy_clients,
        PROXY, "0, and no reset"),
    Row("A download cut at the timeout", scenarios.cut_download, PROXY, "reset, reported, exit 75"),
    Row("A task that posts itself, timeout 2 s", scenarios.reposting_task, (Service.REPOST,),
        "gone by 2.1 s"),
    Row("100 connections, after an upgrade and the old process's exit", scenarios.upgrade, PROXY,
        "100"),
]


def _play(bench: Bench, row: Row, subject: Subject, service: Service) -> Outcome:
    def start(
        shutdown: Shutdown, upstream_port: int | None = None
    ) -> AbstractContextManager[Server]:
        return bench.serve(subject, Setup(service, shutdown=shutdown, upstream_port=upstream_port))

    return row.scenario(start)


def _cell(table: Table, bench: Bench, row: Row, subject: Subject) -> str:
    services = [service for service in row.services if service in subject.services]
    outcomes = {service: _play(bench, row, subject, service) for service in services}
    texts = {outcome.text for outcome in outcomes.values()}
    if len(texts) > 1:
        text = ", ".join(f"{service.value} {each.text}" for service, each in outcomes.items())
    else:
        text = texts.pop() if texts else NOT_MEASURED
    if subject in bench.builds():
        table.judge(f"{row.situation}, {subject.name}", text, row.target,
                    all(outcome.meets_target for outcome in outcomes.values()))
    return text


def run(bench: Bench) -> Table:
    subjects = bench.peers(Service.ECHO) + bench.peers(Service.PROXY) + bench.builds()
    table = Table(
        "Stopping",
        f"Quiet period {SHUTDOWN.quiet_period_ms / 1000:g} s and timeout "
        f"{SHUTDOWN.timeout_ms / 1000:g} s unless given. A dash means that the server has no such "
        "function.",
        ["Situation", *(subject.name for subject in subjects)],
    )
    for row in ROWS:
        table.add(row.situation, *(_cell(table, bench, row, subject) for subject in subjects))
    return table
