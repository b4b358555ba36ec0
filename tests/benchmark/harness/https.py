"""A certificate, and blocking HTTPS clients that check what was negotiated."""

import os
import socket
import ssl
import subprocess
from pathlib import Path

from .clients import connect
from .machine import HOST, BenchError
from .server import PATIENCE_S, Server
from .subjects import CONFIGS, SMALL_BODY

# Python 3.11 cannot be told to offer X25519 alone.
VERSION, SUITE, GROUP = "TLSv1.3", "TLS_AES_128_GCM_SHA256", "prime256v1"
_REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


def client_environment() -> dict[str, str]:
    """The environment in which a program that uses OpenSSL offers only GROUP."""
    return os.environ | {"OPENSSL_CONF": str(CONFIGS / "openssl-client.cnf")}


def _openssl(*arguments: str, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(["openssl", *arguments], stdin=subprocess.DEVNULL, text=True, env=env,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=PATIENCE_S)
    if result.returncode != 0:
        raise BenchError(f"openssl {arguments[0]} failed:\n{result.stdout}")
    return result.stdout


def make_certificate(directory: Path) -> Path:
    """One file with a self-signed ECDSA P-256 certificate and its key."""
    path = directory / "server.pem"
    _openssl("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
             "-subj", "/CN=localhost", "-keyout", str(path), "-out", str(path))
    return path


def check_negotiation(server: Server) -> None:
    """Fail unless the offer that wrk makes gets VERSION, SUITE and GROUP."""
    summary = _openssl("s_client", "-brief", "-connect", f"{HOST}:{server.port}",
                       env=client_environment())
    if not all(name in summary for name in (VERSION, SUITE, GROUP)):
        raise BenchError(f"{server.directory.name} negotiated something else:\n{summary}")


class Client:
    """Offers only GROUP, and never a session to resume."""

    def __init__(self) -> None:
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Verifying would only slow the load's core.
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_NONE
        self._context.set_ecdh_curve(GROUP)

    def open(self, port: int) -> ssl.SSLSocket:
        """A connection that has made a full handshake and one request."""
        plain = connect(port)
        # Otherwise the request would wait for the handshake's last message to be acknowledged.
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = self._context.wrap_socket(plain, server_hostname="localhost")
        try:
            _check_handshake(connection)
            _get(connection)
        except BaseException:
            connection.close()
            raise
        return connection


def _check_handshake(connection: ssl.SSLSocket) -> None:
    if connection.session_reused:
        raise BenchError("a handshake was resumed")
    cipher = connection.cipher()
    if cipher is None or cipher[:2] != (SUITE, VERSION):
        raise BenchError(f"a handshake negotiated {cipher}")


def _get(connection: ssl.SSLSocket) -> None:
    connection.sendall(_REQUEST)
    response, body = b"", SMALL_BODY.encode()
    while not response.endswith(body) and (part := connection.recv(4096)):
        response += part
    if not (response.startswith(b"HTTP/1.1 200 ") and response.endswith(body)):
        raise BenchError(f"a request was answered with {response!r}")
