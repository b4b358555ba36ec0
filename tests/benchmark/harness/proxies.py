"""The proxies of the table of errors, each configured and operated as its manual advises."""

import contextlib
import csv
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.ports import free_port
from support.real_servers import find

from .backends import Backend, Traffic
from .machine import HOST, BenchError, server_cores
from .server import PATIENCE_S, MasterServer, Server, wait_until
from .subjects import HaproxyServer, Lulld, LulldServer, write_config

QUIET_PERIOD_MS, TIMEOUT_MS = 500, 2000


@dataclass(frozen=True)
class Plan:
    """What a proxy is asked to be."""

    traffic: Traffic
    backends: list[Backend]
    certificate: Path
    # A peer's old process cuts its connections at the timeout, so in an upgrade it has none.
    with_timeout: bool


class Proxy(Server):
    def __init__(self, plan: Plan, directory: Path) -> None:
        self.plan, self.port, self.directory = plan, free_port(), directory
        super().__init__(self._configure(), self.port, directory, server_cores(1))

    def _configure(self) -> list[str]:
        """Write the config, and return the command line."""
        raise NotImplementedError

    def begin_upgrade(self) -> int:
        """Have a new process take over. Return the pid of the one that is to go."""
        old_pid = self.serving_pid()
        os.kill(self.main_pid(), self.upgrade_signal)
        return old_pid

    def has_successor(self, old_pid: int) -> bool:
        """So that an upgrade which failed does not pass for one with no errors."""
        return self.main_pid() != old_pid

    def drain(self, backend: Backend) -> None:
        """Return when the backend is best stopped."""

    def resume(self, backend: Backend) -> None:
        """The backend serves again."""

    def _run(self, *command: object, statuses: tuple[int, ...] = (0,)) -> None:
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                                timeout=PATIENCE_S)
        if result.returncode not in statuses:
            raise BenchError(f"{command[0]} failed: {result.stdout}{result.stderr}")


class LulldProxy(Proxy, LulldServer):
    def __init__(self, build: Lulld, plan: Plan, directory: Path) -> None:
        self._build = build
        super().__init__(plan, directory)

    def _configure(self) -> list[str]:
        traffic, pem = self.plan.traffic, self.plan.certificate
        tls = f'tls = {{ certificate = "{pem}"; key = "{pem}"; }};'
        return [str(self._build.program), "-c", write_config(
            "errors-lulld.conf", self.directory, port=self.port,
            quiet_period_ms=QUIET_PERIOD_MS, timeout_ms=TIMEOUT_MS,
            protocol="http" if traffic.is_http else traffic.name.lower(),
            upstreams=", ".join(f'"{backend.address}"' for backend in self.plan.backends),
            tls=tls if traffic is Traffic.HTTPS else "",
        )]

    def _control(self, verb: str, backend: Backend) -> None:
        # 75 says that something was cut, which the clients will have seen.
        self._run(self._build.lullctl, "-s", self.directory / "control", verb, "--wait", "app",
                  backend.address, statuses=(0, 75))

    def drain(self, backend: Backend) -> None:
        self._control("drain", backend)

    def resume(self, backend: Backend) -> None:
        self._control("resume", backend)


class HaproxyProxy(Proxy, HaproxyServer):
    def __enter__(self) -> "HaproxyProxy":
        self._refusing.bind((HOST, self._refusing_port))
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._refusing.close()

    def _configure(self) -> list[str]:
        self._refusing, self._refusing_port = socket.socket(), free_port()
        traffic = self.plan.traffic
        h2 = "proto h2" if traffic is Traffic.GRPC else ""
        return ["/usr/sbin/haproxy", "-W", "-db", "-f", write_config(
            "errors-haproxy.cfg", self.directory, port=self.port,
            hard_stop=f"hard-stop-after {TIMEOUT_MS}ms" if self.plan.with_timeout else "",
            mode="http" if traffic.is_http else "tcp",
            http_options="option idle-close-on-response" if traffic.is_http else "",
            bind_options=f'ssl crt "{self.plan.certificate}"' if traffic is Traffic.HTTPS else h2,
            servers="\n    ".join(f"server {backend.port} {backend.address} {h2}"
                                  for backend in self.plan.backends),
            server_options=h2, refusing_port=self._refusing_port,
        )]

    def has_successor(self, old_pid: int) -> bool:
        return bool(set(self._children()) - {old_pid})

    def _ask(self, command: str) -> str:
        with socket.socket(socket.AF_UNIX) as control:
            control.settimeout(PATIENCE_S)
            control.connect(str(self.directory / "control"))
            control.sendall(f"{command}\n".encode())
            with control.makefile() as answer:
                return answer.read().strip()

    def _set_state(self, backend: Backend, state: str) -> None:
        if complaint := self._ask(f"set server app/{backend.port} state {state}"):
            raise BenchError(f"HAProxy said: {complaint}")

    def _is_in_use(self, backend: Backend) -> bool:
        rows = csv.DictReader(self._ask("show stat").splitlines())
        return any(row["svname"] == str(backend.port) and row["scur"] != "0" for row in rows)

    def drain(self, backend: Backend) -> None:
        self._set_state(backend, "drain")
        # Other sessions last as long as their clients, so waiting would only add to the time.
        if self.plan.traffic in (Traffic.HTTP, Traffic.HTTPS, Traffic.GRPC):
            deadline = time.monotonic() + TIMEOUT_MS / 1000
            wait_until(lambda: not self._is_in_use(backend) or time.monotonic() > deadline,
                       "HAProxy's drain")

    def resume(self, backend: Backend) -> None:
        self._set_state(backend, "ready")


class NginxProxy(Proxy, MasterServer):
    """It can neither drain a backend nor hold a client, and passes failed connections on."""

    stop_signal = signal.SIGQUIT
    _group: int | None = None

    def _configure(self) -> list[str]:
        traffic, pem = self.plan.traffic, self.plan.certificate
        tls = traffic is Traffic.HTTPS
        timeout = f"worker_shutdown_timeout {TIMEOUT_MS}ms;"
        return ["/usr/sbin/nginx", "-p", str(self.directory), "-c", write_config(
            "errors-nginx-http.conf" if traffic.is_http else "errors-nginx-stream.conf",
            self.directory, port=self.port,
            shutdown_timeout=timeout if self.plan.with_timeout else "",
            servers=" ".join(f"server {each.address} max_fails=0;" for each in self.plan.backends),
            listen_options="ssl" if tls else "http2" if traffic is Traffic.GRPC else "",
            certificate=f'ssl_certificate "{pem}"; ssl_certificate_key "{pem}";' if tls else "",
            action="grpc_pass app" if traffic is Traffic.GRPC else "proxy_pass http://app",
        )]

    def _has_master(self) -> bool:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return bool(self.main_pid())
        return False

    def _has_started(self) -> bool:
        if self._process.wait() != 0:
            raise BenchError(f"nginx exited at its start:\n{self.log()}")
        if self._has_master():
            self._group = self.main_pid()
        return self._group is not None and self._is_ready()

    def main_pid(self) -> int:
        return int((self.directory / "nginx.pid").read_text())

    def signal_group(self, number: int) -> None:
        os.killpg(self._group or self._process.pid, number)

    def begin_upgrade(self) -> int:
        old_pid = self.main_pid()
        os.kill(old_pid, signal.SIGUSR2)
        wait_until(lambda: self._has_master() and self.main_pid() != old_pid
                   and bool(self._children()), "the new nginx")
        os.kill(old_pid, signal.SIGQUIT)
        return old_pid


class PgbouncerProxy(Proxy):
    stop_signal = signal.SIGINT
    _successor: subprocess.Popen | None = None

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._successor:
            self._successor.wait()
        self._sockets.cleanup()

    def _configure(self) -> list[str]:
        self._sockets = tempfile.TemporaryDirectory("-lulld")
        user = []
        if os.geteuid() == 0:  # it refuses to run as root
            user = ["--user", "postgres"]
            shutil.chown(self._sockets.name, "postgres")
        return ["/usr/sbin/pgbouncer", *user, write_config(
            "errors-pgbouncer.ini", self.directory, port=self.port,
            backend_port=self.plan.backends[0].port, socket_directory=self._sockets.name)]

    def begin_upgrade(self) -> int:
        with open(self.directory / "log", "ab") as log:
            self._successor = subprocess.Popen(
                [*self._command, "--reboot"], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                process_group=self._process.pid)
        return self.main_pid()

    def has_successor(self, old_pid: int) -> bool:
        return self._successor is not None and self._successor.poll() is None

    def _console(self, command: str) -> None:
        self._run(find("psql"), "-X", "-h", HOST, "-p", self.port, "-U", "postgres", "-c", command,
                  "pgbouncer")

    def drain(self, backend: Backend) -> None:
        self._console("PAUSE")

    def resume(self, backend: Backend) -> None:
        self._console("RESUME")
