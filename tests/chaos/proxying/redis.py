"""Redis: pipelines, transactions, subscriptions, commands with no reply, and session settings."""

import collections

from peer import require
from proxying.backend import Session
from proxying.caller import Caller
from support.messages import command

OK, QUEUED, NEWS = b"+OK\r\n", b"+QUEUED\r\n", command(b"message", b"a", b"news")
STEPS = ["do"] * 10 + ["transaction"] * 4 + ["select", "select", "unanswered", "empty"]
FORMS = ["bulk"] * 4 + ["nested", "error", "attribute"]


def bulk(data):
    return b"$%d\r\n%b\r\n" % (len(data), data)


def reply_to(request):
    if request.form == "error":
        return b"-ERR %b\r\n" % request.name
    before = {"nested": b"*3\r\n:1\r\n*-1\r\n*1\r\n", "attribute": b"|1\r\n+a\r\n+b\r\n"}
    return before.get(request.form, b"") + bulk(request.reply)


def confirmation(name, count):
    return b"*3\r\n%b%b:%d\r\n" % (bulk(b"subscribe"), bulk(name), count)


def take_value(peer):
    """Returns its bytes."""
    line = yield from peer.take_until()
    value, kind = line + b"\r\n", line[:1]
    if kind == b"$" and line != b"$-1":
        value += yield from peer.take(int(line[1:]) + 2)
    elif kind in b"*|>":
        for _ in range(int(line[1:]) * 2 + 1 if kind == b"|" else int(line[1:])):
            value += yield from take_value(peer)
    return value


class RedisCaller(Caller):
    can_be_detached = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.expected, self.settings = collections.deque(), {}

    @property
    def is_waiting(self):
        return bool(self.expected)

    def call(self, words, reply, *requests):
        if reply:
            self.expected.append((reply, requests))
        inline = len(words[-1]) < 100 and self.chance(0.2)
        self.send(b" ".join(words) + b"\r\n" if inline else command(*words))

    def _set(self, name, value):
        self.settings = {**self.settings, name: value}
        self.call([*name.split(), value], OK)

    def _new_request(self, **facts):
        return self.new_request(form=self.random.choice(FORMS), session=self.settings, **facts)

    async def open(self):
        await super().open()
        for name in b"AUTH", b"SELECT", b"CLIENT SETNAME":
            if self.chance(0.4):
                self._set(name, b"%d" % self.number)

    def draw_step(self):
        return "subscribe" if self.chance(0.03) else self.random.choice(STEPS)

    async def step(self):
        step = self.draw_step()
        if step == "transaction":
            await self._transact()
        elif step == "subscribe":
            self.is_finished, self.can_be_detached = True, False
            self.expected.append((confirmation(b"a", 1), ()))
            self.call([b"SUBSCRIBE", b"a", b"b"], confirmation(b"b", 2))
        elif step == "unanswered":
            self.can_be_detached = False
            self.call([b"CLIENT", b"REPLY", b"SKIP"], None)
            self.call([b"DO", self._new_request(needs_answer=False).body], None)
        else:
            if step == "select":
                self._set(b"SELECT", b"%d" % self.random.randrange(16))
            elif step == "empty":
                self.send(self.random.choice([b"\r\n", b"*0\r\n"]))
            request = self._new_request()
            self.call([b"DO", request.body], reply_to(request), request)

    async def _transact(self):
        requests, converses = [], self.chance(0.6)
        for words in [[b"WATCH", b"key"]] * self.chance(0.3) + [[b"MULTI"]]:
            self.call(words, OK)
        for _ in range(self.random.choice([1, 2])):
            requests.append(self._new_request())
            self.call([b"DO", requests[-1].body], QUEUED)
            if converses:
                await self.answers()
                await self.think()
        self.call([b"EXEC"], b"*%d\r\n" % len(requests) + b"".join(map(reply_to, requests)),
                  *requests)

    def parse(self):
        while True:
            yield from self.next_message()
            if (value := (yield from take_value(self))) != NEWS:
                require(self.expected and value == self.expected[0][0], f"got {value[:40]}")
                for request in self.expected.popleft()[1]:
                    self.note_answer(request)


class RedisSession(Session):
    def _take_command(self):
        line = yield from self.take_until()
        if not line.startswith(b"*"):
            return line.split()
        words = []
        for _ in range(int(line[1:])):
            size = int((yield from self.take_until())[1:])
            words.append((yield from self.take(size + 2))[:-2])
        return words

    def parse(self):
        self.settings, self.queued, self.skips = {}, None, False
        while True:
            yield from self.next_message()
            if words := (yield from self._take_command()):
                self._obey(b" ".join(words[:-1]) or words[0], words[-1])

    def _run(self, request):
        require(self.settings == request.session, f"{request} ran with {self.settings}")
        return reply_to(self.run(request))

    def _obey(self, name, argument):
        if name in (b"AUTH", b"SELECT", b"CLIENT SETNAME"):
            self.settings[name] = argument
            self.say(OK)
        elif self.backend.is_loading:
            self.say(b"-LOADING Redis is loading the dataset in memory\r\n")
        elif name == b"DO":
            self._do(self.look_up(argument), argument)
        elif name == b"EXEC":
            require(self.queued, "EXEC came without its MULTI")
            self.answer(self.queued[0],
                        b"*%d\r\n" % len(self.queued) + b"".join(map(self._run, self.queued)))
            self.queued, self.in_transaction = None, False
        elif name in (b"WATCH", b"MULTI"):
            self.queued, self.in_transaction = [] if name == b"MULTI" else None, True
            self.say(OK)
        elif name == b"SUBSCRIBE a":
            self.say(confirmation(b"a", 1))
            for message in confirmation(b"b", 2), NEWS, NEWS, NEWS:
                self.say(message, *self.random.choices([0, 0.01, 0.08], k=2))
        elif name == b"CLIENT REPLY":
            self.skips = True
        else:
            require(name == b"PING", f"no client sent {name[:40]}")
            self.say(b"+PONG\r\n")

    def _do(self, request, body):
        require(body == request.body, f"{request} was changed on its way")
        if self.queued is not None:
            self.queued.append(request)
            self.say(QUEUED)
        elif self.skips:
            self.skips = not self._run(request)
        else:
            self.answer(request, self._run(request))
