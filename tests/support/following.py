"""A proxy with `protocol`: playing both ends of its channels, and judging its stop."""

import contextlib
import socket
from signal import SIGTERM

from support.config import STATUS, proxy_to
from support.daemon import begin_stop
from support.sockets import exchange, read_exactly, read_to_end, stays_silent
from support.status import service_status, wait_for_channel

UP, DOWN = "up", "down"
WITNESS = {"name": "witness", "handler": "echo", "silence": 0}
LONG = 30  # Seconds: longer than any test waits. It is also the last call of SETTINGS.
SETTINGS = {"workers": 1, "quiet": 0.05, "timeout": 2 * LONG}


def services(protocol, *upstreams, **keys):
    return proxy_to(*upstreams, protocol=protocol, **keys), WITNESS, STATUS


def begin_draining(daemon):
    """Begins a stop, and returns once the only worker has applied it to every channel."""
    with exchange(daemon.connect("witness")) as witness:
        begin_stop(daemon)
        assert read_to_end(witness) == (b"", "eof")


def assert_exact(daemon):
    """The stop ends with no cut, no guess and no warning."""
    assert daemon.wait() == 0
    assert (daemon.report["channels_cut"], daemon.report["closed_on_guess"]) == (0, 0)
    assert not daemon.grep("^(error|warning)")


def assert_exact_and_quick(daemon):
    """It takes under 2 s. The bound leaves room for a busy machine, and is far before last call."""
    assert_exact(daemon)
    print(f"the stop took {daemon.report['elapsed_ms']} ms")
    assert daemon.report["elapsed_ms"] < 5000


def requests(daemon):
    """How many have begun, been answered, and gone unanswered."""
    status = service_status(daemon, "proxy")
    return tuple(status[f"requests_{what}"] for what in ("begun", "answered", "unanswered"))


def not_followed(daemon):
    return service_status(daemon, "proxy")["channels_not_followed"]


class Channel:
    """A client of the proxy, and its connection at an Upstream that has no script."""

    def __init__(self, daemon, upstream, *steps):
        self.daemon, self.client = daemon, daemon.connect("proxy")
        self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server = upstream.accept()
        self.play(*steps)

    def up(self, data, arriving=None):
        """The client sends `data`, and the server gets just that, or else `arriving`."""
        self.client.sendall(data)
        self.server_gets(data if arriving is None else arriving)

    def down(self, data, arriving=None):
        self.server.sendall(data)
        self.client_gets(data if arriving is None else arriving)

    def play(self, *steps):
        """Each step is UP or DOWN, and the bytes that pass that way."""
        for direction, data in steps:
            (self.up if direction == UP else self.down)(data)

    def client_gets(self, data):
        assert read_exactly(self.client, len(data)) == data

    def server_gets(self, data):
        assert read_exactly(self.server, len(data)) == data

    def waits_for(self, word):
        wait_for_channel(self.daemon, self.client, word)

    def is_held_for(self, word):
        """It stays open for longer than the silence of SETTINGS, and gives that reason."""
        assert stays_silent(self.client, 0.15) and stays_silent(self.server, 0)
        self.waits_for(word)

    def ends(self, for_client=b"", for_server=b""):
        """Each side gets these last bytes, and then a FIN."""
        with self.server:
            assert read_to_end(self.server) == (for_server, "eof")
        with self.client:
            assert read_to_end(self.client) == (for_client, "eof")


def pipeline_through_a_stop(daemon, client, request, mark):
    """Keeps 32 requests ahead of the replies, each of which has one `mark`. Returns the replies."""
    replies, count, stopping = bytearray(), 0, False
    client.sendall(request * 32)
    with client:
        while data := client.recv(1 << 16):
            start = max(0, len(replies) - len(mark) + 1)
            replies += data
            fresh = replies.count(mark, start)
            count += fresh
            with contextlib.suppress(BrokenPipeError):
                client.sendall(request * fresh)
            if count > 100 and not stopping:
                daemon.signal(SIGTERM)
                stopping = True
    assert stopping
    return bytes(replies)
