"""Real clients, each handler, and each suite."""

import http.client
import os
import signal
import subprocess
from subprocess import PIPE, STDOUT

import pytest

from support.certificates import make_certificate
from support.commands import spawn
from support.config import COUNTER, ECHO, LINES, MIB, STATUS, proxy_to
from support.daemon import fields
from support.real_servers import Nginx, Postgres, Redis
from support.sockets import ask, exchange, read_exactly
from support.tls import connect_tls
from support.upstreams import echo
from support.waiting import PATIENCE, wait_until

SUITES_1_3 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
CIPHERS_1_2 = ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"]
LONG_LINE = b"0123456789" * 4000 + b"\n"

JAVA_CLIENT = """
import java.io.*;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.*;

public class Client {
    public static void main(String[] arguments) throws Exception {
        KeyStore store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        store.setCertificateEntry("lulld", CertificateFactory.getInstance("X.509")
            .generateCertificate(new FileInputStream(arguments[1])));
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        for (String version : new String[] {"TLSv1.2", "TLSv1.3"}) {
            try (SSLSocket socket = (SSLSocket) context.getSocketFactory()
                     .createSocket("127.0.0.1", Integer.parseInt(arguments[0]))) {
                socket.setEnabledProtocols(new String[] {version});
                socket.getOutputStream().write("hello ".getBytes());
                System.out.write(socket.getInputStream().readNBytes(6));
                System.out.println(socket.getSession().getProtocol());
            }
        }
    }
}
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE,
                          **{"input": "", **options})


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def s_client(daemon, *options):
    return ["openssl", "s_client", "-connect", f"127.0.0.1:{daemon.port}", *options]


def converse(process, line, expected):
    """Types a line, and reads the program's output as far as a line that has `expected`."""
    process.stdin.write(line)
    process.stdin.flush()
    seen = []
    for answer in process.stdout:
        seen.append(answer)
        if expected in answer:
            return seen
    raise AssertionError(b"".join(seen).decode())


def assert_is_echoed(cleanup, daemon, certificate, *options):
    """Returns what s_client says of the connection."""
    client = spawn(cleanup, s_client(daemon, "-brief", "-verify_return_error", "-CAfile",
                                     certificate.certificate, *options),
                   stdin=PIPE, stdout=PIPE, stderr=STDOUT)
    return b"".join(converse(client, LONG_LINE, LONG_LINE)).decode()


def test_each_suite_of_tls_1_3(secure, localhost, cleanup):
    daemon = secure(ECHO)
    for suite in SUITES_1_3:
        said = assert_is_echoed(cleanup, daemon, localhost, "-tls1_3", "-ciphersuites", suite)
        assert f"Ciphersuite: {suite}\n" in said


@pytest.mark.parametrize("key_type, signature", [("ec", "ECDSA"), ("rsa", "RSA")])
def test_each_suite_of_tls_1_2(lulld, tmp_path, cleanup, key_type, signature):
    certificate = make_certificate(tmp_path, key_type=key_type)
    daemon = lulld({**ECHO, "tls": certificate.setting})
    for suite in (f"ECDHE-{signature}-{cipher}" for cipher in CIPHERS_1_2):
        said = assert_is_echoed(cleanup, daemon, certificate, "-tls1_2", "-cipher", suite)
        assert f"Ciphersuite: {suite}\n" in said


def test_cbc_rsa_key_exchange_and_old_versions_are_refused(lulld, tmp_path):
    daemon = lulld({**ECHO, "tls": make_certificate(tmp_path, key_type="rsa").setting})
    for version, suites, alert in [("-tls1_2", "ECDHE+AES:!AESGCM", "handshake failure"),
                                   ("-tls1_2", "kRSA", "handshake failure"),
                                   ("-tls1_1", "ALL", "protocol version"),
                                   ("-tls1", "ALL", "protocol version")]:
        result = run(*s_client(daemon, version, "-cipher", f"{suites}:@SECLEVEL=0"))
        assert result.returncode != 0 and f"alert {alert}" in result.stderr, suites


def test_max_fragment_length_is_kept_to(secure, localhost, cleanup, version):
    """OpenSSL's client refuses any longer record."""
    assert_is_echoed(cleanup, secure(ECHO), localhost, "-maxfraglen", "512",
                     "-tls" + version.replace(".", "_"))


def gnutls(cleanup, daemon, certificate, version):
    return spawn(cleanup, [
        "gnutls-cli", "--inline-commands", f"--x509cafile={certificate.certificate}",
        "--verify-hostname=localhost", f"--priority=NORMAL:-VERS-ALL:+VERS-TLS{version}",
        "-p", str(daemon.port), "127.0.0.1"], stdin=PIPE, stdout=PIPE, stderr=STDOUT)


def test_gnutls(secure, localhost, cleanup, version):
    client = gnutls(cleanup, secure(ECHO), localhost, version)
    converse(client, b"marco\n", b"marco\n")
    assert b"Peer has closed the GnuTLS connection" in client.communicate(timeout=PATIENCE)[0]
    assert client.returncode == 0


def test_gnutls_changes_keys(secure, localhost, cleanup):
    client = gnutls(cleanup, secure(ECHO), localhost, "1.3")
    converse(client, b"before\n", b"before\n")
    for number in range(3):
        line = b"after %d\n" % number
        assert b"- Rekey was completed\n" in converse(client, b"^rekey^\n" + line, line)
    client.communicate(timeout=PATIENCE)
    assert client.returncode == 0


@pytest.mark.plain
def test_java(secure, localhost, tmp_path):
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    assert output_of("java", "-XX:TieredStopAtLevel=1", "-Xshare:auto", tmp_path / "Client.java",
                     str(secure(ECHO).port), localhost.certificate
                     ) == "hello TLSv1.2\nhello TLSv1.3\n"


def test_curl_downloads_twice_on_one_connection(secure, localhost, version):
    text = os.urandom(MIB).hex()
    with Nginx() as nginx:
        (nginx.root / "file").write_text(text)
        port = secure(proxy_to(nginx, protocol="http")).port
        assert output_of(
            "curl", "-sS", "--noproxy", "*", "--cacert", localhost.certificate, f"--tlsv{version}",
            "--tls-max", version, "--resolve", f"localhost:{port}:127.0.0.1",
            "-w", " %{num_connects} ", *[f"https://localhost:{port}/file"] * 2
        ) == f"{text} 1 {text} 0 "


def test_h2load(secure):
    with Nginx("return 200 ok;", listen="http2") as nginx:
        daemon = secure(proxy_to(nginx, protocol="http", alpn=["h2", "http/1.1"]))
        said = output_of("h2load", "-n400", "-c4", "-m10", f"https://127.0.0.1:{daemon.port}/")
    assert "Application protocol: h2" in said and "400 succeeded, 0 failed" in said


def test_redis_cli(secure, localhost):
    with Redis() as redis:
        daemon = secure(proxy_to(redis, protocol="redis"))
        assert output_of("redis-cli", "--tls", "--cacert", localhost.certificate, "-h", "127.0.0.1",
                         "-p", str(daemon.port), input="set key 42\nget key\n") == "OK\n42\n"


@pytest.mark.plain
def test_psql_must_use_tls_and_can_cancel(secure, cleanup):
    with Postgres() as postgres:
        daemon = secure(proxy_to(postgres, protocol="postgresql"))

        def psql(mode, sql):
            return postgres.client("psql", "-XAtc", sql, f"sslmode={mode}", port=daemon.port)

        assert output_of(*psql("require", "select 6 * 7")) == "42\n"

        refused = run(*psql("disable", "select 6 * 7"))
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "FATAL" in refused.stderr and "TLS" in refused.stderr

        sleeper = spawn(cleanup, psql("require", "select pg_sleep(60)"), stderr=PIPE, text=True)
        wait_until(lambda: postgres.query(
            "select 1 from pg_stat_activity where wait_event = 'PgSleep'"), "the query")
        sleeper.send_signal(signal.SIGINT)
        assert "canceling statement due to user request" in sleeper.communicate(timeout=PATIENCE)[1]


@pytest.mark.quick
@pytest.mark.parametrize("handler", ["echo", "proxy"])
def test_messages_of_every_size_come_back(secure, upstream, context, handler):
    client = connect_tls(secure(ECHO if handler == "echo" else proxy_to(upstream(echo))), context)
    for size in 1, 16383, 16384, 16385, 100_000:
        exchange(client, os.urandom(size))


def test_a_line_may_come_a_byte_at_a_time(secure, context):
    client = connect_tls(secure(LINES), context)
    for byte in client.seal(b"one\ntw") + client.seal(b"o\n"):
        client.sock.sendall(bytes([byte]))
    assert read_exactly(client, 8) == b"one\ntwo\n"


def test_the_spool(secure, tmp_path):
    client = connect_tls(secure({"handler": "spool", "path": tmp_path / "messages"}))
    assert ask(client, "an order").startswith("ok")
    assert (tmp_path / "messages").read_text() == "an order\n"


def test_the_status_handler(secure, context):
    daemon = secure(STATUS)
    client = http.client.HTTPConnection("localhost")
    client.sock = context.wrap_socket(daemon.connect(), server_hostname="localhost")
    client.request("GET", "/metrics")
    assert b"lulld_tls_handshakes" in client.getresponse().read()


def test_a_module(secure):
    client = connect_tls(secure(COUNTER))
    assert [ask(client, line) for line in ("one", "slow 1", "three")] == ["1", "2", "3"]


def test_the_connection_log_describes_the_session(secure, context, version):
    daemon = secure({**ECHO, "log_connections": True, "alpn": "chat"})
    context.set_alpn_protocols(["chat"])
    exchange(connect_tls(daemon, context)).close()
    logged = fields(daemon.wait_log(r"^connection "))
    assert (logged["tls"], logged["server_name"], logged["alpn"]) == (version, "localhost", "chat")
    assert "128" in logged["cipher"]
