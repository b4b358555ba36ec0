"""Talking to a service line by line, and checking its config."""

import subprocess

from harness import BUILD, PATIENCE, read_exactly


def hear(sock):
    """The next line, without its ending. It reads no further."""
    line = b""
    while not line.endswith(b"\n"):
        line += read_exactly(sock, 1)
    return line[:-1].decode()


def ask(sock, line):
    sock.sendall(line.encode() + b"\n")
    return hear(sock)


def check(daemon):
    """Runs `lulld --check` on the daemon's config."""
    return subprocess.run([BUILD / "lulld", "--check", "-c", daemon.config], text=True,
                          capture_output=True, timeout=PATIENCE)
