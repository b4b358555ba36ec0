"""The soak's load on the proxy's protocols, on TLS and on a module's shared state."""

import asyncio

from peer import TLS_KINDS
from proxying.backend import Backend
from proxying.http1 import Http1Caller
from proxying.plan import CALLERS, SESSIONS
from proxying.redis import RedisCaller
from sharing.callers import StoreCaller, SubscriberCaller
from story import certificate
from support.build import module
from support.ports import free_port

SECURED = "http", "postgresql"


class StandingHttp(Http1Caller):
    """It does nothing that would keep it from being detached."""

    def draw_form(self):
        return "length"

    def draw_headers(self, request):
        return b""


class StandingRedis(RedisCaller):
    def draw_step(self):
        return self.random.choice(["do", "select", "transaction"])


class Counting(StoreCaller):
    forms = ["PUBLISH", "INCR"]  # A key for each visitor would make the store grow.


class Callers:
    def __init__(self, lulld, random, numbers):
        self.lulld, self.random, self.numbers, self.book = lulld, random, numbers, {}
        self.backends = {protocol: Backend(free_port(), session, self.book, random.getrandbits(32))
                         for protocol, session in SESSIONS.items()}
        self.kinds = {**CALLERS, "store": [Counting, Counting, SubscriberCaller]}
        self.ports = {name: free_port() for name in self.kinds}
        self.standing, self.connections, self.requests, self.count, self.restarts = [], 0, 0, 0, 0
        for backend in self.backends.values():
            backend.start()

    def services(self):
        for name, port in self.ports.items():
            keys = {"module": module("miniredis")} if name == "store" else {
                "handler": "proxy", "protocol": name, "upstreams": [self.backends[name].address]}
            if name in SECURED:
                keys["tls"] = certificate().setting
            yield {"name": name, "listen": f"127.0.0.1:{port}", **keys}

    async def _connect(self, name, kind):
        tls = name in SECURED and self.random.choice(list(TLS_KINDS))
        caller = kind(next(self.numbers), self.random.getrandbits(32), self.book, tls, False)
        caller.thought, caller.gets_pushes, caller.steps = 0.02, False, min(caller.steps, 8)
        self.connections += 1
        await caller.connect(self.ports[name])
        await caller.open()
        return caller

    def _check(self, caller):
        assert not caller.garbled, f"{caller}: {caller.garbled}"
        for request in caller.requests:
            assert len(request.runs) <= 1, f"{request} ran twice"
            assert request.answered_at or not (request.runs and request.needs_answer), str(caller)
            self.requests += bool(request.answered_at)
            self.count += request.form == "INCR"

    async def stand(self):
        for name, kind in [("http", StandingHttp), ("redis", StandingRedis)] * 5:
            self.standing.append(await self._connect(name, kind))
        self.counter = await self._connect("store", StoreCaller)
        self.counter.forms = ["INCR"]

    async def visit(self):
        name = self.random.choice(list(self.kinds))
        caller = await self._connect(name, self.random.choice(self.kinds[name]))
        await caller.talk()
        await caller.answers()
        caller.asked_to_end = True
        caller.take_leave()
        await caller.until(lambda: caller.end)
        caller.close()
        self._check(caller)

    async def restart_an_upstream(self):
        name, backend = self.random.choice(list(self.backends.items()))
        status, text = await self.lulld.ask("drain", name, backend.address, "--wait")
        assert status == 0, text
        backend.stop()
        await asyncio.sleep(0.1)
        backend.start()
        status, text = await self.lulld.ask("resume", name, backend.address)
        assert status == 0, text
        self.restarts += 1

    async def exercise_the_standing(self):
        """Then each has an upstream again. No visitor may be connected."""
        for caller in [*self.standing, self.counter]:
            caller.pausing = 0
            await caller.step()
            await caller.answers()
            assert not caller.end, f"standing {caller}"
            self._check(caller)
            last = caller.requests[-1]
            caller.requests.clear()
        assert last.reply == b":%d\r\n" % self.count, f"{last.reply} is not {self.count}"

    def tidy(self):
        self.book.clear()
        for backend in self.backends.values():
            garbled = [session.garbled for session in backend.sessions if session.garbled]
            assert not garbled, garbled
            backend.sessions = [session for session in backend.sessions if session.is_open]
