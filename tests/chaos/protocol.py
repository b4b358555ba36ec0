"""The services of a round: their config, and what each must answer to a request."""

import collections
import math
from dataclasses import dataclass, field

from support.build import BUILD, module

FILLER = bytes(range(33, 33 + 89)) * 4096  # As clerk.c makes it.
PADDING = FILLER.replace(b"\\", b"~")  # The spool would escape a backslash.
FRAMINGS = ["line", "length", "octet_count"]

HANDLERS = {
    "raw": {"handler": "echo"},
    "echo": {"handler": "echo"},
    "proxy": {"handler": "proxy"},
    "spool": {"handler": "spool"},
    "sink": {"handler": "spool", "expects_reply": False},
    "clerk": {"module": str(BUILD / "chaos" / "clerk.so")},
    "unruly": {"module": module("unruly")},
}


def request(client, number, padding, reply_bytes, delay_ms, pause_ms):
    """The delay comes before the reply. The pause, which only upstreams make, is in its middle."""
    return b"%d %d %d %d %d %b" % (client, number, reply_bytes, delay_ms, pause_ms,
                                   PADDING[:padding])


def reply(client, number, reply_bytes):
    """What the upstreams and the clerk answer."""
    return b"%d %d %b" % (client, number, FILLER[:reply_bytes])


@dataclass(eq=False, repr=False)
class Service:
    name: str  # A key of HANDLERS.
    framing: str = "line"  # Also what the clients of "raw" and "proxy" use, unknown to lulld.
    keys: dict = field(default_factory=dict)
    generation: int = 0  # A new one has a new file, so a reload replaces the service.
    renamings: int = 0

    def __repr__(self):
        return self.name

    @property
    def framed(self):
        return self.name not in ("raw", "proxy")

    @property
    def keeps_journal(self):
        return self.name in ("spool", "sink", "clerk")

    @property
    def has_on_stop(self):
        return self.keeps_journal or self.name == "unruly"

    @property
    def has_on_reload(self):
        return self.name in ("spool", "sink", "unruly")

    def setting(self, key, timeout, default=None):
        """For a drain with that timeout. A time that does not fit in it counts as not set."""
        return self.keys[key] if self.keys.get(key, math.inf) <= timeout else default

    def frame(self, message):
        if self.framing == "length":
            return len(message).to_bytes(4, "big") + message
        if self.framing == "octet_count":
            return b"%d %b" % (len(message), message)
        return message + b"\n"

    def answer(self, message, client, number, reply_bytes):
        if self.name in ("proxy", "clerk"):
            return self.frame(reply(client, number, reply_bytes))
        return {"spool": b"ok\n", "sink": b""}.get(self.name, self.frame(message))

    def config(self, directory, port, upstreams):
        name = f"{self.name}-{self.renamings}" if self.renamings else self.name
        keys = {"name": name, "listen": f"127.0.0.1:{port}", **HANDLERS[self.name]}
        if self.framed:
            keys["framing"] = self.framing
        if self.keeps_journal:
            keys["path"] = directory / f"{self.name}.{self.generation}.journal"
        if self.name == "proxy":
            keys["upstreams"] = [upstream.address for upstream in upstreams]
        return {**keys, **self.keys}


def read_journals(directory):
    """For each client, the lines that the spools and the clerk wrote for it."""
    lines = collections.defaultdict(list)
    for path in sorted(directory.glob("*.journal")):
        for line in path.read_bytes().splitlines(keepends=True):
            lines[int(line.partition(b" ")[0])].append(line)
    return lines
