"""Upstreams with a behaviour, for the stop scenarios. Each connection gets a thread."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator

from .clients import REQUEST, receive
from .machine import HOST

Behaviour = Callable[[socket.socket], None]


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


@contextlib.contextmanager
def upstream(behaviour: Behaviour) -> Iterator[int]:
    """Serve on a new port, which is yielded."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                behaviour(self.request)

    with _Listener((HOST, 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


class CountingEcho:
    """Runs each request, which is to count it, and answers 10 ms later."""

    def __init__(self) -> None:
        self.requests_run = 0
        self._lock = threading.Lock()

    def __call__(self, connection: socket.socket) -> None:
        while receive(connection, len(REQUEST)) == REQUEST:
            with self._lock:
                self.requests_run += 1
            time.sleep(0.01)
            connection.sendall(REQUEST)


def long_download(connection: socket.socket) -> None:
    """Answers a request with half a minute of data, which outlasts every timeout here."""
    if receive(connection, len(REQUEST)) == REQUEST:
        for _ in range(3000):
            connection.sendall(bytes(16384))
            time.sleep(0.01)
