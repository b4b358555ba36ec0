"""A daemon with a spool, on a disk that the test controls (tests/shims/disk.c)."""

import collections
import contextlib
import fcntl
import itertools
import os

import pytest

from support.build import shim
from support.sockets import ask, connect
from support.status import service_status
from support.traffic import Background
from support.waiting import wait_until


class Spool:
    def __init__(self, prepare, path=None, timeout=4, settings=None, **keys):
        self.daemon = prepare(quiet=0, timeout=timeout, **settings or {})
        self.path = path or self.daemon.directory / "messages"
        self.torn = self.path.with_name(self.path.name + ".torn")
        self.daemon.configure({"handler": "spool", "path": self.path, **keys})
        self.hold, self.fail, self._syncs = (
            self.daemon.directory / name for name in ("hold", "fail", "syncs"))

    def start(self, **options):
        self.daemon.start(**options, env={
            "LD_PRELOAD": shim("disk"), "TEST_DISK": self.daemon.directory})
        return self

    @property
    def syncs(self):
        return self._syncs.stat().st_size if self._syncs.exists() else 0

    @property
    def lines(self):
        return self.path.read_bytes().splitlines()

    @property
    def received(self):
        """How many messages lulld has handed to the spool."""
        return service_status(self.daemon, "spool")["messages"]

    def rename(self):
        """The first step of a rotation. Returns the file's new path."""
        return self.path.rename(self.path.with_name(self.path.name + ".1"))

    def store(self, line):
        with self.daemon.connect() as client:
            assert ask(client, line) == "ok"

    def send_and_hold(self, client, data):
        """Sends, and returns when the spool is inside a sync that lasts while `hold` exists."""
        before = self.syncs
        self.hold.touch()
        client.sendall(data)
        wait_until(lambda: self.syncs > before, "a sync")


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@contextlib.contextmanager
def locked(path):
    """Holds the file's lock, as another program would."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def need_extended_attributes(spool):
    try:
        os.setxattr(spool.daemon.config, "user.test", b"")
    except OSError:
        pytest.skip("the temporary folder has no extended attributes")


class Writers(Background):
    """Clients that send numbered lines, a few at a time, until their streams end in any way."""

    def __init__(self, port, clients, tag=b"w"):
        self.acknowledged, self.resets = [], 0
        sockets = [connect(port) for _ in range(clients)]
        super().__init__(*[lambda n=n: self._write(sockets[n], b"%s%d" % (tag, n))
                           for n in range(clients)])
        self.wait_for_progress()

    def _write(self, sock, name):
        with sock, sock.makefile("rb") as replies:
            try:
                for first in itertools.count(0, 3):
                    lines = [b"%s %09d %s" % (name, first + n, b"x" * 200) for n in range(3)]
                    sock.sendall(b"".join(line + b"\n" for line in lines))
                    for line in lines:
                        if not (reply := replies.readline()):
                            return
                        assert reply == b"ok\n"
                        self.acknowledged.append(line)
                        self.progress += 1
            except ConnectionError:
                self.resets += 1

    def wait_for(self, count):
        goal = self.progress + count
        while self.progress < goal:
            self.wait_for_progress()


def assert_whole_once_and_in_order(lines):
    """Each writer's lines count up from 0."""
    counts = collections.Counter()
    for line in lines:
        name, number, padding = line.split()
        assert (int(number), len(padding)) == (counts[name], 200)
        counts[name] += 1
