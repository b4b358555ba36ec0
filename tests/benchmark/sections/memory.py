"""How much a server's resident memory grows for each idle connection."""

from harness.bench import Bench
from harness.clients import idle_connections
from harness.report import Table, verdict
from harness.subjects import Haproxy, Service, Setup, Subject

CONNECTIONS = 5000
ECHO_TARGET_BYTES = 600


def _bytes_each(bench: Bench, subject: Subject, service: Service) -> float:
    # The first connection pays for what all share, such as code paged in and a loop's buffer.
    with bench.serve(subject, Setup(service)) as server, idle_connections(server.port, 1):
        before_bytes = server.resident_bytes()
        with idle_connections(server.port, CONNECTIONS):
            return (server.resident_bytes() - before_bytes) / CONNECTIONS


def _judge(size_bytes: float, target_bytes: float) -> str:
    return f"target {target_bytes:,.0f}: {verdict(size_bytes <= target_bytes)}"


def run(bench: Bench) -> Table:
    table = Table(
        "Memory",
        f"Growth of resident memory for each of {CONNECTIONS:,} idle connections. The proxy's "
        "target is a third of HAProxy's figure.",
        ["Service", "Subject", "Bytes", "Result"],
    )
    for build in bench.builds():
        size_bytes = _bytes_each(bench, build, Service.ECHO)
        table.add("echo", build.name, f"{size_bytes:,.0f}", _judge(size_bytes, ECHO_TARGET_BYTES))

    proxies = bench.builds() + bench.peers(Service.PROXY)
    sizes = {subject: _bytes_each(bench, subject, Service.PROXY) for subject in proxies}
    target_bytes = next((sizes[s] / 3 for s in sizes if isinstance(s, Haproxy)), None)
    for subject, size_bytes in sizes.items():
        result = ""
        if target_bytes and subject in bench.builds():
            result = _judge(size_bytes, target_bytes)
        table.add("proxy", subject.name, f"{size_bytes:,.0f}", result)
    return table
