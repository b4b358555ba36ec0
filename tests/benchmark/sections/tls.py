"""What it costs to end TLS, beside HAProxy: requests, bulk, handshakes and memory."""

import ssl
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from harness import https, wrk
from harness.bench import Bench
from harness.report import NOT_MEASURED, Table
from harness.rounds import Ratio, take_turns
from harness.server import Server
from harness.subjects import Haproxy, Service, Setup, Subject
from harness.wrk import Rate

ROUNDS, MEMORY_ROUNDS = 9, 3
REQUEST_CONNECTIONS, BULK_CONNECTIONS, HANDSHAKE_CONNECTIONS, IDLE_CONNECTIONS = 64, 4, 8, 1000
HANDSHAKE_TURN_S = 1.0
REQUEST_TARGET, BULK_TARGET, HANDSHAKE_TARGET, MEMORY_TARGET = 1.2, 0.95, 0.95, 0.2

Cases = dict[str, tuple[Subject, Setup]]


def _requests(server: Server) -> Rate:
    return wrk.run_turn(server, "https", REQUEST_CONNECTIONS)


def _downloads(server: Server) -> Rate:
    return wrk.run_turn(server, "https", BULK_CONNECTIONS)


def _handshakes(server: Server) -> Rate:
    client = https.Client()

    def reconnect(deadline: float) -> int:
        count = 0
        while time.monotonic() < deadline:
            with client.open(server.port) as connection:
                # A server need not answer close_notify with its own.
                with suppress(ssl.SSLEOFError, ConnectionError):
                    connection.unwrap()
            count += 1
        return count

    before_ns, began = server.cpu_ns(), time.monotonic()
    with ThreadPoolExecutor(HANDSHAKE_CONNECTIONS) as pool:
        total = sum(pool.map(reconnect, [began + HANDSHAKE_TURN_S] * HANDSHAKE_CONNECTIONS))
    return Rate(total * 1e9 / (server.cpu_ns() - before_ns), total / (time.monotonic() - began))


def _bytes_each(bench: Bench, subject: Subject, setup: Setup) -> float:
    client = https.Client()
    # The first connection pays for what all share, such as code paged in.
    with bench.serve(subject, setup) as server, client.open(server.port), ExitStack() as stack:
        before_bytes = server.resident_bytes()
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(client.open(server.port))
        return (server.resident_bytes() - before_bytes) / IDLE_CONNECTIONS


def _cases(bench: Bench, setup: Setup) -> Cases:
    peers = [peer for peer in bench.peers(Service.HTTP) if isinstance(peer, Haproxy)]
    return {subject.name: (subject, setup) for subject in bench.builds() + peers}


def _bulk_cases(bench: Bench, setup: Setup) -> Cases:
    cases = _cases(bench, setup)
    if Haproxy.name in cases:
        haproxy = cases[Haproxy.name][0]
        for mode, service in ("http", Service.HTTP), ("tcp", Service.PROXY):
            cases[f"{haproxy.name}, `mode {mode}`, 256 KiB buffers"] = (
                haproxy, replace(setup, service=service, bulk=True))
    return cases


def _compare_rates(
    bench: Bench, table: Table, load: str, cases: Cases, turn: Callable[[Server], Rate],
    target: float,
) -> None:
    """Add a row for each case, and judge the first against HAProxy's best."""
    with ExitStack() as stack:
        servers = {name: stack.enter_context(bench.serve(*case)) for name, case in cases.items()}
        for server in servers.values():
            https.check_negotiation(server)
        rates = take_turns(list(servers), lambda name: turn(servers[name]), bench.rounds(ROUNDS))

    first, *others = rates
    per_cpu_s = {name: [rate.per_cpu_s for rate in rates[name]] for name in rates}
    ratios = {name: Ratio(per_cpu_s[first], per_cpu_s[name]) for name in others}
    for name in rates:
        table.add(load if name == first else "", name, f"{median(per_cpu_s[name]):,.0f}",
                  f"{median(rate.per_wall_s for rate in rates[name]):,.0f}", NOT_MEASURED,
                  ratios.get(name, ""))
    if peers := [name for name in others if isinstance(cases[name][0], Haproxy)]:
        ratio, best = min((ratios[name].median, name) for name in peers)
        table.judge(f"{load}, {first}", f"{ratio:.2f}× {best}", f"{target:.2f}×", ratio >= target)


def _compare_memory(bench: Bench, table: Table, cases: Cases) -> None:
    load = "An idle connection"
    sizes = take_turns(list(cases), lambda name: _bytes_each(bench, *cases[name]),
                       min(bench.rounds(MEMORY_ROUNDS), MEMORY_ROUNDS))
    first, *others = sizes
    ratios = {name: Ratio(sizes[first], sizes[name]) for name in others}
    for name in sizes:
        table.add(load if name == first else "", name, NOT_MEASURED, NOT_MEASURED,
                  f"{median(sizes[name]):,.0f}", ratios.get(name, ""))
    if Haproxy.name in ratios:
        ratio = ratios[Haproxy.name].median
        table.judge(f"{load}, {first}", f"{ratio:.2f}× {Haproxy.name}",
                    f"at most {MEMORY_TARGET:.2f}×", ratio <= MEMORY_TARGET)


def _make_document(directory: Path) -> Path:
    """A file of 1 MiB that nginx's worker can read, which under root runs as nobody."""
    document = directory / "index.html"
    document.write_bytes(bytes(1 << 20))
    document.chmod(0o644)
    directory.chmod(0o755)
    return document


def run(paced: Bench) -> Table:
    table = Table(
        "TLS",
        "HTTPS in front of nginx, with TLS 1.3, AES-128-GCM, P-256 for the key exchange and the "
        f"certificate, and `reno` on every socket. Rates are medians of {paced.rounds(ROUNDS)} "
        "rounds, with the quartiles in brackets. The ratios are of rates per CPU second, or of "
        "bytes.",
        ["Load", "Subject", "Per CPU second", "Per wall second", "Bytes", paced.ratio_heading()],
    )
    if not paced.builds():
        return table
    with ExitStack() as stack:
        bench = stack.enter_context(paced.preloading(paced.output / "unpaced.so"))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        certificate = https.make_certificate(directory)
        small, large = (
            Setup(Service.HTTP, certificate=certificate,
                  upstream_port=stack.enter_context(bench.http_origin(document)).port)
            for document in (None, _make_document(directory))
        )
        _compare_rates(bench, table, "Keep-alive requests for 64 B", _cases(bench, small),
                       _requests, REQUEST_TARGET)
        _compare_rates(bench, table, "Downloads of 1 MiB", _bulk_cases(bench, large),
                       _downloads, BULK_TARGET)
        _compare_rates(bench, table, "Full handshakes", _cases(bench, small),
                       _handshakes, HANDSHAKE_TARGET)
        _compare_memory(bench, table, _cases(bench, small))
    return table
