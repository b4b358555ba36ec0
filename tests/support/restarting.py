"""Restarting what stands behind the proxy: the operator's commands, and HTTP at both ends."""

import http.client
import itertools
import time

from support.config import STATUS, proxy_to
from support.sockets import read_exactly, read_line
from support.status import service_status
from support.traffic import Background
from support.waiting import PATIENCE, wait_until

LONG = 60  # Seconds: longer than any test waits.


def services(*upstreams, **keys):
    """A proxy that holds clients for as long as a test takes, unless hold_timeout is None."""
    keys = {"hold_timeout": LONG, **keys}
    return proxy_to(*upstreams, **{k: v for k, v in keys.items() if v is not None}), STATUS


def drain(daemon, server):
    """Returns once nothing uses the server. Nothing may be cut."""
    daemon.ctl_ok("drain", "--wait", "proxy", server.address)


def resume(daemon, server):
    daemon.ctl_ok("resume", "proxy", server.address)


def counts(daemon, *names):
    """Those figures of the service called "proxy"."""
    status = service_status(daemon, "proxy")
    return [status[name] for name in names]


def wait_until_held(daemon, clients):
    def held():
        return next(s for s in daemon.ctl_json("status")["services"]
                    if s["name"] == "proxy")["channels_held"]
    wait_until(lambda: held() == clients, f"{clients} held clients")


def send(daemon, data):
    """A new client that has sent `data`."""
    client = daemon.connect("proxy")
    client.sendall(data)
    return client


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode()


def read_response(sock):
    """The status and the body, which must have a Content-Length."""
    status = int(read_line(sock).split()[1])
    headers = dict(line.lower().split(": ", 1) for line in iter(lambda: read_line(sock), "\r"))
    return status, read_exactly(sock, int(headers["content-length"])).decode()


def fetch(sock, path):
    """The body of the response, which must be a 200."""
    sock.sendall(get(path))
    status, body = read_response(sock)
    assert status == 200
    return body


class Web:
    """A script for an Upstream. It answers a GET with its name and the path, kept in `paths`.

    /health is answered with the status in `health` instead, and counted in `checks`.
    """

    def __init__(self, name="", health=200):
        self.name, self.health, self.paths, self.checks = name, health, [], 0

    def __call__(self, sock):
        with sock.makefile("rb") as lines:
            for first in lines:
                while lines.readline().strip():
                    pass
                path, status = first.split()[1].decode(), 200
                if path == "/health":
                    status = self.health
                    self.checks += 1
                else:
                    self.paths.append(path)
                body = (self.name + path).encode()
                sock.sendall(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s"
                             % (status, len(body), body))


class Callers(Background):
    """Each of `calls` is made again and again on a thread of its own. Any error ends the test."""

    def __init__(self, calls):
        self._made, self.longest = [0] * len(calls), 0
        super().__init__(*[lambda index=index, call=call: self._repeat(index, call)
                           for index, call in enumerate(calls)])

    def _repeat(self, index, call):
        while not self._ending.wait(0.01):
            began = time.monotonic()
            call()
            self.longest = max(self.longest, time.monotonic() - began)
            self._made[index] += 1

    def wait_for_each(self):
        """Waits until every client has begun and finished another call."""
        goals = [made + 2 for made in self._made]
        wait_until(lambda: self._failures or all(map(int.__ge__, self._made, goals)), "replies")
        self._raise_failure()


class Posters(Callers):
    """Keep-alive clients that POST, and never retry or reconnect. `answered` has their paths."""

    def __init__(self, port, clients):
        self.answered, self._numbers = [], itertools.count()
        super().__init__([self._connect(port) for _ in range(clients)])

    def _connect(self, port):
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        client.connect()
        client.auto_open = False

        def post():
            path = f"/{next(self._numbers)}"
            client.request("POST", path, b"an order")
            response = client.getresponse()
            assert (response.status, response.read()) == (200, b"ok")
            self.answered.append(path)
        return post
