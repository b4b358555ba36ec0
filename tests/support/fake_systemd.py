"""A stand-in for systemd, set up as the shipped unit sets up the real one.

It listens on a notify socket with NotifyAccess=main, keeps a descriptor store, and starts lulld
with the sockets of a socket unit first and the stored descriptors after them.

Like systemd 252, it ignores MAINPID= once it is stopping the service, and when the main process has
exited it kills the others.
"""

import array
import contextlib
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from dataclasses import dataclass

from support.ports import free_port
from support.procfs import processes
from support.waiting import PATIENCE

FDS_PER_MESSAGE = 253
CREDENTIALS = struct.Struct("iII")

# Runs between fork and exec: numbers the descriptors from 3, and names the pid they are meant for.
LAUNCHER = """
import fcntl, os, sys
passed = [int(fd) for fd in sys.argv[1].split()]
copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3 + len(passed)) for fd in passed]
for fd in passed:
    os.close(fd)
for number, fd in enumerate(copies, 3):
    os.dup2(fd, number)
for given, owner in ("LISTEN_FDS", "LISTEN_PID"), ("WATCHDOG_USEC", "WATCHDOG_PID"):
    if given in os.environ:
        os.environ.setdefault(owner, str(os.getpid()))
os.execvp(sys.argv[2], sys.argv[2:])
"""


@dataclass
class Notice:
    time: float  # On time.monotonic().
    pid: int
    fields: dict


@dataclass
class Held:
    name: str
    fd: int
    polled: bool = False


class Manager:
    """Runs one Daemon. Use it as a context: `cleanup.enter_context(Manager(prepare(...)))`.

    `notices` holds what the main process sent, and `ignored` what any other process did.
    """

    def __init__(self, daemon, watchdog=None, store_max=512):
        self.daemon, self.watchdog, self.store_max = daemon, watchdog, store_max
        self.notices, self.ignored, self.main_pid = [], [], None
        self._activated, self._store, self._options, self._stopping = [], [], {}, False
        self._changed = threading.Condition()
        self.address = str(daemon.directory / "notify")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(self.address)
        os.chmod(self.address, 0o777)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RD)
        self._listener.join(PATIENCE)
        self._socket.close()
        self._drop(lambda held: True)
        for held in self._activated:
            os.close(held.fd)

    def listen(self, port=None, name="lulld.socket"):
        """Adds a listener as a socket unit would, blocking and all. Returns its port."""
        port = port or free_port()
        self.activate(socket.create_server(("127.0.0.1", port), backlog=4096), name)
        return port

    def activate(self, listener, name="lulld.socket"):
        """The same for any listening socket. Takes it over."""
        self._activated.append(Held(name, listener.detach()))

    def store(self, name, fd):
        """Puts a descriptor in the store, as if an earlier process had. Takes it over."""
        with self._changed:
            self._store.append(Held(name, fd))

    def take(self, name):
        """Takes the one descriptor of that name out of the store. The caller closes it."""
        [held] = (held for held in self._settled_store() if held.name == name)
        with self._changed:
            self._store.remove(held)
        return held.fd

    @property
    def stored(self):
        """The name of each descriptor in the store."""
        return [held.name for held in self._settled_store()]

    def start(self, ready=True, **options):
        """Starts lulld and waits for READY=1. Options go to Daemon.start, now and at restarts."""
        self._options.update(options)
        options = dict(self._options)
        passed = self._activated + self._settled_store()
        env = {"NOTIFY_SOCKET": self.address, **options.pop("env", {})}
        if passed:
            env["LISTEN_FDS"] = str(len(passed))
            env["LISTEN_FDNAMES"] = ":".join(held.name for held in passed)
        if self.watchdog:
            env["WATCHDOG_USEC"] = str(int(self.watchdog * 1e6))
        fds = [held.fd for held in passed]
        prefix = [sys.executable, "-IS", "-c", LAUNCHER, " ".join(map(str, fds)),
                  *options.pop("prefix", ())]
        with self._changed:
            readies = len(self.sent("READY"))
            self.daemon.close()
            self.daemon.start(prefix=prefix, env=env, pass_fds=fds, ready=False, **options)
            self.main_pid, self._stopping = self.daemon.pid, False
        if ready:
            self.wait_for("READY", count=readies + 1)
            self.daemon.wait_log(r"^ready ")
        return self

    def begin_stop(self, number=signal.SIGTERM):
        """Sends the stop signal, or for a restart SIGRTMIN, to the main process."""
        self.settle()
        with self._changed:
            self._stopping = True
            os.kill(self.main_pid, number)

    def finish_stop(self):
        """Waits for the main process, ends the others, and returns its exit status."""
        status = self.daemon.reap(self.main_pid)
        for pid in processes(self.daemon):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.daemon.wait_for_end_of_log()
        return status

    def stop(self):
        """`systemctl stop`, which empties the store. Returns the exit status."""
        self.begin_stop()
        status = self.finish_stop()
        self.empty_store()
        return status

    def empty_store(self):
        self.settle()
        self._drop(lambda held: True)

    def stop_for_restart(self):
        """The first half of `systemctl restart`. Returns the exit status."""
        self.begin_stop(signal.SIGRTMIN)
        return self.finish_stop()

    def restart(self):
        """`systemctl restart`. Returns the old process's status; its log goes to `old_lines`."""
        status = self.stop_for_restart()
        self.old_lines = self.daemon.lines
        self.start()
        return status

    def sent(self, key, start=""):
        """The notices that give `key` a value that begins with `start`."""
        with self._changed:
            return [n for n in self.notices if key in n.fields and n.fields[key].startswith(start)]

    def wait_for(self, key, start="", count=1, timeout=PATIENCE):
        """Waits for the count-th such notice, and returns it."""
        with self._changed:
            found = self._changed.wait_for(lambda: len(self.sent(key, start)) >= count, timeout)
        assert found, f"no {key}={start} in {self.notices}\n{self.daemon.log}"
        return self.sent(key, start)[count - 1]

    def settle(self):
        """Returns when everything sent so far has been dealt with."""
        ours, theirs = socket.socketpair()
        with ours, theirs, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.connect(self.address)
            socket.send_fds(sender, [b"BARRIER=1"], [theirs.fileno()])
            theirs.close()
            ours.settimeout(PATIENCE)
            ours.recv(1)

    def _settled_store(self):
        self.settle()
        self._drop(lambda held: held.polled and hung_up(held.fd))
        return list(self._store)

    def _drop(self, condition):
        with self._changed:
            for held in list(filter(condition, self._store)):
                self._store.remove(held)
                os.close(held.fd)

    def _listen(self):
        room = socket.CMSG_SPACE(CREDENTIALS.size) + socket.CMSG_SPACE(4 * FDS_PER_MESSAGE)
        while True:
            text, extras, _, _ = self._socket.recvmsg(4096, room, socket.MSG_CMSG_CLOEXEC)
            if not text:
                return
            extras = {kind: data for _, kind, data in extras}
            pid, _, _ = CREDENTIALS.unpack(extras[socket.SCM_CREDENTIALS])
            fds = list(array.array("i", extras.get(socket.SCM_RIGHTS, b"")))
            fields = dict(line.split("=", 1) for line in text.decode().splitlines() if line)
            with self._changed:
                if "BARRIER" not in fields:
                    self._handle(Notice(time.monotonic(), pid, fields), fds)
                for fd in fds:
                    os.close(fd)
                self._changed.notify_all()

    def _handle(self, notice, fds):
        if notice.pid != self.main_pid:
            self.ignored.append(notice)
            return
        self.notices.append(notice)
        fields = notice.fields
        if not self._stopping:
            self.main_pid = int(fields.get("MAINPID", self.main_pid))
        self._stopping |= "STOPPING" in fields
        if fields.get("FDSTOREREMOVE") == "1":
            self._drop(lambda held: held.name == fields.get("FDNAME"))
        elif fields.get("FDSTORE") == "1":
            for fd in fds:
                known = any(os.path.sameopenfile(fd, held.fd) for held in self._store)
                if not known and len(self._store) < self.store_max:
                    self._store.append(Held(fields.get("FDNAME", "stored"), os.dup(fd),
                                            polled=fields.get("FDPOLL") != "0"))


def hung_up(fd):
    poller = select.poll()
    poller.register(fd, 0)
    return bool(poller.poll(0))
