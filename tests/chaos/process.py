"""One lulld and its successors, followed without a thread so that many can run side by side."""

import asyncio
import collections
import contextlib
import os
import signal
import subprocess
from time import monotonic

from harness import BUILD, fields, render
from wire import Watched

Line = collections.namedtuple("Line", "text read_at")


class Lulld(Watched):
    def __init__(self, directory):
        super().__init__()
        self.config, self.control = directory / "lulld.conf", directory / "control"
        self.lines, self.pids, self.statuses = [], [], {}
        self.gone_at = None  # When the last process closed the log.
        self._loop, self._partial = asyncio.get_running_loop(), b""

    def configure(self, **settings):
        draft = self.config.with_suffix(".new")
        settings["control_socket"] = self.control
        draft.write_text("".join(f"{key} = {render(value)};\n" for key, value in settings.items()))
        draft.replace(self.config)

    async def start(self):
        self._process = subprocess.Popen(
            [BUILD / "lulld", "-c", self.config], stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE, start_new_session=True)
        self.pids.append(self._process.pid)
        self._loop.add_reader(self._process.stderr, self._read_log)
        await self.logged("ready ")

    def _read_log(self):
        data = os.read(self._process.stderr.fileno(), 1 << 16)
        *lines, self._partial = (self._partial + data).split(b"\n")
        for text in map(bytes.decode, lines):
            self.lines.append(Line(text, monotonic()))
            if text.startswith("handed over "):
                self.pids.append(fields(text)["pid"])
        if not data:
            self.gone_at = monotonic()
            self._loop.remove_reader(self._process.stderr)
        self.changed()

    def grep(self, beginnings, since=0):
        return [line for line in self.lines[since:] if line.text.startswith(beginnings)]

    async def logged(self, beginnings, since=0):
        await self.until(lambda: self.gone_at or self.grep(beginnings, since))
        assert self.grep(beginnings, since), f"lulld ended without logging {beginnings}"
        return self.grep(beginnings, since)[0]

    def signal(self, number, pid=None):
        """By default to the process that serves. Returns its id."""
        pid = pid or self.pids[-1]
        if pid not in self.statuses:
            os.kill(pid, number)
        return pid

    async def reload(self):
        """Returns whether it worked."""
        since = len(self.lines)
        self.signal(signal.SIGHUP)
        line = await self.logged(("reloaded ", "error: reload failed"), since)
        return line.text.startswith("reloaded ")

    async def upgrade(self):
        since, old = len(self.lines), self.pids[-1]
        self.signal(signal.SIGUSR2)
        line = await self.logged(("handed over ", "error: upgrade failed"), since)
        assert line.text.startswith("handed over "), line.text
        await self.logged("ready ", since)
        await self.reap(old)

    async def reap(self, pid):
        if pid in self.statuses:
            return
        pidfd, ended = os.pidfd_open(pid), asyncio.Event()
        self._loop.add_reader(pidfd, ended.set)
        try:
            await ended.wait()
        finally:
            self._loop.remove_reader(pidfd)
            os.close(pidfd)
        self.statuses[pid] = (self._process.wait() if pid == self._process.pid else
                              os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    async def wait(self):
        await self.until(lambda: self.gone_at)
        for pid in self.pids:
            await self.reap(pid)

    def close(self):
        """Ends whatever is left of the process group that start() made."""
        if not self.pids:
            return
        if not self.gone_at:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._loop.remove_reader(self._process.stderr)
        self._process.stderr.close()
        self._process.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self._process.pid, 0)
