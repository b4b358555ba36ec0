"""One run of the benchmark: the chosen subjects, and the means to start and load them."""

import dataclasses
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import loads
from .loads import Load, Turn
from .machine import LOAD_CORE
from .rounds import Ratio, take_turns
from .server import Server
from .subjects import Floor, Lulld, Netty, Nginx, Service, Setup, Subject


class Bench(ExitStack):
    """Leaving it as a context ends the servers it kept and removes their files."""

    def __init__(
        self, build: Path, subjects: list[Subject], rounds: int | None, warm_up_s: float
    ) -> None:
        super().__init__()
        self.output = build / "bench"
        self._floor = Floor(build)
        self._subjects = subjects
        self._rounds = rounds
        self._warm_up_s = warm_up_s
        self._warm_netty: Server | None = None
        # Not in /tmp, which may be memory, where the spool's syncs would cost nothing.
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(dir=self.output))

    def rounds(self, default: int) -> int:
        return self._rounds or default

    def subjects(self, service: Service) -> list[Subject]:
        return [subject for subject in self._subjects if service in subject.services]

    def builds(self) -> list[Lulld]:
        """The chosen builds of lulld."""
        return [subject for subject in self._subjects if isinstance(subject, Lulld)]

    def ratio_heading(self) -> str:
        """The heading of a column of ratio_to()."""
        return f"{self.builds()[0].name} ÷ subject" if self.builds() else "Ratio"

    def ratio_to(self, subject: Subject, results: dict[Subject, list[float]]) -> str:
        """The first build's results over the subject's, which may be another build."""
        if not self.builds() or subject is self.builds()[0]:
            return ""
        return str(Ratio(results[self.builds()[0]], results[subject]))

    def peers(self, service: Service) -> list[Subject]:
        return [s for s in self.subjects(service) if not isinstance(s, (Lulld, Floor))]

    @contextmanager
    def preloading(self, library: Path) -> Iterator["Bench"]:
        """A second bench, whose servers and loads all run with the library preloaded."""
        with Bench(self.output.parent, self._subjects, self._rounds, self._warm_up_s) as bench:
            os.environ["LD_PRELOAD"] = str(library)
            bench.callback(os.environ.pop, "LD_PRELOAD")
            yield bench

    @contextmanager
    def serve(self, subject: Subject, setup: Setup) -> Iterator[Server]:
        """A fresh server. A proxy with no upstream gets an echo of its own on the load's core."""
        with ExitStack() as stack:
            if setup.service is Service.PROXY and setup.upstream_port is None:
                upstream = stack.enter_context(
                    self._floor.server(Setup(Service.ECHO), self.directory("echo"), [LOAD_CORE])
                )
                setup = dataclasses.replace(setup, upstream_port=upstream.port)
            yield stack.enter_context(subject.server(setup, self.directory(subject.name)))

    def http_origin(self, document: Path | None = None) -> Server:
        """An nginx on the load's core, not yet started, that gives the document or 64 B."""
        return Nginx(self.output.parent).server(
            Setup(Service.HTTP_ORIGIN, document=document), self.directory("origin"), [LOAD_CORE])

    def turn(self, server: Server, load: Load, meanwhile: Callable[[], None] | None = None) -> Turn:
        return loads.run_turn(self.output / "load", server, load, meanwhile)

    def compare(self, setup: Setup, load: Load, rounds: int) -> dict[Subject, list[Turn]]:
        """Let every subject that offers the service take turns under the load."""
        with ExitStack() as stack:
            servers = {
                subject: self._netty(subject) if isinstance(subject, Netty)
                else stack.enter_context(self.serve(subject, setup))
                for subject in self.subjects(setup.service)
            }
            return take_turns(
                list(servers), lambda subject: self.turn(servers[subject], load), rounds,
                min_round_s=loads.RECONNECT_ROUND_S if load.reconnect else 0,
            )

    def _netty(self, subject: Netty) -> Server:
        """One JVM serves the whole run, so that its compiler is warmed up only once."""
        if self._warm_netty is None:
            server = self.enter_context(self.serve(subject, Setup(Service.ECHO)))
            mix = itertools.cycle([loads.RECONNECT, loads.BULK, loads.SMALL])
            deadline = time.monotonic() + self._warm_up_s
            while time.monotonic() < deadline:
                self.turn(server, next(mix))
            self._warm_netty = server
        return self._warm_netty

    def directory(self, name: str) -> Path:
        """A new one, which lasts as long as the bench."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._scratch))
