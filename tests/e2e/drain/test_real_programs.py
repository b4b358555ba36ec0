"""Real clients and servers on either side of a stop. Run with -s to see the figures."""

import hashlib
import random

from support.commands import spawn
from support.config import proxy_to
from support.real_servers import Nginx, Redis
from support.traffic import BusyClients
from support.waiting import wait_until


def test_redis_counts_exactly_the_increments_that_were_answered(lulld, cleanup):
    redis = cleanup.enter_context(Redis())
    daemon = lulld(proxy_to(redis, last_call=1), quiet=0.5, timeout=10)

    with BusyClients(daemon.port, 20, b"INCR counter\r\n") as clients:
        wait_until(lambda: len(clients.replies) > 2000, "traffic")
        before = len(clients.replies)
        status = daemon.stop()

    counter = int(redis.command("GET", "counter"))
    print(f"redis: 20 clients, {before} replies before SIGTERM, {len(clients.replies)} in all, "
          f"counter {counter}, exit status {status}")
    assert sorted(int(reply[1:]) for reply in clients.replies) == list(range(1, counter + 1))
    assert status == 0


def start_download(cleanup, daemon, nginx, data, *options):
    """Starts curl through the proxy, and returns it and its file once bytes are arriving."""
    (nginx.root / "file").write_bytes(data)
    saved = nginx.directory / "saved"
    scheme = "https" if nginx.certificate.exists() else "http"
    curl = spawn(cleanup, [
        "curl", "-q", "--silent", "--show-error", "--fail", "--noproxy", "*", *options,
        "--output", saved, f"{scheme}://127.0.0.1:{daemon.port}/file"])
    wait_until(lambda: saved.exists() and saved.stat().st_size, "the download to begin")
    return curl, saved


def test_a_throttled_100_mb_download_outlives_the_stop_signal(lulld, cleanup):
    nginx = cleanup.enter_context(Nginx("limit_rate 50m;"))
    daemon = lulld(proxy_to(nginx), quiet=2, timeout=30)
    data = random.randbytes(100_000_000)
    curl, saved = start_download(cleanup, daemon, nginx, data, "--limit-rate", "40M")

    before = saved.stat().st_size
    status, curl_status = daemon.stop(), curl.wait()

    sent, received = (hashlib.sha256(each).hexdigest() for each in (data, saved.read_bytes()))
    print(f"curl: {before} bytes before SIGTERM, {saved.stat().st_size} in all, "
          f"curl status {curl_status}, exit status {status}\n"
          f"sha256 sent     {sent}\nsha256 received {received}")
    assert before < len(data)
    assert (received, curl_status, status) == (sent, 0, 0)


def test_tls_passes_through_and_a_cut_download_fails_in_curl(lulld, cleanup):
    nginx = cleanup.enter_context(Nginx("limit_rate 1m;", tls=True))
    daemon = lulld(proxy_to(nginx, silence=0.5), timeout=0.5)
    data = random.randbytes(30_000_000)
    curl, saved = start_download(cleanup, daemon, nginx, data, "--cacert", nginx.certificate)

    assert daemon.stop() == 75
    assert curl.wait() == 56  # A failure in receiving; a clean but early end would be 18.
    assert data.startswith(saved.read_bytes())
