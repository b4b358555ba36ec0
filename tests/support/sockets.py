"""One end of a TCP connection: opening it, sending, reading, and seeing how it ends."""

import fcntl
import select
import socket
import struct
import termios

from support.waiting import PATIENCE


def connect(port, host="127.0.0.1", source=None):
    """`source` is another loopback address to connect from, such as 127.0.0.2."""
    return socket.create_connection((host, port), PATIENCE, source and (source, 0))


def connect_unix(path):
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(PATIENCE)
    try:
        sock.connect(str(path))
    except OSError:
        sock.close()
        raise
    return sock


def is_refused(port):
    try:
        connect(port).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    return False


def is_turned_away(port, host="127.0.0.1", source=None):
    """Whether a new client is reset without a byte, which may happen inside connect()."""
    try:
        sock = connect(port, host, source)
    except ConnectionResetError:
        return True
    with sock:
        return read_to_end(sock) == (b"", "reset")


def peer_name(client):
    return "%s:%d" % client.getsockname()


def read_exactly(sock, size):
    data = bytearray()
    while len(data) < size:
        chunk = sock.recv(min(size - len(data), 1 << 20))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


def read_to_end(sock):
    """Everything left in the stream, and how it ended: "eof" or "reset"."""
    data = bytearray()
    try:
        while chunk := sock.recv(1 << 20):
            data += chunk
    except ConnectionResetError:
        return bytes(data), "reset"
    return bytes(data), "eof"


def read_line(sock):
    """The next line, without its ending. It reads no further."""
    line = b""
    while not line.endswith(b"\n"):
        line += read_exactly(sock, 1)
    return line[:-1].decode()


def stays_silent(sock, seconds=0.2):
    """Whether nothing arrives for a while: no byte, no end of stream and no reset."""
    waiter = select.poll()
    waiter.register(sock, select.POLLIN)
    return not waiter.poll(seconds * 1000)


def exchange(sock, request=b"hello\n", reply=None):
    """One round trip, which must bring `reply`, or else the echo. Returns the socket."""
    reply = request if reply is None else reply
    sock.sendall(request)
    assert read_exactly(sock, len(reply)) == reply
    return sock


def ask(sock, line):
    """Sends a line of text, and returns the line that comes back."""
    sock.sendall(line.encode() + b"\n")
    return read_line(sock)


def say_and_leave(sock, request=b"hello\n"):
    """Sends, half-closes, and returns what read_to_end() does."""
    with sock:
        try:
            sock.sendall(request)
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            return b"", "reset"
        return read_to_end(sock)


def fill(sock, data):
    """Sends until the way is blocked or `data` runs out, and returns what was sent."""
    waiter, sent = select.poll(), 0
    waiter.register(sock, select.POLLOUT)
    while sent < len(data) and waiter.poll(200):
        sent += sock.send(data[sent:sent + (1 << 16)])
    return data[:sent]


def unacknowledged(sock):
    """How many of the bytes sent the other kernel has not acknowledged yet."""
    return struct.unpack("i", fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))[0]


def reset(sock):
    """Closes a socket so that its peer sees a reset."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()
