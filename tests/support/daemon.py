"""Starts the real lulld, follows its log and its successors, and ends whatever is left."""

import contextlib
import json
import os
import re
import resource
import select
import signal
import subprocess
import threading
import time
from pathlib import Path
from signal import SIGTERM

from support.build import BUILD
from support.config import ECHO, config_text
from support.ports import free_port
from support.procfs import parent_of, threads
from support.sockets import connect, exchange, read_to_end, say_and_leave
from support.waiting import PATIENCE, wait_until


def fields(line):
    """The key=value pairs of a log line, with numbers as numbers."""
    return {k: int(v) if v.isdigit() else v for k, v in re.findall(r"(\w+)=(\S+)", line)}


class Daemon:
    """One lulld, through all its upgrades.

    A service is a dict of its config keys. `name` defaults to the handler's, and `listen` to a
    free loopback port, found in `ports[name]`; `port` is the first service's. Of a list of
    addresses, that is the first TCP port.
    """

    def __init__(self, directory, *services, quiet=0.2, timeout=4, delay=0, **settings):
        self.directory = Path(directory)
        self.config = self.directory / "lulld.conf"
        self.pid_file = self.directory / "lulld.pid"
        self.control = self.directory / "control"
        self.settings = {
            "workers": 2, "pid_file": self.pid_file, "control_socket": self.control,
            "shutdown": {"quiet_period": quiet, "timeout": timeout, "delay": delay}, **settings}
        self.ports, self.lines, self.process, self.pid = {}, [], None, None
        self._logged = threading.Condition()
        self.configure(*services or [ECHO])

    def configure(self, *services, **settings):
        """Rewrites the config file. A setting of None is left out."""
        self.settings.update(settings)
        if services:
            self.services = [self._complete(service) for service in services]
            self.port = self.ports[self.services[0]["name"]]
        self.config.write_text(config_text({**self.settings, "services": self.services}))

    def _complete(self, service):
        name = service.get("name") or service.get("handler") or Path(service["module"]).stem
        if "listen" in service:
            listen = service["listen"]
            ports = [int(address.rpartition(":")[2])
                     for address in ([listen] if isinstance(listen, str) else listen)
                     if not address.startswith("unix:")]
            self.ports[name] = ports[0] if ports else None
        elif name not in self.ports:
            self.ports[name] = free_port()
        return {"name": name, "listen": f"127.0.0.1:{self.ports[name]}", **service}

    def start(self, binary=BUILD / "lulld", prefix=(), env=None, ready=True, **popen):
        self.lines = []
        self.process = subprocess.Popen(
            [*prefix, binary, "-c", self.config], stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE, env={**os.environ, **(env or {})}, start_new_session=True,
            **popen)
        self.pid = self.process.pid
        self._reader = threading.Thread(target=self._follow_log, daemon=True)
        self._reader.start()
        if ready:
            self.wait_log(r"^ready ")
        return self

    def _follow_log(self):
        with self.process.stderr as log:
            for line in log:
                with self._logged:
                    self.lines.append(line.decode().rstrip("\n"))
                    self._logged.notify_all()

    @property
    def log(self):
        return "\n".join(self.lines)

    def grep(self, pattern):
        return [line for line in self.lines if re.search(pattern, line)]

    def wait_log(self, pattern, count=1, timeout=PATIENCE):
        """Waits for the count-th line that matches, and returns it."""
        with self._logged:
            found = self._logged.wait_for(lambda: len(self.grep(pattern)) >= count, timeout)
        assert found, f"no {pattern!r} in the log:\n{self.log}"
        return self.grep(pattern)[count - 1]

    def connect(self, name=None):
        return connect(self.ports[name] if name else self.port)

    def ctl_command(self, *words):
        """The command line of lullctl for this daemon."""
        return [BUILD / "lullctl", "-s", self.control, *words]

    def ctl(self, *words):
        return subprocess.run(self.ctl_command(*words), capture_output=True, text=True, timeout=60)

    def ctl_ok(self, *words):
        """Runs a command that must succeed, and returns its output."""
        result = self.ctl(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ctl_json(self, *words):
        return json.loads(self.ctl_ok("--json", *words))

    def reload(self, *services, **settings):
        """A reload that must succeed. Any arguments go to configure() first."""
        if services or settings:
            self.configure(*services, **settings)
        self.ctl_ok("reload")

    def signal(self, number):
        os.kill(self.pid, number)

    def reap(self, pid, timeout=PATIENCE):
        """Waits for one process of this daemon, and returns its exit status."""
        if pid == self.process.pid and self.process.returncode is not None:
            return self.process.returncode
        pidfd = os.pidfd_open(pid)
        ended = select.poll()
        ended.register(pidfd, select.POLLIN)
        in_time = ended.poll(timeout * 1000)
        os.close(pidfd)
        assert in_time, f"process {pid} is still running:\n{self.log}"
        if pid == self.process.pid:
            return self.process.wait()
        # A successor comes to this process only when its parent has quite gone.
        wait_until(lambda: parent_of(pid) == os.getpid(), f"the parent of {pid} to exit")
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def upgrade(self):
        """Upgrades, follows the successor, and returns the old process's exit status."""
        result = self.ctl("upgrade")
        assert result.returncode == 0, result.stderr + self.log
        old, self.pid = self.pid, int(self.pid_file.read_text())
        return self.reap(old)

    def wait(self, timeout=PATIENCE):
        """Waits for the current process and the end of its log; returns its exit status."""
        self.status = self.reap(self.pid, timeout)
        self.wait_for_end_of_log()
        return self.status

    def wait_for_end_of_log(self):
        self._reader.join(PATIENCE)

    def stop(self, number=SIGTERM):
        self.signal(number)
        return self.wait()

    @property
    def report(self):
        """The final report, which must be the last line."""
        assert self.lines[-1].startswith("stopped "), self.log
        return fields(self.lines[-1])

    def close(self):
        """Ends the process group that start() made, and fails on any sanitizer report."""
        if self.process is None:
            return
        if self._reader.is_alive():
            try:
                os.killpg(self.process.pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        self.process.wait()
        self._reader.join(PATIENCE)
        try:
            while True:
                os.waitpid(-self.process.pid, 0)
        except ChildProcessError:
            pass
        assert not self.grep(r"Sanitizer|runtime error:|Assertion"), self.log


def begin_stop(daemon, number=signal.SIGTERM):
    """Signals, waits until the stop has begun, and returns a time just before it."""
    before = time.monotonic()
    daemon.signal(number)
    daemon.wait_log(r"^stopping ")
    return before


@contextlib.contextmanager
def paused(daemon):
    """Holds the daemon still, so that clients and signals queue up in the kernel."""
    daemon.signal(signal.SIGSTOP)
    wait_until(lambda: all(thread["State"][0] == "T" for thread in threads(daemon)), "SIGSTOP")
    yield
    daemon.signal(signal.SIGCONT)


def take_away_descriptors(daemon):
    """Leaves not one to open, whatever lulld keeps in reserve. Returns what gives them back."""
    pid, limits = daemon.pid, resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    return lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def wait_until_serving(daemon):
    """For a daemon whose log cannot be read."""
    wait_until(lambda: daemon.ctl("status").returncode == 0, "the control socket")
    assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")


def assert_stops_cleanly(daemon, *clients):
    """The open clients and a new one are served, and a stop then ends each stream in order."""
    clients = [exchange(client) for client in (*clients, daemon.connect())]
    assert daemon.stop() == 0
    for client in clients:
        with client:
            assert read_to_end(client) == (b"", "eof")
