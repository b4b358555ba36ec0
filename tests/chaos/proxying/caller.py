"""A client of any protocol. It has no fixed habit: each trait and each step is drawn."""

import asyncio
import math
import random
import socket
from dataclasses import dataclass, field
from time import monotonic

from clients import FIRST_ADDRESS, KIB
from peer import Peer
from protocol import PADDING

PAUSES = [0.003, 0.02, 0.08, 0.25]
STEPS_MAX = 8


@dataclass(eq=False)
class Request:
    """What the client and the upstream have recorded of one request."""

    caller: object
    name: bytes
    body: bytes  # Begins with the name, as the reply does.
    reply: bytes
    delay: float  # Before the reply.
    pause: float  # Inside it.
    made_at: float
    form: str = ""  # Of the reply, where the protocol has several.
    session: object = None  # What the client takes its session's settings to be.
    runs: list = field(default_factory=list)  # The sessions that ran it.
    ran_at: float = math.inf
    answered_at: float = None
    disowned: str = None  # How the client was told that it would never run.
    needs_answer: bool = True

    def __str__(self):
        return f"request {self.name.decode()} {self.form}".strip()


class Caller(Peer):
    """Subclasses give step(), which sends some requests, and parse()."""

    can_be_detached = False
    can_be_followed = True
    may_be_guessed = False  # Even a drain that follows it cannot know where its work ends.
    can_half_close = True

    def __init__(self, number, seed, book, tls, stalls):
        super().__init__(socket.socket(), random.Random(seed), 0)
        choice = self.random.choice
        self.number, self.book, self.tls_kind, self.stalls = number, book, tls, stalls
        self.latency = choice([0, 0, 0.002, 0.012])
        self.depth = choice([1, 1, 1, 2, 5])  # Steps that it takes without waiting for replies.
        self.pausing, self.thought = choice([0, 0.15, 0.5]), choice([0.01, 0.1, 0.3, 0.3])
        self.steps = choice([0, 1, 3, STEPS_MAX, STEPS_MAX, STEPS_MAX])
        self.obedient = self.chance(0.75)  # It heeds a goodbye.
        self.leaving = choice(["stay"] * 7 + ["half_close", "politely", "reset"])
        self.requests, self.goodbyes, self.is_finished = [], [], False
        self.asked_to_end = False
        self.began_at = self.connected_at = self._waking = None
        self.first_request_bytes = math.inf  # How much it had sent by the end of that request.

    def __str__(self):
        answered = sum(bool(request.answered_at) for request in self.requests)
        return (f"client {self.number} ({type(self).__name__}, tls {self.tls_kind}, depth "
                f"{self.depth}, latency {self.latency}, leaving {self.leaving}: sent {self.sent} "
                f"B, received {self.received} B, {answered} of {len(self.requests)} answered, "
                f"goodbyes {self.goodbyes}, end {self.end})")

    @property
    def has_left(self):
        """Whether it was the first to say that the connection should end."""
        return self.asked_to_end or (self.left_at or math.inf) < self.ended_at

    # ---- For subclasses ----

    def draw_pause(self):
        if self.stalls and self.chance(0.02):
            return 60
        return self.random.choice(PAUSES) if self.chance(self.pausing) else 0

    def _draw_size(self):
        return self.random.choice([20, 70] if self.chance(0.04) else [0, 0.04, 1.5]) * KIB

    def new_request(self, **facts):
        name = b"%d.%d" % (self.number, len(self.requests))
        body, reply = (b"%b;%b" % (name, PADDING[:int(self._draw_size())]) for _ in range(2))
        self.book[name] = request = Request(self, name, body, reply, self.draw_pause(),
                                            self.draw_pause(), monotonic(), **facts)
        self.requests.append(request)
        return request

    def send(self, data):
        self.say(data, pause=self.draw_pause())

    def note_answer(self, request):
        request.answered_at = monotonic()

    async def answers(self):
        await self.until(lambda: self.end or self.garbled or not self.is_waiting)

    async def think(self, longest=None):
        self._waking = self.loop.create_future()
        timer = self.loop.call_later(self.random.uniform(0, longest or self.thought), self._wake)
        await self._waking
        timer.cancel()

    def _wake(self):
        if not self._waking.done():
            self._waking.set_result(None)

    def stir(self):
        """Something is about to happen to lulld, which is the time to be in its way."""
        if self._waking and not self._waking.done() and self.chance(0.6):
            self.loop.call_later(self.random.uniform(0, self.random.choice([0.002, 0.02])),
                                 self._wake)

    async def secure(self):
        self.begin_tls(self.tls_kind, self.draw_pause())
        await self.until(lambda: self.is_secure or self.end or self.garbled)

    async def open(self):
        if self.tls_kind:
            await self.secure()

    def take_leave(self):
        self.say_no_more()

    # ---- Its life ----

    async def connect(self, port):
        if self.chance(0.2):
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * KIB)
        self.sock.bind((str(FIRST_ADDRESS + self.number), 0))
        self.began_at = monotonic()
        try:
            await self.loop.sock_connect(self.sock, ("127.0.0.1", port))
            self.connected_at = monotonic()
            self.listen()
        except ConnectionError:
            self._note_end("refused")
            self.close()

    @property
    def goes_on(self):
        return not (self.end or self.garbled or self.is_finished or self.goodbyes and self.obedient)

    def _note_first_request(self):
        self.first_request_bytes = self.sent + len(self.outbox)

    def stop_reading_for(self, pause):
        if pause:
            self.listen(False)
            self.loop.call_later(pause, self.listen)

    async def talk(self):
        for step in range(1, self.steps + 1):
            if not self.goes_on:
                break
            await self.step()
            if step == 1 and self.requests:
                self.later(self._note_first_request)
            if self.chance(0.2):
                self.stop_reading_for(self.draw_pause())
            if step % self.depth == 0 and step < self.steps:
                await self.answers()
                await self.think()
            elif self.chance(0.3):
                await self.think()

    async def run(self, port):
        await self.connect(port)
        if self.end:
            return
        if self.leaving == "reset":
            self.loop.call_later(self.random.uniform(0, 0.4), self.close, True)
        await self.open()
        await self.talk()
        if self.leaving == "half_close" and self.can_half_close:
            self.asked_to_end |= not self.end
            self.say_no_more()
        elif self.leaving == "politely":
            await self.answers()
            self.asked_to_end |= not self.end
            self.take_leave()
        await self.until(lambda: self.end)
        if self.chance(0.8):  # The rest never close, so lulld must not wait for it.
            await asyncio.sleep(self.latency)
            self.close()
