"""PostgreSQL: simple and extended queries, pipelines, errors, transactions and COPY."""

import collections

from peer import require
from proxying.backend import Session
from proxying.caller import Caller
from support.messages import COPY_DONE, FLUSH, STARTUP, SYNC, TERMINATE, WELCOME, pg_message

SSL_REQUEST = pg_message(b"", (80877103).to_bytes(4, "big"))
ASKS_PASSWORD, LOGGED_IN = pg_message(b"R", b"\0\0\0\3"), pg_message(b"R", bytes(4))
NOTICE, ERROR = pg_message(b"N", b"Mnews\0\0"), pg_message(b"E", b"C42000\0\0")
PARSED, BOUND, DONE, COPY_IN = map(pg_message, (b"1", b"2", b"C", b"G"))
FORMS = ["simple"] * 5 + ["extended"] * 3 + ["flushed", "failing", "copy", "extended_copy"]


def ready(in_transaction):
    return pg_message(b"Z", b"T" if in_transaction else b"I")


def take_message(peer):
    head = yield from peer.take(5)
    return head + (yield from peer.take(int.from_bytes(head[1:], "big") - 4))


def extended(text):
    return pg_message(b"P", text) + pg_message(b"B") + pg_message(b"E")


class PostgresCaller(Caller):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.expected, self.in_transaction, self.is_logged_in = collections.deque(), False, False
        self.asks_for_tls, self.tls_answer = self.tls_kind or self.chance(0.3), None

    @property
    def is_waiting(self):
        return bool(self.expected)

    def call(self, data, *replies, request=None):
        self.expected.extend((reply, None) for reply in replies[:-1])
        self.expected.append((replies[-1], request))
        self.send(data)

    async def open(self):
        if self.asks_for_tls:
            self.send(SSL_REQUEST)
            await self.until(lambda: self.end or self.tls_answer)
        if not self.end:
            await super().open()
        self.call(STARTUP, ASKS_PASSWORD)
        await self.answers()
        self.call(pg_message(b"p", b"secret\0"), LOGGED_IN, ready(False))
        await self.answers()
        self.is_logged_in = not self.expected

    async def step(self):
        if self.chance(0.7):
            return await self._query()
        converses = self.chance(0.6)
        self.in_transaction = True
        self.call(pg_message(b"Q", b"BEGIN"), DONE, ready(True))
        for _ in range(self.random.choice([1, 2])):
            await self._query()
            if converses:
                await self.answers()
                await self.think()
        self.in_transaction = False
        self.call(pg_message(b"Q", b"COMMIT"), DONE, ready(False))

    async def _query(self):
        request = self.new_request(form=self.random.choice(FORMS))
        form, body, end = request.form, request.body, ready(self.in_transaction)
        rows = pg_message(b"D", request.reply), DONE
        if form == "simple":
            self.call(pg_message(b"Q", body), *rows, end, request=request)
        elif form == "extended":
            self.call(extended(body) + SYNC, PARSED, BOUND, *rows, end, request=request)
        elif form == "failing":  # The server ignores the Query, as it follows an error.
            self.call(extended(body) + pg_message(b"Q", b"ignored") + SYNC, ERROR, end,
                      request=request)
        elif form == "flushed":
            self.call(extended(body) + FLUSH, PARSED, BOUND, *rows)
            await self.answers()
            await self.think()
            self.call(SYNC, end, request=request)
        else:
            if form == "copy":
                self.call(pg_message(b"Q", body), COPY_IN)
            else:
                self.call(extended(body) + SYNC, PARSED, BOUND, COPY_IN)
            await self.answers()
            self.call(pg_message(b"d", body) + COPY_DONE + SYNC * (form != "copy"), DONE, end,
                      request=request)

    def take_leave(self):
        self.say(TERMINATE)
        self.say_no_more()

    def parse(self):
        if self.asks_for_tls:
            self.tls_answer = yield from self.take(1)
            require(self.tls_answer == (b"S" if self.tls_kind else b"N"), "a wrong answer on TLS")
        while True:
            yield from self.next_message()
            message = yield from take_message(self)
            if message.startswith(b"E") and b"\0C57P01\0" in message:
                self.goodbyes.append("57P01")
                yield from self.take_nothing_more("FATAL")
            if message != NOTICE:
                require(self.expected and message == self.expected[0][0], f"got {message[:40]}")
                if request := self.expected.popleft()[1]:
                    self.note_answer(request)


class PostgresSession(Session):
    def _take_startup(self):
        yield from self.next_message()
        size = yield from self.take(4)
        return size + (yield from self.take(int.from_bytes(size, "big") - 4))

    def parse(self):
        while (startup := (yield from self._take_startup())) == SSL_REQUEST:
            self.say(b"N")
        if self.backend.is_loading:
            self.say(pg_message(b"E", b"SFATAL\0C57P03\0\0"))
        else:
            self.say(ASKS_PASSWORD)
        self.has_begun, self.in_transaction = False, startup == STARTUP  # Or it is a check.
        while True:
            yield from self.next_message()
            message = yield from take_message(self)
            if message == TERMINATE:
                self.goodbyes.append("Terminate")
                yield from self.take_nothing_more("Terminate")
            self.in_transaction = True
            yield from self._obey(message[:1], message[5:])

    def _ready(self):
        self.in_transaction = self.has_begun
        return ready(self.has_begun)

    def _obey(self, kind, text):
        if kind == b"p":
            self.in_transaction = False
            self.say(WELCOME)
        elif kind == b"S":
            self.say(self._ready() + NOTICE * self.chance(0.2))
        elif text in (b"BEGIN", b"COMMIT"):
            self.has_begun = text == b"BEGIN"
            self.say(DONE + self._ready())
        elif kind in b"QP":
            yield from self._execute(self.look_up(text), text, simple=kind == b"Q")
        else:
            require(kind == b"H", f"no client sent {kind} here")

    def _skip_to(self, kind):
        while not (yield from take_message(self)).startswith(kind):
            pass

    def _execute(self, request, text, simple):
        self.run(request, text)
        if request.form == "failing":
            self.answer(request, ERROR)
            yield from self._skip_to(b"S")
            self.say(self._ready())
            return
        if not simple:
            yield from self._skip_to(b"E")
            self.say(PARSED + BOUND)
        if "copy" in request.form:
            self.say(COPY_IN)
            yield from self._skip_to(b"c")
        rows = b"" if "copy" in request.form else pg_message(b"D", request.reply)
        self.answer(request, rows + DONE + (self._ready() if simple else b""))
