"""WebSocket: requests and replies in fragments, pings between them, and pushed messages."""

import collections

from peer import require
from proxying.caller import Caller
from proxying.http1 import take_head
from support.messages import WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE, ws_frame

FINAL, TEXT, CLOSE, PING, PONG = 0x80, 1, 8, 9, 10
NO_MASK, ZERO_MASK = b"", bytes(4)
NORMAL = (1000).to_bytes(2, "big")


def in_fragments(data, mask, random):
    if random.random() < 0.6:
        return ws_frame(FINAL | TEXT, data, mask)
    at = random.randrange(len(data))
    return (ws_frame(TEXT, data[:at], mask) + ws_frame(FINAL | PING, b"", mask) * (at % 2)
            + ws_frame(FINAL, data[at:], mask))


def take_message(peer, own_mask):
    """Returns a whole message, or the code of a Close frame."""
    message = None
    while True:
        if message is None:
            yield from peer.next_message()
        first, size = yield from peer.take(2)
        require(bool(size & 0x80) != bool(own_mask), "a frame was masked the wrong way")
        if (size := size & 0x7f) == 127:
            size = int.from_bytes((yield from peer.take(8)), "big")
        mask = b"" if own_mask else (yield from peer.take(4))
        payload, opcode = (yield from peer.take(size)), first & 0x0f
        if any(mask):
            payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload))
        if opcode == CLOSE:
            require(message is None, "a Close came inside a message")
            return int.from_bytes(payload, "big")
        if opcode == PING and not peer.has_closed:
            peer.say(ws_frame(FINAL | PONG, payload, own_mask))
        elif opcode < CLOSE:
            message = (message or b"") + payload
            if first & FINAL:
                return message


class WebSocketCaller(Caller):
    may_be_guessed = True
    can_half_close = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.waiting, self.is_upgraded, self.has_closed = collections.deque(), False, False
        self.gets_pushes = self.chance(0.25)

    @property
    def is_waiting(self):
        return bool(self.waiting)

    async def open(self):
        await super().open()
        self.send(WEBSOCKET_REQUEST.replace(b"/", b"/socket", 1))
        await self.until(lambda: self.end or self.garbled or self.is_upgraded)

    async def step(self):
        request = self.new_request(form="pushing" * (self.gets_pushes and self.chance(0.5)))
        self.waiting.append(request)
        self.send(in_fragments(request.body, ZERO_MASK, self.random))

    def take_leave(self):
        if self.is_upgraded and not self.has_closed:
            self.has_closed = self.is_finished = True
            self.say(ws_frame(FINAL | CLOSE, NORMAL, ZERO_MASK))

    def parse(self):
        (_, status, *_), _ = yield from take_head(self)
        if status == b"503":
            self.goodbyes.append("503")
            yield from self.take_nothing_more("a 503")
        self.is_upgraded = True
        while isinstance(message := (yield from take_message(self, ZERO_MASK)), bytes):
            if message != b"news":
                require(self.waiting and message == self.waiting[0].reply, f"got {message[:40]}")
                self.note_answer(self.waiting.popleft())
        self.goodbyes.append(message)
        if self.obedient:
            self.take_leave()
        yield from self.take_nothing_more("Close")


class WebSocketSide:
    """The part of a Session that speaks WebSocket."""

    has_closed = False

    def parse_websocket(self):
        self.say(WEBSOCKET_RESPONSE, pause=self.random.choice([0, 0, 0.01]))
        while isinstance(message := (yield from take_message(self, NO_MASK)), bytes):
            request = self.run(self.look_up(message), message)
            self.answer(request, in_fragments(request.reply, NO_MASK, self.random))
            if request.form == "pushing":
                self.say(in_fragments(b"news", NO_MASK, self.random), request.delay)
        self.goodbyes.append(message)
        self.has_closed = True
        self.say(ws_frame(FINAL | CLOSE, NORMAL))
        self.when_all_is_said(self.half_close)
        yield from self.take_nothing_more("Close")
