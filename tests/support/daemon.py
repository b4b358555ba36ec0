"""Starts the real lulld, follows its log and its successors, and ends whatever is left."""

import ctypes
import json
import os
import random
import re
import select
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from signal import SIGTERM

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("LULLD_BUILD", "build")
SANITIZE = os.environ.get("LULLD_SANITIZE", "")
PATIENCE = 20  # Seconds to wait for something that should happen at once.

# By default ThreadSanitizer sleeps for a second at exit, which lulld takes for a stuck process.
os.environ.setdefault("TSAN_OPTIONS", "atexit_sleep_ms=10")

# A successor outlives its parent. Adopting orphans lets the tests read its exit status.
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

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


def wait_until(condition, what="the condition", timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def connect(port, host="127.0.0.1"):
    return socket.create_connection((host, port), timeout=PATIENCE)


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


def _parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def module(name):
    return str(BUILD / "modules" / f"{name}.so")


def render(value):
    """A Python value in libconfig syntax."""
    if isinstance(value, dict):
        return "{ " + "".join(f"{k} = {render(v)}; " for k, v in value.items()) + "}"
    if isinstance(value, list):
        items = ", ".join(map(render, value))
        return f"( {items} )" if value and isinstance(value[0], dict) else f"[ {items} ]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def fields(line):
    """The key=value pairs of a log line, with numbers as numbers."""
    return {k: int(v) if v.isdigit() else v for k, v in re.findall(r"(\w+)=(\S+)", line)}


class Daemon:
    """One lulld, through all its upgrades.

    A service is a dict of its config keys. `name` defaults to the handler's, and `listen` to a
    free loopback port, found in `ports[name]`; `port` is the first service's.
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
        self.configure(*services or [{"handler": "echo"}])

    def configure(self, *services, **settings):
        """Rewrites the config file. A setting of None is left out."""
        self.settings.update(settings)
        if services:
            self.services = [self._complete(service) for service in services]
            self.port = self.ports[self.services[0]["name"]]
        everything = {**self.settings, "services": self.services}
        self.config.write_text(
            "".join(f"{k} = {render(v)};\n" for k, v in everything.items() if v is not None))

    def _complete(self, service):
        name = service.get("name") or service.get("handler") or Path(service["module"]).stem
        if "listen" in service:
            self.ports[name] = int(service["listen"].rpartition(":")[2])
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

    def ctl(self, *words):
        return subprocess.run([BUILD / "lullctl", "-s", self.control, *words],
                              capture_output=True, text=True, timeout=60)

    def ctl_json(self, *words):
        result = self.ctl("--json", *words)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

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
        wait_until(lambda: _parent_of(pid) == os.getpid(), f"the parent of {pid} to exit")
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


def processes(daemon):
    """The pids that are alive in the daemon's process group."""
    alive = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(group) == daemon.process.pid and state != "Z":
            alive.append(int(stat.parent.name))
    return alive
