"""Many upgrades and reloads in a row, under scripted traffic and under real clients."""

import hashlib
import random
import re
import signal
import socket
import ssl
import subprocess

import pytest

from support.build import SANITIZE
from support.commands import spawn
from support.config import proxy_to
from support.procfs import descriptor_count, processes, resident_kib
from support.real_servers import Nginx, Postgres, Redis
from support.sockets import read_exactly, read_to_end
from support.status import service_status
from support.traffic import Flow, Storm
from support.upstreams import echo
from support.waiting import PATIENCE, wait_until

READ_KB = 512


def footprint(daemon):
    """Open descriptors and resident kB."""
    return descriptor_count(daemon.pid), resident_kib(daemon.pid)


def test_a_hundred_upgrades_lose_nothing_and_leak_nothing(deploy, upstream, cleanup):
    backend = upstream()
    deployment = deploy("upgrade", {"handler": "echo"}, proxy_to(backend),
                        proxy_to(upstream(echo), name="stormed"))
    daemon = deployment.daemon
    looped = [daemon.connect("echo") for _ in range(2)]
    slow, brisk, *half_closed = [(daemon.connect("proxy"), backend.accept()) for _ in range(4)]
    half_closed[1] = half_closed[1][::-1]
    for finished, talking in half_closed:
        finished.shutdown(socket.SHUT_WR)
        assert read_to_end(talking) == (b"", "eof")
    flows = [Flow(sock, sock) for sock in looped]
    flows += [Flow(*ends) for ends in (slow, slow[::-1], *(ends[::-1] for ends in half_closed))]
    flows += [Flow(*ends, read_pause=0, write_pause=0.005) for ends in (brisk, brisk[::-1])]
    storms = [Storm(daemon.ports[name], clients=1) for name in ("echo", "stormed")]
    deployment.hand_over()
    footprints, at_rest = [], footprint(daemon)

    for traffic in flows + storms:
        cleanup.enter_context(traffic)
    for _ in range(20 if SANITIZE else 100):
        deployment.hand_over()
        for storm in storms:
            storm.wait_for_progress()
        footprints.append(footprint(daemon))
    for traffic in storms + flows:
        traffic.finish()

    assert processes(daemon) == [daemon.pid]
    assert not daemon.grep("^(warning|error)")
    assert service_status(daemon, "stormed")["channels_accepted"] == storms[1].progress
    first, last = ([min(column) for column in zip(*ten)]
                   for ten in (footprints[:10], footprints[-10:]))
    print(f"descriptors and kB: {first} then {last}; "
          f"{sum(flow.progress for flow in flows)} blocks, "
          f"{sum(storm.progress for storm in storms)} connections")
    assert last[0] <= first[0] + 3
    # A flow that is backed up holds one read, and a hand-over makes a second copy of it.
    assert SANITIZE or last[1] <= first[1] + 2 * READ_KB * len(flows)
    deployment.hand_over()
    assert SANITIZE or footprint(daemon)[1] <= at_rest[1] + 512


class Client:
    """A load generator that runs until it is told to finish."""

    def __init__(self, cleanup, *command):
        self.process = spawn(cleanup, command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                             stderr=subprocess.STDOUT, text=True)

    def finish(self, number):
        assert self.process.poll() is None, self.process.stdout.read()
        self.process.send_signal(number)
        return self.process.communicate(timeout=PATIENCE)[0]


def start_pgbench(cleanup, postgres, port):
    subprocess.run(postgres.client("pgbench", "-iq", "postgres"), check=True, capture_output=True)
    return Client(cleanup, *postgres.client("pgbench", "-n", "-c4", "-T100", "postgres",
                                            port=port))


def finish_pgbench(pgbench, postgres):
    output = pgbench.finish(signal.SIGALRM)  # How it learns that its time is up.
    assert pgbench.process.returncode == 0 and "failed transactions: 0 " in output, output
    done = re.search(r"actually processed: (\d+)", output)[1]
    assert postgres.query("select count(*) from pgbench_history") == done
    print(f"pgbench: {done} transactions")


def wait_for_traffic(daemon, connections):
    """Waits until each service has that many channels, and bytes have moved on it."""
    def services():
        return {service["name"]: service for service in daemon.ctl_json("status")["services"]}

    def is_busy(name, now):
        return (now[name]["channels"] == connections[name]
                and now[name]["bytes_sent"] > before[name]["bytes_sent"])

    before = services()
    wait_until(lambda: (now := services()) and all(is_busy(name, now) for name in connections),
               "traffic")
    return {name: service["channels_accepted"] for name, service in services().items()}


@pytest.mark.plain
def test_pgbench_across_ten_reloads(lulld, cleanup):
    postgres = cleanup.enter_context(Postgres())
    daemon = lulld(proxy_to(postgres))
    pgbench = start_pgbench(cleanup, postgres, daemon.port)
    accepted = wait_for_traffic(daemon, {"proxy": 4})["proxy"]

    for turn in range(10):
        addresses = [postgres.address, f"localhost:{postgres.port}"][turn % 2:]
        daemon.configure(proxy_to(*addresses, max_connections=10 + turn),
                         {"name": f"echo{turn}", "handler": "echo"})
        assert daemon.ctl("reload").returncode == 0
        assert wait_for_traffic(daemon, {"proxy": 4})["proxy"] == accepted

    finish_pgbench(pgbench, postgres)


@pytest.mark.plain
def test_real_clients_across_twenty_upgrades(deploy, cleanup):
    postgres, redis, web, secure = map(
        cleanup.enter_context, [Postgres(), Redis(), Nginx(), Nginx(tls=True)])
    megabytes = [random.randbytes(1 << 20) for _ in range(32)]
    (secure.root / "file").write_bytes(b"".join(megabytes))
    (web.root / "index.html").write_text("hello")
    deployment = deploy("upgrade", proxy_to(postgres, name="pg"), proxy_to(redis, name="redis"),
                        proxy_to(web, name="web"), proxy_to(secure, name="tls"))
    daemon, ports = deployment.daemon, deployment.daemon.ports

    pgbench = start_pgbench(cleanup, postgres, ports["pg"])
    benchmark = Client(cleanup, "redis-benchmark", "-h", "127.0.0.1", "-p", str(ports["redis"]),
                       "-c", "4", "-n", "100000000", "-q", "-t", "incr")
    wrk = Client(cleanup, "wrk", "-t1", "-c4", "-d100", "--timeout", str(PATIENCE),
                 f"http://127.0.0.1:{ports['web']}/")
    download = ssl.create_default_context(cafile=secure.certificate).wrap_socket(
        daemon.connect("tls"), server_hostname="localhost")
    download.sendall(b"GET /file HTTP/1.0\r\n\r\n")
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += read_exactly(download, 1)
    connections = {"pg": 4, "redis": 4, "web": 4}
    accepted, received = wait_for_traffic(daemon, connections), hashlib.sha256()

    for _ in range(20):
        deployment.hand_over()
        received.update(read_exactly(download, 1 << 20))
        assert wait_for_traffic(daemon, connections) == accepted, "a client reconnected"

    received.update(read_to_end(download)[0])
    assert received.digest() == hashlib.sha256(b"".join(megabytes)).digest()
    summary = wrk.finish(signal.SIGINT)
    assert "requests in" in summary and not re.search("Socket errors|Non-2xx", summary), summary
    print("wrk:", re.search(r"\d+ requests", summary)[0])
    assert "error" not in benchmark.finish(signal.SIGTERM).lower()
    print("redis-benchmark:", int(redis.command("get", "counter:__rand_int__")), "requests")
    finish_pgbench(pgbench, postgres)
