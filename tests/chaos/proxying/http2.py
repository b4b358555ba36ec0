"""HTTP/2: streams that interleave, are cancelled or pushed, and GOAWAY from either source."""

from peer import require
from proxying.caller import Caller
from support.messages import END_HEADERS, END_STREAM, HIGHEST_ID, PREFACE, SETTINGS, frame, goaway

DATA, HEADERS, RST_STREAM, SETTINGS_FRAME, PUSH_PROMISE, PING, GOAWAY = 0, 1, 3, 4, 5, 6, 7
WINDOW_UPDATE, CONTINUATION, ACK = 8, 9, 1
FORMS = ["plain"] * 12 + ["trailers"] * 6 + ["pushing", "cancelled", "going_away"]


def header_block(stream, block, flags, random):
    if random.random() < 0.7:
        return frame(HEADERS, flags | END_HEADERS, stream, block)
    return frame(HEADERS, flags, stream, block[:1]) + frame(CONTINUATION, END_HEADERS, stream,
                                                            block[1:])


def take_frame(peer):
    """Joins a header block's frames, between which nothing else may come."""
    head = yield from peer.take(9)
    kind, flags, stream = head[3], head[4], int.from_bytes(head[5:], "big")
    payload = yield from peer.take(int.from_bytes(head[:3], "big"))
    if kind == HEADERS and not flags & END_HEADERS:
        more = yield from take_frame(peer)
        require(more[:3] == (CONTINUATION, END_HEADERS, stream), "a header block was broken")
        payload += more[3]
    return kind, flags, stream, payload


class Http2Caller(Caller):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.streams, self.bodies, self.next_id = {}, {}, 1
        self.unwarned = []  # Requests that were answered before any GOAWAY.

    @property
    def is_waiting(self):
        return any(request.needs_answer and not request.disowned and not request.answered_at
                   for request in self.streams.values())

    async def open(self):
        await super().open()
        self.send(PREFACE)

    async def step(self):
        stream, self.next_id = self.next_id, self.next_id + 2
        request = self.streams[stream] = self.new_request(form=self.random.choice(FORMS))
        self._disown()
        if self.chance(0.15):
            self.send(self.random.choice([frame(PING, 0, 0, b"clients!"),
                                          frame(WINDOW_UPDATE, 0, 0, b"\0\0\1\0")]))
        has_body = self.chance(0.6)
        self.send(header_block(stream, request.name, END_STREAM * (not has_body), self.random))
        if has_body:
            if self.chance(self.pausing):
                await self.think()
            self.send(frame(DATA, END_STREAM, stream, request.body))
        if request.form == "cancelled":
            request.needs_answer = False
            self.send(frame(RST_STREAM, 0, stream, b"\0\0\0\x08"))

    def _disown(self):
        for stream, request in self.streams.items():
            if self.goodbyes and stream > self.goodbyes[-1]:
                request.disowned = f"GOAWAY {self.goodbyes[-1]}"

    def parse(self):
        first = yield from take_frame(self)
        require(first[0] == SETTINGS_FRAME, f"the first frame has type {first[0]}")
        self.say(frame(SETTINGS_FRAME, ACK))
        while True:
            yield from self.next_message()
            kind, flags, stream, payload = yield from take_frame(self)
            if kind == GOAWAY:
                last_id = int.from_bytes(payload[:4], "big")
                require(last_id <= min(self.goodbyes, default=HIGHEST_ID), "GOAWAY raised its id")
                self.goodbyes.append(last_id)
                self._disown()
            elif kind == PING and not flags & ACK:
                self.send(frame(PING, ACK, 0, payload))
            elif kind in (DATA, HEADERS) and stream % 2:
                self._take_part(self.streams[stream], payload * (kind == DATA), flags)

    def _take_part(self, request, data, flags):
        require(not request.answered_at, f"{request} was answered twice")
        body = self.bodies[request] = self.bodies.get(request, b"") + data
        if flags & END_STREAM:
            require(self.bodies.pop(request) == request.reply, f"{request} got {body[:40]}")
            self.note_answer(request)
            self.unwarned += [request] * (not self.goodbyes)


class Http2Side:
    """The part of a Session that speaks HTTP/2."""

    def parse_http2(self):
        preface = yield from self.take(len(PREFACE))
        require(preface == PREFACE, f"the preface is {preface}")
        self.say(SETTINGS + frame(SETTINGS_FRAME, ACK), pause=self.random.choice([0, 0, 0.01]))
        streams, last_id, self.limit = {}, -1, HIGHEST_ID
        while True:
            self.in_transaction = bool(streams)
            yield from self.next_message()
            kind, flags, stream, payload = yield from take_frame(self)
            if kind == PING:
                require(not flags & ACK, "the answer to lulld's PING reached the upstream")
                self.say(frame(PING, ACK, 0, payload))
            if kind == HEADERS:  # Compression would break if one were left out.
                require(stream == last_id + 2, f"stream {stream} came after {last_id}")
                last_id = stream
                if stream <= self.limit:
                    streams[stream] = self.look_up(payload)
            if kind in (HEADERS, DATA) and flags & END_STREAM and stream in streams:
                request = self.run(streams.pop(stream), payload if kind == DATA else None)
                self._respond_on(stream, request, last_id)

    def _respond_on(self, stream, request, last_id):
        if request.form == "going_away" and self.limit == HIGHEST_ID:
            self.limit = last_id
            self.say(goaway(last_id))
        if request.form == "pushing":
            self.say(frame(PUSH_PROMISE, END_HEADERS, stream, (stream + 1).to_bytes(4, "big")))
        self.say(header_block(stream, b"ok", 0, self.random))
        trailers = request.form == "trailers"
        rest = frame(DATA, END_STREAM * (not trailers), stream, request.reply)
        if trailers:
            rest += header_block(stream, b"ok", END_STREAM, self.random)
        if request.form == "pushing":
            rest += header_block(stream + 1, b"ok", END_STREAM, self.random)
        if request.delay and not request.caller.leaving == "half_close":  # Others overtake it.
            self.loop.call_later(request.delay, self.say, rest, 0, request.pause)
        else:
            self.answer(request, rest)
