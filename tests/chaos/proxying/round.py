"""Plays one plan, of this package or of `sharing`, and records what checks.py reads."""

import asyncio
import math
import signal
from dataclasses import dataclass, field
from time import monotonic

from proxying.backend import Backend
from story import Story, certificate
from support.daemon import fields

RELEASED_KEYS = "balance", "last_call"


@dataclass
class Drain:
    """A drain of the whole service, or with `backend` of one upstream."""

    at: float
    backend: object = None
    delivered: dict = field(default_factory=dict)  # By client: bytes that had reached lulld's host.
    until: float = math.inf
    result: dict = None  # What `drain --wait` said, if it got that far.


class Round(Story):
    def __init__(self, plan, directory, ports):
        super().__init__(plan, directory, ports)
        self.book, self.drains, self.upgrades, self.stop = {}, [], [], None
        self.backends = [Backend(ports[index], plan.session_class, self.book,
                                 plan.random.getrandbits(32)) for index in range(plan.upstreams)]
        self.kills, self.still_used = [], []  # Kills are (time, backend).
        self.released_until = math.inf if plan.from_release else 0

    async def tell(self):
        plan = self.plan
        if plan.from_release:
            self.install_release()
        self._configure(as_released=plan.from_release)
        for backend in self.backends * (not plan.starts_late):
            backend.start()
        await self.lulld.start()
        self._invite(plan.callers, 0.03)
        if plan.starts_late:
            await asyncio.sleep(plan.moment(0.1))
            for backend in self.backends:
                backend.start()
        await self.play_events()
        await asyncio.sleep(plan.stop_after)
        self._stop()
        await self.lulld.wait()
        await self.end_events()
        await self.read_to_the_end(self.stop.delivered)
        for backend in self.backends:
            backend.accept()
            for session in backend.sessions:
                await session.until(lambda: session.end)

    def clean_up(self):
        for backend in self.backends:
            backend.stop()

    def moments(self):
        for request in self.book.values():
            moments = {"is made": request.made_at, "is answered": request.answered_at,
                       "runs": request.ran_at < math.inf and request.ran_at}
            yield from ((at, f"{request} {what}") for what, at in moments.items() if at)

    def _configure(self, as_released=False, **extra):
        plan, shutdown = self.plan, dict(self.plan.shutdown)
        keys = {key: value for key, value in plan.keys.items()
                if not as_released or key in RELEASED_KEYS}
        if as_released:
            del shutdown["spread"]
        if plan.tls:
            keys["tls"] = certificate().setting
        service = {"name": "app", "listen": f"127.0.0.1:{self.ports['proxy']}",
                   "log_connections": True, **plan.handler, **keys}
        if self.backends:
            service["upstreams"] = [backend.address for backend in self.backends]
        self.lulld.configure(workers=plan.workers, shutdown=shutdown, services=[service], **extra)

    def _invite(self, count, latest):
        for _ in range(count):
            self.aside(self._arrive(self.plan.moment(latest)))

    async def _arrive(self, after):
        await asyncio.sleep(after)
        self.clients.append(self.plan.draw_caller(len(self.clients), self.book))
        self.set_going(self.clients[-1], self.ports["proxy"])

    def note(self, what):
        super().note(what)
        self._stir()

    def _stir(self):
        for client in self.clients:
            client.stir()
        self._invite(self.plan.chance(0.4), self.plan.random.choice([0.002, 0.02]))

    def _begin_drain(self, backend=None):
        delivered = {client: client.delivered() if client.is_open else 0
                     for client in self.clients if client.connected_at}
        self.drains.append(Drain(monotonic(), backend, delivered))
        return self.drains[-1]

    def _stop(self):
        self.aside(self.stop_a_successor(len(self.lulld.lines)))
        self.stop = self._begin_drain()
        self.note("SIGTERM")
        self.lulld.signal(signal.SIGTERM)
        self.aside(self._disturb_the_stop(*self.plan.late_event))

    async def _disturb_the_stop(self, after, name):
        if name and not self.plan.hasty:
            await asyncio.sleep(after)
            self.note(name)
            await getattr(self, name)()

    # ---- Events ----

    async def reload(self):
        self._configure()
        assert await self.lulld.reload(), "a good config was refused"

    async def upgrade(self):
        self.upgrades.append(monotonic())
        await self.lulld.hand_over()

    async def upgrade_from_release(self):
        self.install_build()
        self._configure()
        await self.upgrade()
        self.released_until = monotonic()

    async def failed_upgrade(self):
        self._configure(nonsense=1)
        since = len(self.lulld.lines)
        self.lulld.signal(signal.SIGUSR2)
        await self.lulld.logged("error: upgrade failed", since)
        self._configure()

    async def _insist(self, *words):
        """An upgrade may get in a command's way. Returns its output, or None if a stop did."""
        while True:
            status, text = await self.lulld.ask(*words)
            if status in (0, 75):
                return {**fields(text), "status": status}
            if self.stop and words[0] == "drain":
                return None
            await asyncio.sleep(0.01)

    async def drain_service(self):
        drain = self._begin_drain()
        drain.result = await self._insist("drain", "app", "--wait")
        if not self.stop:
            await self._insist("resume", "app")
            drain.until = monotonic()
            self.note("resume")
            self._invite(2, 0.01)

    async def restart_upstream(self, loads=True):
        """As docs/deploying.md has it."""
        plan, backend = self.plan, self.plan.random.choice(self.backends)
        drain = self._begin_drain(backend)
        drain.result = await self._insist("drain", "app", backend.address, "--wait")
        if drain.result:
            backend.catch_up()
            self.still_used += [s for s in backend.stop() if s.caller and s.end == "aborted"]
            self.note("stop_upstream")
            await asyncio.sleep(plan.moment(0.12))
            backend.start()
            backend.is_loading = loads and plan.checks_readiness and plan.chance(0.3)
        await self._insist("resume", "app", backend.address)
        drain.until = monotonic()
        self.note("resume")
        if backend.is_loading:
            await asyncio.sleep(plan.moment(0.05))
            backend.is_loading = False

    async def restart_and_upgrade(self):
        """A new process knows nothing of the upstream's health, so this one is ready at once."""
        restart = self.aside(self.restart_upstream(loads=False))
        await asyncio.sleep(self.plan.moment(self.plan.random.choice([0.01, 0.15])))
        if not self.stop:
            self.note("upgrade")
            await self.upgrade()
        await restart

    async def kill_upstream(self):
        backend = self.plan.random.choice(self.backends)
        backend.catch_up()
        for session in backend.stop():
            session.was_killed = True
        self.kills.append((monotonic(), backend))
        await asyncio.sleep(self.plan.moment(0.12))
        backend.start()
        self.note("start_upstream")
