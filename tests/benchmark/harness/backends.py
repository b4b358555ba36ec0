"""Real servers that record each request that they run, and that stop as gently as they can."""

import signal
import socket
import sys
import time
from enum import Enum
from pathlib import Path

from support import real_servers
from support.waiting import wait_until

from .machine import HOST
from .subjects import write_config

PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
DOWN_S = 0.5


class Traffic(Enum):
    HTTP = "HTTP/1"
    GRPC = "HTTP/2 (gRPC)"
    WEBSOCKET = "WebSocket"
    HTTPS = "HTTPS"
    REDIS = "Redis"
    POSTGRESQL = "PostgreSQL"

    @property
    def is_http(self) -> bool:
        return self not in (Traffic.REDIS, Traffic.POSTGRESQL)


class Backend(real_servers.Program):
    gentle_signal = signal.SIGTERM

    def restart(self) -> None:
        """Returns when it serves again."""
        self.stop(self.gentle_signal)
        time.sleep(DOWN_S)
        self.start_again()

    def requests_run(self) -> list[str]:
        return (self.directory / "requests").read_text().split()


class _Web(Backend):
    gentle_signal = signal.SIGQUIT

    def _start(self) -> None:
        config = write_config("errors-origin.conf", self.directory, port=self.port)
        self._spawn("nginx", "-e", "stderr", "-p", self.directory, "-c", config,
                    stop_signal=signal.SIGTERM)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _Grpc(Backend):
    def _start(self) -> None:
        self._spawn(sys.executable, PROGRAMS / "grpc_server.py", str(self.port), is_ready=_accepts)


class _WebSocket(Backend):
    def _start(self) -> None:
        self._spawn(sys.executable, PROGRAMS / "websocket_server.py", str(self.port))


class _Redis(Backend, real_servers.Redis):
    def __init__(self) -> None:
        super().__init__("--appendonly", "yes", "--appendfsync", "no")

    def _start(self) -> None:
        super()._start()
        wait_until(lambda: self.command("PING") == "PONG", "Redis to load")

    def restart(self) -> None:
        # Otherwise it would exit without sending its last replies.
        self.command("CLIENT", "PAUSE", "5000", "WRITE")
        super().restart()

    def requests_run(self) -> list[str]:
        return self.command("LRANGE", "requests", "0", "-1").split()


class _Postgres(Backend, real_servers.Postgres):
    gentle_signal = signal.SIGINT  # SIGTERM would wait for ever for the clients to leave

    def _start(self) -> None:
        super()._start()
        self.query("CREATE TABLE requests (name text)")

    def requests_run(self) -> list[str]:
        return self.query("SELECT name FROM requests").split()


def backend_for(traffic: Traffic) -> Backend:
    """Not yet started."""
    return {Traffic.HTTP: _Web, Traffic.HTTPS: _Web, Traffic.GRPC: _Grpc,
            Traffic.WEBSOCKET: _WebSocket, Traffic.REDIS: _Redis,
            Traffic.POSTGRESQL: _Postgres}[traffic]()
