"""How much a server's resident memory grows for each idle connection."""

from statistics import median

from harness.bench import Bench
from harness.clients import idle_connections
from harness.report import Table
from harness.rounds import take_turns
from harness.subjects import Haproxy, Service, Setup, Subject

ROUNDS = 5
CONNECTIONS = 5000
ECHO_TARGET_BYTES = 600


def _bytes_each(bench: Bench, subject: Subject, service: Service) -> float:
    # The first connection pays for what all share, such as code paged in and a loop's buffer.
    with bench.serve(subject, Setup(service)) as server, idle_connections(server.port, 1):
        before_bytes = server.resident_bytes()
        with idle_connections(server.port, CONNECTIONS):
            return (server.resident_bytes() - before_bytes) / CONNECTIONS


def _target_bytes(service: Service, sizes: dict[Subject, list[float]]) -> float | None:
    if service is Service.ECHO:
        return ECHO_TARGET_BYTES
    return next((median(sizes[s]) / 3 for s in sizes if isinstance(s, Haproxy)), None)


def run(bench: Bench) -> Table:
    table = Table(
        "Memory",
        f"Growth of resident memory for each of {CONNECTIONS:,} idle connections. Medians of "
        f"{bench.rounds(ROUNDS)} rounds, with the quartiles in brackets.",
        ["Service", "Subject", "Bytes", bench.ratio_heading()],
    )
    for service, peers in (Service.ECHO, []), (Service.PROXY, bench.peers(Service.PROXY)):
        sizes = take_turns(bench.builds() + peers, lambda each: _bytes_each(bench, each, service),
                           bench.rounds(ROUNDS))
        target_bytes = _target_bytes(service, sizes)
        for subject in sizes:
            size_bytes = median(sizes[subject])
            table.add(service.value, subject.name, f"{size_bytes:,.0f}",
                      bench.ratio_to(subject, sizes))
            if target_bytes is not None and subject in bench.builds():
                table.judge(f"{service.value}, {subject.name}", f"{size_bytes:,.0f} B",
                            f"at most {target_bytes:,.0f} B", size_bytes <= target_bytes)
    return table
