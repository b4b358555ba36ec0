"""HTTP/1: every framing of a request and of a response, pipelines, and event streams."""

import collections

from peer import require
from proxying.caller import Caller
from support.messages import chunk

UPLOADS = ["none", "none", "length", "length", "chunked", "expect"]
FORMS = ["length"] * 8 + ["chunked"] * 4 + ["head", "empty", "hinted", "early", "keep_alive"] * 2
LAST_FORMS = ["until_close", "asked_to_close", "closing"]
CHUNKED = b"Transfer-Encoding: chunked\r\n"


def in_chunks(data, random):
    at = random.randrange(1, len(data))
    return (chunk(data[:at]) + chunk(data[at:]).replace(b"\r\n", b";x=1\r\n", 1) + b"0\r\n"
            + random.choice([b"", b"Sum: 1\r\n"]) + b"\r\n")


def take_head(peer):
    first, *lines = (yield from peer.take_until(b"\r\n\r\n")).split(b"\r\n")
    return first.split(), dict(line.lower().partition(b": ")[::2] for line in lines)


def take_body(peer, headers):
    if b"transfer-encoding" not in headers:
        return (yield from peer.take(int(headers.get(b"content-length", 0))))
    body = b""
    while size := int((yield from peer.take_until()).partition(b";")[0], 16):
        body += (yield from peer.take(size + 2))[:-2]
    while (yield from peer.take_until()):
        pass
    return body


class Http1Caller(Caller):
    can_be_detached = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.waiting, self.continued, self.is_reading_to_the_end = collections.deque(), None, False
        self.kept_alive = []  # Requests whose response was the last owed, and had no goodbye.

    @property
    def is_waiting(self):
        return bool(self.waiting)

    def draw_form(self):
        if self.chance(0.04):
            self.is_finished = self.asked_to_end = True
            return self.random.choice(LAST_FORMS)
        if self.chance(0.04):
            self.can_be_detached, self.may_be_guessed = False, True
            return "events"
        return self.random.choice(FORMS)

    def draw_headers(self, request):
        if request.form == "asked_to_close":
            return b"Connection: close\r\n"
        if self.chance(0.02):
            self.can_be_detached = False
            return b"Authorization: NTLM abcd\r\n"
        if self.stalls and self.chance(0.02):
            self.can_be_followed = False
            return b"Folded: a\r\n b\r\n"
        return self.random.choice([b"", b"Connection: keep-alive\r\n", b"Cookie: %b\r\n" % (
            b"c" * 300), b"Upgrade: websocket\r\n"])

    async def step(self):
        request = self.new_request(form=self.draw_form())
        upload = "none" if request.form == "head" else self.random.choice(UPLOADS)
        method = b"HEAD" if request.form == "head" else b"GET" if upload == "none" else b"POST"
        head = b"%b /%b HTTP/1.1\r\nHost: test\r\n" % (method, request.name)
        head += self.draw_headers(request)
        sized = b"Content-Length: %d\r\n\r\n" % len(request.body)
        self.waiting.append(request)
        if upload == "expect":
            self.send(head + b"Expect: 100-continue\r\n" + sized)
            await self.until(lambda: self.end or self.garbled or self.continued is request)
            self.send(request.body)
        elif upload == "chunked":
            self.send(head + CHUNKED + b"\r\n" + in_chunks(request.body, self.random))
        elif upload == "length":
            self.send(head + sized + request.body + b"\r\n" * self.chance(0.1))
        else:
            self.send(head + b"\r\n")

    def parse(self):
        while not self.goodbyes:
            yield from self.next_message()
            (_, status, *_), headers = yield from take_head(self)
            if status == b"503":
                self._dismiss("503")
                break
            require(self.waiting, "a response came with no request")
            request = self.waiting[0]
            require(headers.get(b"for") == request.name, f"{request} got {headers}")
            if status == b"100":
                self.continued = request
            elif status != b"103":
                yield from self._take_response(request, headers)
        yield from self.take_nothing_more("the last response")

    def _take_response(self, request, headers):
        says_close = headers.get(b"connection") == b"close"
        if len(self.waiting) == 1 and not says_close and request.form not in LAST_FORMS:
            self.kept_alive.append(request)
        if request.form == "until_close":
            self.is_reading_to_the_end = True
            while True:
                yield
        if request.form not in ("head", "empty"):
            body = yield from take_body(self, headers)
            require(body.replace(b"\n", b"") == request.reply, f"{request} got {body[:40]}")
        self.note_answer(self.waiting.popleft())
        if says_close:
            self._dismiss("Connection: close")

    def _dismiss(self, how):
        self.goodbyes.append(how)
        for request in self.waiting:
            request.disowned = how

    def on_end(self):
        """A body that ends with the connection is whole if that ends cleanly."""
        if self.is_reading_to_the_end and self.end == "eof":
            if self.inbox == self.waiting[0].reply:
                self.in_message = False
                self.note_answer(self.waiting.popleft())
            elif self.can_be_followed:
                self.garbled = f"half the response to {self.waiting[0]} looked whole"


class Http1Side:
    """The part of a Session that speaks HTTP/1."""

    def parse_http1(self):
        while True:
            yield from self.next_message()
            if self.inbox[0] in b"\r\n":
                del self.inbox[0]
                continue
            (_, path, _), headers = yield from take_head(self)
            if path == b"/health":
                self.say(b"HTTP/1.1 %d -\r\n\r\n" % (503 if self.backend.is_loading else 200))
                self.finish()
            elif path == b"/socket":
                yield from self.parse_websocket()
            else:
                yield from self._serve(self.look_up(path[1:]), headers)

    def _serve(self, request, headers):
        require(not self.backend.is_loading, f"{request} came before the check had passed")
        if b"expect" in headers:
            self.say(b"HTTP/1.1 100 Continue\r\nFor: %b\r\n\r\n" % request.name)
        if request.form == "early":
            self._respond(self.run(request))
        body = yield from take_body(self, headers)
        if request.form != "early":
            self._respond(self.run(request, body or None))

    def _respond(self, request):
        form, reply = request.form, request.reply
        head = b"HTTP/1.1 %d -\r\nFor: %b\r\n" % (204 if form == "empty" else 200, request.name)
        if form == "hinted":
            self.say(head.replace(b"200", b"103", 1) + b"\r\n")
        if form in ("keep_alive", "closing", "asked_to_close"):
            head += b"Connection: %b\r\n" % (b"keep-alive" if form == "keep_alive" else b"close")
        if form == "events":
            self.say(head + b"Content-Type: text/event-stream\r\n" + CHUNKED + b"\r\n"
                     + chunk(reply[:2] + b"\n\n"))
            self.answer(request, chunk(reply[2:] + b"\n\n") + b"0\r\n\r\n")
        elif form == "chunked":
            self.answer(request, head + CHUNKED + b"\r\n" + in_chunks(reply, self.random))
        elif form in ("empty", "until_close"):
            self.answer(request, head + b"\r\n" + reply * (form != "empty"))
        else:
            self.answer(request, head + b"Content-Length: %d\r\n\r\n%b" % (
                len(reply), reply * (form != "head")))
        if form in LAST_FORMS:
            self.when_all_is_said(self.half_close)
