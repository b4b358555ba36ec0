"""The shipped configs: each is valid, and does what its comments say once moved to free ports."""

import http.client
import re
import signal
import subprocess
from types import SimpleNamespace

import pytest

from support.build import ROOT
from support.certificates import make_certificate
from support.commands import run_lulld
from support.ports import free_port
from support.real_servers import Nginx, Postgres, Redis
from support.restarting import Web, fetch
from support.sockets import connect, read_exactly
from support.tls import TlsClient
from support.upstreams import echo
from support.waiting import wait_until

pytestmark = pytest.mark.plain

CONF = ROOT / "conf"


def check(path):
    result = run_lulld("-t", "-c", path)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{path}: ok\n", "")


def with_certificate(text, folder):
    """Puts a new certificate in place of the one that the config names, if any."""
    if "/etc/lulld/tls/" not in text:
        return text
    files = make_certificate(folder)
    text = re.sub(r"/etc/lulld/tls/\S*fullchain.pem", str(files.certificate), text)
    return re.sub(r"/etc/lulld/tls/\S*privkey.pem", str(files.key), text)


@pytest.fixture
def example(prepare):
    """Starts a shipped config on loopback. `ports` maps the file's ports to the real ones."""
    def start(name, upstream=None):
        daemon = prepare()

        def move(listen):
            daemon.ports[int(listen[1])] = port = free_port()
            return f'listen = "127.0.0.1:{port}"'

        text = re.sub(r'listen = ".*?:(\d+)"', move, (CONF / name).read_text())
        text = re.sub(r"/(run|var/lib)/lulld", str(daemon.directory), text)
        if upstream:
            text = re.sub(r"upstreams = \[.*?\]", f'upstreams = ["{upstream.address}"]', text)
        daemon.config.write_text(with_certificate(text, daemon.directory))
        return daemon.start()
    return start


@pytest.mark.parametrize("path", sorted(CONF.rglob("*.conf")), ids=lambda path: path.name)
def test_it_passes_the_check_without_a_warning(path, tmp_path):
    (tmp_path / path.name).write_text(with_certificate(path.read_text(), tmp_path))
    (tmp_path / "conf.d").mkdir()
    check(tmp_path / path.name)


def test_the_default_config_is_valid_with_its_suggestions_uncommented(tmp_path):
    text, count = re.subn(r"# (?=, {|\w+ = )", "", (CONF / "lulld.conf").read_text())
    assert count == 8
    (tmp_path / "lulld.conf").write_text(text)
    (tmp_path / "conf.d").mkdir()
    check(tmp_path / "lulld.conf")


def test_http(example):
    with Nginx('location / { return 200 "hello"; }') as nginx:
        port = example("examples/http.conf", nginx).ports[8000]
        client = http.client.HTTPConnection("127.0.0.1", port)
        client.request("GET", "/")
        assert client.getresponse().read() == b"hello"
        client.close()


def test_https(example, upstream):
    with connect(example("examples/https.conf", upstream(Web())).ports[443]) as sock:
        assert fetch(TlsClient(sock).handshake(), "/hello") == "/hello"


def test_redis(example):
    with Redis() as redis, connect(example("examples/redis.conf", redis).ports[6380]) as client:
        client.sendall(b"PING\r\n")
        assert read_exactly(client, 7) == b"+PONG\r\n"


def test_postgresql(example):
    with Postgres() as postgres:
        port = example("examples/postgresql.conf", postgres).ports[6432]
        query = postgres.client("psql", "-XAtc", "select 6 * 7", port=port)
        assert subprocess.check_output(query) == b"42\n"


def test_a_container_is_not_ready_until_its_application_is(example, upstream):
    port = free_port()
    daemon = example("examples/container.conf", SimpleNamespace(address=f"127.0.0.1:{port}"))
    path = re.search(r"readinessProbe:\s+httpGet: {path: (.*),",
                     (CONF / "examples/kubernetes.yaml").read_text())[1]

    def is_ready():
        server = http.client.HTTPConnection("127.0.0.1", daemon.ports[9707])
        server.request("GET", path)
        with server.getresponse() as response:
            return response.status == 200

    assert not is_ready()
    upstream(echo, port=port)
    wait_until(is_ready, "the pod to be ready")


def test_a_container_turns_unready_but_stays_live_and_serves_after_sigterm(example, upstream):
    daemon = example("examples/container.conf", upstream(echo))
    manifest = (CONF / "examples/kubernetes.yaml").read_text()
    ports = {name: daemon.ports[int(port)]
             for name, port in re.findall(r"name: (\w+), containerPort: (\d+)", manifest)}

    def probe(kind):
        path, port = re.search(rf"{kind}Probe:\s+httpGet: {{path: (.*), port: (\w+)",
                               manifest).groups()
        server = http.client.HTTPConnection("127.0.0.1", ports[port])
        server.request("GET", path)
        with server.getresponse() as response:
            return response.status

    assert (probe("readiness"), probe("liveness")) == (200, 200)
    daemon.signal(signal.SIGTERM)
    daemon.wait_log(r"^stopping ")
    assert (probe("readiness"), probe("liveness")) == (503, 200)
    with connect(ports["app"]) as client:
        client.sendall(b"late")
        assert read_exactly(client, 4) == b"late"
