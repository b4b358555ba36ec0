"""The fault scenario again, with protocols, TLS, an upstream's restart and a module's state."""

import contextlib
import itertools
import json
import socket
import ssl

from support.build import module
from support.config import STATUS, proxy_to
from support.fault_scenario import BEGIN, FINISH, FaultScenario
from support.messages import (ADMIN_SHUTDOWN, STARTUP, WELCOME, command, pg_done, pg_message,
                              pg_query)
from support.restarting import Web, get, read_response
from support.sockets import read_exactly, read_line, stays_silent
from support.tls import TlsClient
from support.upstreams import Upstream

SSL_REQUEST = pg_message(b"", (80877103).to_bytes(4, "big"))


def redis(sock):
    """Takes inline commands, and answers GET with the database and the key."""
    database = b"0"
    with sock.makefile("rb") as lines:
        for name, *words in map(bytes.split, lines):
            if name.upper() == b"SELECT":
                database = words[0]
            if not name.startswith((b"*", b"$")):
                sock.sendall(b"+%b\r\n" % b" ".join([database, *words]))


def postgresql(sock):
    with sock.makefile("rb") as stream:
        stream.read(int.from_bytes(stream.read(4), "big") - 4)
        sock.sendall(WELCOME)
        while stream.read(1) == b"Q":
            stream.read(int.from_bytes(stream.read(4), "big") - 4)
            sock.sendall(pg_done("SELECT"))


class Secured:
    """A TlsClient on which every failure is a ConnectionError."""

    def __init__(self, sock):
        self._client = TlsClient(sock)
        self._call(self._client.handshake)

    def _call(self, method, *arguments):
        try:
            return method(*arguments)
        except (EOFError, ssl.SSLError) as error:
            assert "DECRYPT" not in str(error)
            raise ConnectionResetError from error

    def sendall(self, data):
        self._call(self._client.sendall, data)

    def recv(self, size):
        return self._call(self._client.recv, size)

    def close_output(self):
        self._call(self._client.send_close_notify)


class Client:
    """As fault_scenario's. Subclasses give request(), and expect() for the last one's reply."""

    goodbye = b""

    def __init__(self, sock, service):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock, self.stream, self.service, self.count = sock, sock, service, 0
        self.open()

    def open(self):
        pass

    def exchange(self, request, reply):
        self.stream.sendall(request)
        assert read_exactly(self.stream, len(reply)) == reply

    def begin(self, line=b"hello"):
        self.count += 1
        self.word = b"%d" % self.count + line.strip().replace(b" ", b"")
        request = self.request()
        self.stream.sendall(request[:-1])
        self._rest = request[-1:]

    def finish(self):
        self.exchange(self._rest, b"")
        self.expect()

    def ask(self, line=b"hello"):
        self.begin(line)
        self.finish()

    def leave(self):
        if self.stream is self.sock:
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_WR)
        elif stays_silent(self.sock, 0):
            self.stream.close_output()
        assert b"".join(iter(lambda: self.stream.recv(1 << 10), b"")) in (b"", self.goodbye)


class HttpsClient(Client):
    def open(self):
        self.stream = Secured(self.sock)

    def request(self):
        return get(f"/{self.word.decode()}")

    def expect(self):
        assert read_response(self.stream) == (200, f"/{self.word.decode()}")


class RedisClient(Client):
    def open(self):
        self.exchange(b"SELECT 7\r\n", b"+7 7\r\n")

    def request(self):
        return b"GET %b\r\n" % self.word

    def expect(self):
        self.exchange(b"", b"+7 %b\r\n" % self.word)


class PostgresClient(Client):
    goodbye = ADMIN_SHUTDOWN

    def open(self):
        self.sock.sendall(SSL_REQUEST)
        if self.sock.recv(1) != b"S":
            raise ConnectionAbortedError
        self.stream = Secured(self.sock)
        self.exchange(STARTUP, WELCOME)

    def request(self):
        return pg_query(self.word.decode())

    def expect(self):
        self.exchange(b"", pg_done("SELECT"))


class StoreClient(Client):
    """Its count is in the state of the service."""

    keys = itertools.count()

    def open(self):
        self.key = b"%d" % next(self.keys)

    def request(self):
        return command(b"INCR", self.key)

    def expect(self):
        if (reply := read_line(self.stream)).startswith("-OOM"):
            self.sock.close()
            raise ConnectionAbortedError
        assert reply == f":{self.count}\r"


CLIENTS = {"https": HttpsClient, "redis": RedisClient, "postgresql": PostgresClient,
           "store": StoreClient}


class ProtocolScenario(FaultScenario):
    kinds = tuple(CLIENTS)

    def __init__(self, daemon, cleanup, certificate):
        self.upstreams = {name: cleanup.enter_context(Upstream(script)) for name, script in
                          {"https": Web(), "redis": redis, "postgresql": postgresql}.items()}
        keys = {"https": {"protocol": "http", "tls": certificate.setting, "health_path": "/health"},
                "redis": {"protocol": "redis"},
                "postgresql": {"protocol": "postgresql", "tls": certificate.setting}}
        super().__init__(daemon, cleanup, [
            *(proxy_to(upstream, name=name, silence=1, **keys[name])
              for name, upstream in self.upstreams.items()),
            {"name": "store", "module": module("miniredis")}, STATUS])

    def new_client(self, sock, service):
        return CLIENTS.get(service, super().new_client)(sock, service)

    def lose_client(self, client):
        """A service that moves whole loses its clients together with its state."""
        if not (self.losses == ["a client of store"] and client.service == "store"
                and self.daemon.wait_log("store: its state could not be restored")):
            super().lose_client(client)

    def check_status(self, status):
        if status == 75 and not self.losses:
            self.daemon.wait_log("store: its state is not kept")
        else:
            super().check_status(status)

    def set_drained(self, *words):
        for name in "https", "redis":
            result = self.daemon.ctl(*words, name, self.upstreams[name].address)
            if result.returncode == 75:  # The client that was cut will tell.
                assert self.record.is_symlink()
            elif result.returncode != 0:
                self.lose(f"{words}: {result.stderr}")
                self.command(*words, name, self.upstreams[name].address)

    def reload(self):
        """Then the clients are detached, held and given their upstreams back."""
        super().reload()
        self.set_drained("drain", "--wait")
        self.each(BEGIN)
        assert json.loads(self.command("status"))["services"]
        self.set_drained("resume")
        self.each(FINISH)

    def upgrade(self):
        """The clients move while they are detached or held."""
        self.set_drained("drain", "--wait")
        super().upgrade()

    def after_the_upgrade(self):
        self.set_drained("resume")
