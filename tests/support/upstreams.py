"""Scripted servers to put behind the proxy. A script is a function that serves one socket."""

import contextlib
import queue
import socket
import threading
import time

from support.ports import free_port
from support.sockets import connect, reset
from support.waiting import PATIENCE


def _listen(host, port, path, backlog):
    """A listener and its address as `upstreams` spells it."""
    if path:
        return socket.create_server(str(path), family=socket.AF_UNIX), f"unix:{path}"
    family, text = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    return socket.create_server((host, port), family=family, backlog=backlog), f"{text}:{port}"


class Upstream:
    """Runs `script` on a thread for each connection, and closes the connection after it.

    With no script, the test takes each connection from accept() and plays the server itself.
    `host` may be "::1"; `path` makes it a unix socket. `address` goes into the config, `accepted`
    counts connections, and `errors` holds the OSError of each script that ended with one.
    """

    def __init__(self, script=None, host="127.0.0.1", port=None, path=None):
        self.port = None if path else port or free_port()
        self._listener, self.address = _listen(host, self.port, path, 4096)
        self.accepted, self.errors = 0, []
        self._script, self._open, self._unclaimed = script, set(), queue.Queue()
        self._acceptor = threading.Thread(target=self._accept_all, daemon=True)
        self._acceptor.start()

    def _accept_all(self):
        with self._listener, contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                if sock.family != socket.AF_UNIX:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._open.add(sock)
                self.accepted += 1
                if self._script:
                    threading.Thread(target=self._serve, args=(sock,), daemon=True).start()
                else:
                    self._unclaimed.put(sock)

    def _serve(self, sock):
        try:
            self._script(sock)
        except OSError as error:
            self.errors.append(error)
        finally:
            sock.close()
            self._open.discard(sock)

    @property
    def busy(self):
        """How many scripts are still running."""
        return len(self._open)

    def accept(self):
        sock = self._unclaimed.get(timeout=PATIENCE)
        sock.settimeout(PATIENCE)
        return sock

    def close(self):
        """Refuses new connections and ends the open ones. May be repeated."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join(PATIENCE)
        for sock in list(self._open):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            if not self._script:
                sock.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def echo(sock):
    while data := sock.recv(1 << 16):
        sock.sendall(data)


def named(name):
    """Says its name, as bytes, and then echoes."""
    def script(sock):
        sock.sendall(name)
        echo(sock)
    return script


def slow_reply(seconds):
    """Echoes each request after thinking about it."""
    def script(sock):
        while data := sock.recv(1 << 16):
            time.sleep(seconds)
            sock.sendall(data)
    return script


def download(data=None):
    """Sends `data` unasked and closes; with None, sends for as long as anyone reads."""
    def script(sock):
        while data is None:
            sock.sendall(bytes(1 << 16))
        sock.sendall(data)
    return script


def resetting(last_words=b""):
    """Answers the first request with `last_words` and a reset."""
    def script(sock):
        sock.recv(1 << 16)
        sock.sendall(last_words)
        reset(sock)
    return script


def delaying(port, seconds, sent=None):
    """Relays to that port, and holds back whatever passes either way, as a long cable would.

    `sent` is a bytearray, for all that clients send.
    """
    def read(source, pieces):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                pieces.put((time.monotonic() + seconds, data))
        pieces.put((time.monotonic() + seconds, b""))

    def carry(source, sink, record=None):
        pieces, data = queue.Queue(), None
        threading.Thread(target=read, args=(source, pieces), daemon=True).start()
        while data != b"":
            due, data = pieces.get()
            if record is not None:
                record += data
            time.sleep(max(0, due - time.monotonic()))
            with contextlib.suppress(OSError):
                sink.sendall(data) if data else sink.shutdown(socket.SHUT_WR)

    def script(sock):
        with connect(port) as onward:
            onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=carry, args=(onward, sock), daemon=True)
            back.start()
            carry(sock, onward, sent)
            back.join()
    return script


class Counting:
    """Runs each whole line as a request, keeps it in `requests`, and answers with the same line."""

    def __init__(self, seconds_each=0):
        self.requests, self._seconds_each = [], seconds_each

    def __call__(self, sock):
        with sock.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self.requests.append(line)
                    time.sleep(self._seconds_each)
                    sock.sendall(line)


def refusing():
    """An address at which nothing listens."""
    return f"127.0.0.1:{free_port()}"


@contextlib.contextmanager
def blackhole():
    """An address at which a connect hangs: a listener whose queue is full drops every SYN."""
    port = free_port()
    listener, address = _listen("127.0.0.1", port, None, 0)
    with listener, connect(port):
        yield address
