"""Clients of miniredis and of fanout.c."""

import collections
from time import monotonic

from peer import require
from proxying.caller import Caller
from proxying.redis import OK, bulk, confirmation, take_value
from support.messages import command

MESSAGE = command(b"message", b"t", b"")[:-len(bulk(b""))]
HURRIED_STEPS = 12


class PublisherCaller(Caller):
    """Once it is stirred it hardly rests, since a hand-over's races last only a moment."""

    forms = ["PUBLISH"]

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.waiting, self.hurry, self.last_set = collections.deque(), 0, None
        self.steps *= 4

    @property
    def is_waiting(self):
        return bool(self.waiting)

    def stir(self):
        self.hurry = HURRIED_STEPS
        super().stir()

    def draw_pause(self):
        return 0 if self.hurry else super().draw_pause()

    async def think(self, longest=None):
        self.hurry = max(self.hurry - 1, 0)
        await super().think(0.003 if self.hurry else longest)

    def encode(self, *words):
        return b" ".join(words) + b"\n"

    async def step(self):
        request = self.new_request(form=self.random.choice(self.forms))
        request.body, key = request.body[:2000] + b"!" * self.chance(0.5), b"%d" % self.number
        request.reply = None  # A number, which checks.py judges.
        if request.form == "SET":
            words, request.reply, self.last_set = [key, request.body], OK, request.body
        elif request.form == "GET":
            words, request.reply = [key], bulk(self.last_set) if self.last_set else b"$-1\r\n"
        else:
            words = [b"count"] if request.form == "INCR" else [b"t", request.body]
        self.waiting.append(request)
        self.send(self.encode(request.form.encode(), *words))

    def parse(self):
        while True:
            yield from self.next_message()
            value = yield from take_value(self)
            require(self.waiting, f"{value[:40]} came with no request")
            request = self.waiting.popleft()
            starts = (b":", b"-ERR") if request.form == "PUBLISH" else b":"
            require(value == request.reply or not request.reply and value.startswith(starts),
                    f"{request} got {value[:40]}")
            request.reply = value
            request.runs = [self]
            self.note_answer(request)


class StoreCaller(PublisherCaller):
    forms = ["PUBLISH", "PUBLISH", "INCR", "INCR", "INCR", "SET", "GET"]

    def encode(self, *words):
        return super().encode(*words) if self.chance(0.2) else command(*words)


class SubscriberCaller(Caller):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.steps, self.subscribed_at, self.heard = 1, None, []

    @property
    def is_waiting(self):
        return not self.subscribed_at

    async def step(self):
        self.send(b"SUBSCRIBE t\n")

    def stir(self):
        self.stop_reading_for(self.draw_pause() % 1)

    def parse(self):
        yield from self.next_message()
        require((yield from take_value(self)) == confirmation(b"t", 1), "it was not subscribed")
        self.subscribed_at = monotonic()
        while True:
            yield from self.next_message()
            value = yield from take_value(self)
            request = self.book.get(value[len(MESSAGE):].split()[1].partition(b";")[0])
            require(request and value == MESSAGE + bulk(request.body), f"it heard {value[:60]}")
            request.runs = [request.caller]
            self.heard.append(request)
