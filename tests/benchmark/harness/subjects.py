"""The subjects of the benchmark, and how each is configured, started and signalled."""

import re
import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from string import Template

from .machine import HOST, free_port, server_cores
from .server import MasterServer, Server

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
SMALL_BODY = "x" * 64


class Service(Enum):
    ECHO = "echo"
    PROXY = "proxy"
    HTTP = "http"  # a proxy that is told the protocol
    HTTP_ORIGIN = "http origin"  # what stands behind that
    REDIS = "redis"  # a proxy that is told this one
    SPOOL = "spool"
    REPOST = "repost"  # a task that posts itself


@dataclass(frozen=True)
class Shutdown:
    quiet_period_ms: int = 2000
    timeout_ms: int = 15000
    silence_ms: int | None = None  # for lulld's proxy only


@dataclass(frozen=True)
class Setup:
    """What a subject is asked to be."""

    service: Service
    bulk: bool = False  # tunes the floor and the peers; lulld is not told
    shutdown: Shutdown = Shutdown()
    upstream_port: int | None = None
    workers: int = 1
    cores: int = 1
    services: int = 1  # for lulld; the further ones are alike, on other loopback addresses
    certificate: Path | None = None  # with its key; lulld and HAProxy then end TLS
    document: Path | None = None  # what an HTTP origin gives in place of SMALL_BODY


def write_config(name: str, directory: Path, **values: object) -> str:
    path = directory / name
    path.write_text(Template((CONFIGS / name).read_text()).substitute(values, directory=directory))
    return str(path)


class Subject(ABC):
    name: str
    services: frozenset[Service]
    server_class = Server

    def __init__(self, build: Path) -> None:
        self._build = build

    @abstractmethod
    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        """Write any config into the directory, and return the command line."""

    def server(self, setup: Setup, directory: Path, cores: list[int] | None = None) -> Server:
        """A server on a port of its own, not yet started."""
        port = free_port()
        command = self._command(setup, port, directory)
        return self.server_class(command, port, directory, cores or server_cores(setup.cores))


class Floor(Subject):
    name = "floor"
    services = frozenset({Service.ECHO, Service.PROXY})

    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        program = str(self._build / "bench/floor")
        if setup.service is Service.ECHO:
            return [program, "echo", str(port)]
        return [program, "splice" if setup.bulk else "relay", str(port), str(setup.upstream_port)]


class Netty(Subject):
    name = "Netty"
    services = frozenset({Service.ECHO, Service.REPOST})

    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        jars = [f"/usr/share/java/netty-{part}.jar" for part in ("common", "buffer", "transport")]
        jars.append("/usr/share/java/jctools-core.jar")
        return [
            "java",
            "-XX:-UsePerfData",  # a killed JVM would leave its statistics file behind
            "-Dio.netty.leakDetection.level=disabled",
            # Without these Netty loses its fast direct buffers and its fast selector.
            "-Dio.netty.tryReflectionSetAccessible=true",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED"
              for package in ("java.nio", "sun.nio.ch", "jdk.internal.misc")),
            "-cp", ":".join([str(self._build / "bench"), *jars]),
            "NettyEcho", str(port),
            str(setup.shutdown.quiet_period_ms), str(setup.shutdown.timeout_ms),
            setup.service.value,
        ]


class HaproxyServer(MasterServer):
    stop_signal = signal.SIGUSR1

    def _is_ready(self) -> bool:
        # The worker serves while the master still re-executes itself, deaf to signals.
        return "Loading success" in self.log() and self._hears_stop() and super()._is_ready()

    def _hears_stop(self) -> bool:
        status = Path(f"/proc/{self.main_pid()}/status").read_text()
        caught = int(status.partition("SigCgt:")[2].split()[0], 16)
        return bool(caught >> (self.stop_signal - 1) & 1)


class Haproxy(Subject):
    name = "HAProxy"
    services = frozenset({Service.PROXY, Service.HTTP})
    server_class = HaproxyServer

    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        http = setup.service is Service.HTTP
        in_clear = "haproxy-http.cfg" if http else "haproxy.cfg"
        config = write_config(
            "haproxy-tls.cfg" if setup.certificate else in_clear,
            directory, port=port, upstream_port=setup.upstream_port,
            timeout_ms=setup.shutdown.timeout_ms, unless_bulk="" if setup.bulk else "no",
            certificate=setup.certificate, mode="http" if http else "tcp",
            buffer_bytes=262144 if setup.bulk else 16384,
        )
        return ["/usr/sbin/haproxy", "-W", "-db", "-f", config]


class _NginxServer(MasterServer):
    stop_signal = signal.SIGQUIT
    # A reload retires the worker as a binary upgrade does, and needs no second master.
    upgrade_signal = signal.SIGHUP


class Nginx(Subject):
    name = "nginx"
    services = frozenset({Service.PROXY, Service.HTTP, Service.HTTP_ORIGIN})
    server_class = _NginxServer

    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        if setup.service is Service.HTTP:
            action = "proxy_pass http://origin"
        elif setup.document:
            action = f"sendfile on; root {setup.document.parent}; index {setup.document.name}"
        else:
            action = f'return 200 "{SMALL_BODY}"'
        config = write_config(
            "nginx.conf" if setup.service is Service.PROXY else "nginx-http.conf",
            directory, port=port, upstream_port=setup.upstream_port or port,
            timeout_ms=setup.shutdown.timeout_ms, buffer_size="256k" if setup.bulk else "16k",
            action=action,
        )
        return ["/usr/sbin/nginx", "-p", str(directory), "-c", config]


class LulldServer(Server):
    def _is_ready(self) -> bool:
        return bool(re.search(r"\bready ", self.log())) and (self.directory / "pid").exists()

    def main_pid(self) -> int:
        return int((self.directory / "pid").read_text())


class Lulld(Subject):
    """One build of lulld."""

    services = frozenset(Service) - {Service.HTTP_ORIGIN}
    server_class = LulldServer

    def __init__(self, build: Path, name: str, program: Path) -> None:
        super().__init__(build)
        self.name = name
        self.program = program
        self.lullctl = build / "lullctl"

    def _command(self, setup: Setup, port: int, directory: Path) -> list[str]:
        handlers = {
            Service.ECHO: 'handler = "echo";',
            Service.PROXY: f'handler = "proxy"; upstreams = ["{HOST}:{setup.upstream_port}"];',
            Service.SPOOL: f'handler = "spool"; path = "{directory}/spool";',
            Service.REPOST: f'module = "{self._build}/modules/unruly.so"; behaviour = "repost";',
        }
        handlers[Service.HTTP] = handlers[Service.PROXY] + ' protocol = "http";'
        handlers[Service.REDIS] = handlers[Service.PROXY] + ' protocol = "redis";'
        if setup.shutdown.silence_ms is not None:
            handlers[Service.PROXY] += f' silence = "{setup.shutdown.silence_ms}ms";'
        if setup.certificate:
            handlers[setup.service] += (
                f' tls = {{ certificate = "{setup.certificate}"; key = "{setup.certificate}"; }};')
        shutdown = (
            f'shutdown = {{ quiet_period = "{setup.shutdown.quiet_period_ms}ms"; '
            f'timeout = "{setup.shutdown.timeout_ms}ms"; }};'
        )
        services = ",\n  ".join(
            f'{{ name = "bench{n or ""}"; listen = "{IPv4Address(HOST) + n}:{port}"; '
            f'{handlers[setup.service]} }}' for n in range(setup.services)
        )
        config = write_config(
            "lulld.conf", directory, workers=setup.workers, services=services,
            shutdown="" if setup.shutdown == Shutdown() else shutdown,
        )
        return [str(self.program), "-c", config]
