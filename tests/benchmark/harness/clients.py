"""Plain blocking clients, for what needs no speed: idle connections and the stop scenarios."""

import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .machine import HOST, BenchError
from .server import PATIENCE_S

REQUEST = bytes(range(64))


def connect(port: int) -> socket.socket:
    """A connection that resets when closed, so that thousands leave nothing in TIME_WAIT."""
    connection = socket.create_connection((HOST, port), timeout=PATIENCE_S)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection


def receive(connection: socket.socket, size_bytes: int) -> bytes:
    """That many bytes, or fewer at the end of the stream."""
    received = b""
    while len(received) < size_bytes and (part := connection.recv(size_bytes - len(received))):
        received += part
    return received


def exchange(connection: socket.socket) -> bool:
    """Whether REQUEST came back. A reset raises ConnectionError."""
    connection.sendall(REQUEST)
    return receive(connection, len(REQUEST)) == REQUEST


@contextmanager
def idle_connections(port: int, count: int) -> Iterator[list[socket.socket]]:
    """Connections that have each made one exchange, so the server has set them up in full."""
    with ExitStack() as stack:
        connections = []
        for _ in range(count):
            connections.append(stack.enter_context(connect(port)))
            if not exchange(connections[-1]):
                raise BenchError(f"connection {len(connections)} of {count} was not answered")
        yield connections
