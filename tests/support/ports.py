"""Loopback ports that tests running side by side do not share."""

import random
import socket

_reservations = []


def free_port():
    """A port below the ephemeral range that no other test process will be given."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0lulld-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _reservations.append(claim)
        return port


def release_ports():
    while _reservations:
        _reservations.pop().close()
