"""One lulld and its successors, followed without a thread so that many can run side by side."""

import asyncio
import collections
import contextlib
import os
import re
import signal
import socket
import struct
import subprocess
from time import monotonic

from support.build import BUILD
from support.config import config_text
from support.daemon import fields
from wire import Watched

Line = collections.namedtuple("Line", "text read_at pid")
Signal = collections.namedtuple("Signal", "number at pid")
Pause = collections.namedtuple("Pause", "began_at ended_at")
COMPLAINT = re.compile(r"^error|^warning|Sanitizer|runtime error")
CREDENTIALS = struct.Struct("iII")


class Lulld(Watched):
    def __init__(self, directory):
        super().__init__()
        self.config, self.control = directory / "lulld.conf", directory / "control"
        self.binary = directory / "lulld"
        self.install(BUILD / "lulld")
        self.lines, self.pids, self.signals, self.pauses = [], [], [], []
        self.statuses, self.ended_at = {}, {}  # By pid.
        self.gone = False  # The last process has closed the log.
        self._loop, self._pidfds = asyncio.get_running_loop(), {}
        self._pausing, self._closed = asyncio.Lock(), False

    def install(self, binary):
        """For the start, or the next upgrade."""
        self.binary.unlink(missing_ok=True)
        self.binary.symlink_to(binary)

    def configure(self, **settings):
        draft = self.config.with_suffix(".new")
        settings["control_socket"] = self.control
        draft.write_text(config_text(settings))
        draft.replace(self.config)

    async def start(self):
        # The processes share their log. On a socket, the kernel says which one wrote each line.
        self._log, stderr = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._log.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._log.setblocking(False)
        with stderr:
            self._process = subprocess.Popen(
                [self.binary, "-c", self.config], stdin=subprocess.DEVNULL, stderr=stderr,
                start_new_session=True)
        self._follow(self._process.pid)
        self._loop.add_reader(self._log, self._read_log)
        await self.logged("ready ")

    def _follow(self, pid):
        if self.statuses.get(pid) == 0:  # In a long soak, the kernel uses an id again.
            del self.statuses[pid], self.ended_at[pid]
        self.pids.append(pid)
        self._pidfds[pid] = os.pidfd_open(pid)
        self._loop.add_reader(self._pidfds[pid], self._note_end, pid)

    def _note_end(self, pid):
        self.ended_at[pid] = monotonic()
        self._loop.remove_reader(self._pidfds[pid])
        os.close(self._pidfds.pop(pid))
        self.changed()

    def _read_log(self):
        with contextlib.suppress(BlockingIOError):
            while not self.gone:
                self._take(*self._log.recvmsg(1 << 16, socket.CMSG_SPACE(CREDENTIALS.size))[:2])
        self.changed()

    def _take(self, data, ancillary):
        if not data:
            self.gone = True
            self._loop.remove_reader(self._log)
        for text in data.decode().splitlines():
            self.lines.append(Line(text, monotonic(), CREDENTIALS.unpack(ancillary[0][2])[0]))
            if text.startswith("handed over "):
                self._follow(fields(text)["pid"])

    def grep(self, beginnings, since=0):
        return [line for line in self.lines[since:] if line.text.startswith(beginnings)]

    def connection_lines(self, number_of):
        """By client, the fields of each line that says how its channel ended."""
        found = collections.defaultdict(list)
        for line in self.grep(("connection ", "warning: ")):
            if line.text.startswith("connection "):
                facts = fields(line.text)
            elif late := re.search(r"closing (\S+): it was handed over too late", line.text):
                facts = {"peer": late[1], "reason": "cut", "bytes_received": 0, "bytes_sent": 0}
            else:
                continue
            found[number_of(facts["peer"])].append(
                {**facts, "read_at": line.read_at, "pid": line.pid})
        return found

    def complaints(self, but_for):
        return [line.text for line in self.lines
                if COMPLAINT.search(line.text) and not but_for.search(line.text)]

    async def logged(self, beginnings, since=0):
        await self.until(lambda: self.gone or self.grep(beginnings, since))
        assert self.grep(beginnings, since), f"lulld ended without logging {beginnings}"
        return self.grep(beginnings, since)[0]

    def signal(self, number):
        """To the process that serves."""
        pid = self.pids[-1]
        if pid not in self.statuses:
            self.signals.append(Signal(number, monotonic(), pid))
            os.kill(pid, number)

    def _signal_all(self, number):
        """Until all are reaped, the group's id is theirs."""
        if len(self.statuses) < len(set(self.pids)) and not self._closed:
            os.killpg(self._process.pid, number)

    @contextlib.asynccontextmanager
    async def paused(self, only_the_last=False):
        """Suspends every process, even one that is just starting; or only the one that serves."""
        async with self._pausing:
            began_at = monotonic()
            (self.signal if only_the_last else self._signal_all)(signal.SIGSTOP)
            try:
                yield
            finally:
                self._signal_all(signal.SIGCONT)
                self.pauses.append(Pause(began_at, monotonic()))

    def time_paused(self, since, until, shortest=0):
        return sum(max(min(pause.ended_at, until) - max(pause.began_at, since), 0)
                   for pause in self.pauses if pause.ended_at - pause.began_at >= shortest)

    async def command(self, *words):
        """Runs lullctl. Returns its exit status and what it printed."""
        lullctl = await asyncio.create_subprocess_exec(
            BUILD / "lullctl", "-s", self.control, *words, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = await lullctl.communicate()
        return lullctl.returncode, output.decode().strip()

    async def ask(self, *words):
        """As command(), without the cost of a process. With no answer, the status is None."""
        answer = b""
        with socket.socket(socket.AF_UNIX) as sock, contextlib.suppress(OSError):
            sock.setblocking(False)
            sock.connect(str(self.control))
            sock.send(f" {' '.join(words)}\n".encode())
            while data := await self._loop.sock_recv(sock, 1 << 16):
                answer += data
        text, found, status = answer.decode().rpartition("exit ")
        return int(status) if found else None, text

    async def reload(self):
        """Returns whether it worked."""
        since = len(self.lines)
        self.signal(signal.SIGHUP)
        line = await self.logged(("reloaded ", "error: reload failed"), since)
        return line.text.startswith("reloaded ")

    async def hand_over(self):
        """Returns the id of the old process, which may still be draining."""
        since, old = len(self.lines), self.pids[-1]
        self.signal(signal.SIGUSR2)
        line = await self.logged(("handed over ", "error: upgrade failed"), since)
        assert line.text.startswith("handed over "), line.text
        await self.logged("ready ", since)
        return old

    async def upgrade(self):
        await self.reap(await self.hand_over())

    async def reap(self, pid):
        await self.until(lambda: pid in self.ended_at)
        if pid not in self.statuses:
            self.statuses[pid] = (self._process.wait() if pid == self._process.pid else
                                  os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    async def wait(self):
        await self.until(lambda: self.gone)
        for pid in self.pids:
            await self.reap(pid)

    def close(self):
        """Ends whatever is left of the process group that start() made."""
        if not self.pids:
            return
        if not self.gone:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._loop.remove_reader(self._log)
        self._closed = True
        self._log.close()
        for pid in list(self._pidfds):
            self._note_end(pid)
        self._process.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self._process.pid, 0)
