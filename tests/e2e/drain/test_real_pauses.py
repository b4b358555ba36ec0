"""Real clients and servers whose work pauses while a proxy with no settings of its own stops."""

import http.server
import signal
import ssl
import subprocess
import threading
import time

import pytest

from support.commands import spawn
from support.config import proxy_to
from support.ports import free_port
from support.real_servers import Postgres, Redis, find, make_certificate
from support.waiting import PATIENCE, wait_until

PAUSE = 1.2  # More than twice the silence after which a guess would end it.


class Slow(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/late":
            self.pause()
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"6\r\nfirst \r\n")
        if self.path == "/halting":
            self.pause()
        self.wfile.write(b"6\r\nsecond\r\n0\r\n\r\n")

    def pause(self):
        self.server.pausing.set()
        time.sleep(PAUSE)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(cleanup):
    server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", free_port()), Slow))
    server.address, server.pausing = "%s:%d" % server.server_address, threading.Event()
    return server


@pytest.fixture
def run(cleanup):
    def start(*command):
        return spawn(cleanup, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                     stderr=subprocess.STDOUT, text=True, bufsize=1)
    return start


@pytest.fixture
def proxied(lulld):
    return lambda server: lulld(proxy_to(server), quiet=0, timeout=15)


def assert_finishes(daemon, client, output, rest=None):
    assert (client.communicate(rest, PATIENCE)[0], client.returncode) == (output, 0)
    assert daemon.wait() == 0
    assert (daemon.report["closed_on_silence"], daemon.report["bytes_refused"]) == (0, 0)


def fetch_during_a_stop(daemon, run, web, *arguments):
    threading.Thread(target=web.handle_request, daemon=True).start()
    curl = run("curl", "-q", "--silent", "--show-error", "--noproxy", "*", *arguments)
    assert web.pausing.wait(PATIENCE)
    daemon.signal(signal.SIGTERM)
    assert_finishes(daemon, curl, "first second")


def test_curl_gets_a_chunked_reply_that_pauses(proxied, run, web):
    daemon = proxied(web)
    fetch_during_a_stop(daemon, run, web, f"http://127.0.0.1:{daemon.port}/halting")


def test_curl_gets_a_slow_reply_over_tls_1_3(proxied, run, web, tmp_path):
    certificate, key = make_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    web.socket = context.wrap_socket(web.socket, server_side=True)
    daemon = proxied(web)
    fetch_during_a_stop(daemon, run, web, "--tlsv1.3", "--cacert", certificate,
                        f"https://127.0.0.1:{daemon.port}/late")


def think_during_a_stop(daemon, client, commands, *answers):
    client.stdin.write(commands)
    assert [client.stdout.readline().strip() for _ in answers] == list(answers)
    daemon.signal(signal.SIGTERM)
    time.sleep(PAUSE)


def test_psql_commits_after_thinking_inside_a_transaction(proxied, run, cleanup):
    postgres = cleanup.enter_context(Postgres())
    postgres.query("CREATE TABLE orders (id int)")
    daemon = proxied(postgres)
    psql = run(*postgres.client("psql", "-XAt", port=daemon.port))

    think_during_a_stop(daemon, psql, "BEGIN;\nINSERT INTO orders VALUES (1);\n",
                        "BEGIN", "INSERT 0 1")

    assert_finishes(daemon, psql, "COMMIT\n", "COMMIT;\n")
    assert postgres.query("SELECT count(*) FROM orders") == "1"


def test_redis_cli_executes_after_thinking_inside_multi(proxied, run, cleanup):
    redis = cleanup.enter_context(Redis())
    daemon = proxied(redis)
    cli = run(find("redis-cli"), "-h", "127.0.0.1", "-p", str(daemon.port))

    think_during_a_stop(daemon, cli, "MULTI\nINCR orders\n", "OK", "QUEUED")

    assert_finishes(daemon, cli, "1\n", "EXEC\n")
    assert redis.command("GET", "orders") == "1"


def test_a_redis_pipeline_with_a_slow_command_is_answered_whole(proxied, run, cleanup):
    redis = cleanup.enter_context(Redis())
    daemon = proxied(redis)
    cli = run(find("redis-cli"), "-h", "127.0.0.1", "-p", str(daemon.port), "--pipe")
    cli.stdin.write(f"INCR orders\r\nBLPOP nothing {PAUSE}\r\nINCR orders\r\n")
    cli.stdin.close()
    wait_until(lambda: redis.command("GET", "orders") == "1")

    assert daemon.stop() == 0

    assert cli.stdout.read().endswith("errors: 0, replies: 3\n") and cli.wait() == 0
    assert redis.command("GET", "orders") == "2"
