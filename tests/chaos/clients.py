"""Clients that check every byte of every reply, and their habits."""

import asyncio
import bisect
import ipaddress
import random
import socket
from time import monotonic

import protocol
from wire import Wire

FIRST_ADDRESS = ipaddress.ip_address("127.1.0.1")  # The log knows client N by this address + N.
KIB = 1024


def client_number(peer):
    return int(ipaddress.ip_address(peer.partition(":")[0])) - int(FIRST_ADDRESS)


class Client(Wire):
    def __init__(self, number, service, habit, seed, pause=0):
        super().__init__(socket.socket())
        self.number, self.service, self.habit = number, service, habit
        self.random, self.pause = random.Random(seed), pause  # For the habits in PAUSING.
        self.messages, self.delays_ms = [], []
        self.request_ends, self.reply_ends = [0], [0]  # Offsets in the two streams.
        self.expected, self.garbled = bytearray(), None
        self.began_at = self.connected_at = None
        self.pipelined = self.in_transaction = False

    def __str__(self):
        return (f"client {self.number} ({self.habit} on {self.service.name}: sent {self.sent} B, "
                f"received {self.received} B, {self.answered} of {len(self.messages)} answered, "
                f"end {self.end})")

    @property
    def answered(self):
        return bisect.bisect(self.reply_ends, self.received) - 1

    def requests_within(self, size):
        return bisect.bisect(self.request_ends, size) - 1

    def on_data(self, data):
        if not self.garbled and not self.expected.startswith(data):
            self.garbled = f"{data[:40]} came in place of {bytes(self.expected[:40])}"
        del self.expected[:len(data)]

    def compose(self, padding=0, reply_bytes=0, delay_ms=0, pause_ms=0):
        """Enters the next request and its reply in the ledger, and returns the bytes to send."""
        number = len(self.messages)
        message = protocol.request(self.number, number, padding, reply_bytes, delay_ms, pause_ms)
        reply = self.service.answer(message, self.number, number, reply_bytes)
        return self._enter(message, reply, delay_ms)

    def say(self, command, echoed):
        """For the unruly module."""
        self.listen()
        self.write(self._enter(command, self.service.frame(command) * echoed, 0))

    def _enter(self, message, reply, delay_ms):
        request = self.service.frame(message)
        self.pipelined |= bool(self.expected)
        self.expected += reply
        self.messages.append(message)
        self.delays_ms.append(delay_ms)
        self.request_ends.append(self.request_ends[-1] + len(request))
        self.reply_ends.append(self.reply_ends[-1] + len(reply))
        return request

    def ordinary(self):
        return self.compose(self.random.choice([0, 40, 1500]), self.random.choice([0, 40, 1500]),
                            self.random.choice([0, 0, 1, 3, 15]))

    def bulky(self):
        size = self.random.choice([20, 70, 200]) * KIB
        return self.compose(reply_bytes=size, padding=size * (self.service.name != "clerk"))

    async def answer(self):
        await self.until(lambda: self.end or not self.expected)

    async def nap(self, most):
        await asyncio.sleep(self.random.uniform(most / 4, most))

    async def connect(self, port):
        if self.habit in ("slow_reader", "stalled_reader", "greedy"):
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
        self.sock.bind((str(FIRST_ADDRESS + self.number), 0))
        self.began_at = self.spoke_at = monotonic()
        try:
            await self.loop.sock_connect(self.sock, ("127.0.0.1", port))
            self.connected_at = monotonic()
            self.changed()
        except ConnectionError:
            self._note_end("refused")
            self.close()

    async def run(self, port):
        await self.connect(port)
        if self.is_open:
            self.listen()
            await HABITS[self.habit](self)
            await self.until(lambda: self.end)
            if self.random.random() < 0.8:  # The rest never close, so lulld must not wait for it.
                self.close()


async def idle(client):
    if client.random.random() < 0.6:
        client.write(client.ordinary())


async def brief(client):
    """One exchange, and gone."""
    client.write(client.ordinary())
    await client.answer()
    await client.flushed()
    client.half_close()


async def busy(client):
    """One request at a time, and never silent for long enough to be closed."""
    while not client.end:
        client.write(client.ordinary())
        await client.answer()
        if client.service.name == "sink" or client.random.random() < 0.6:
            await client.nap(0.025)


async def flooding(client):
    """Does not wait for replies, and is slow to notice the end."""
    for _ in range(4):
        while True:
            client.write(b"".join(client.compose(30, 30, i % 2) for i in range(3)))
            await client.nap(0.025)
            if client.end:
                break


async def slow_reader(client):
    client.listen(False)
    while not client.end:
        if not client.expected and not client.outbox:
            client.write(client.bulky())
        await client.nap(0.02)
        client.read(24 * KIB)


async def greedy(client):
    """Asks faster than it reads, so that output and unread input wait together."""
    client.listen(False)
    while not client.end:
        if len(client.expected) < 150 * KIB:
            client.write(client.compose(*[client.random.choice([100, 30 * KIB])] * 2))
        await client.nap(0.02)
        client.read(12 * KIB)


async def slow_writer(client):
    while not client.end:
        request = client.ordinary()
        cut = client.random.randrange(1, len(request))
        for part in request[:cut], request[cut:]:
            client.write(part)
            await client.nap(0.06)
        await client.answer()


async def stalled_reader(client):
    client.listen(False)
    for _ in range(client.random.choice([1, 1, 1, 8])):
        client.write(client.bulky())


async def stalled_writer(client):
    client.write(client.ordinary()[:-1])


async def half_closed(client):
    for _ in range(client.random.choice([1, 1, 3])):
        client.write(client.compose(40, 30 * KIB, client.random.choice([0, 30, 90])))
    await client.flushed()
    client.half_close()


async def resetting(client):
    client.loop.call_later(client.random.uniform(0, 0.25), client.close, True)
    await busy(client)


async def paused_reply(client):
    """One exchange, whose reply pauses in the middle."""
    client.write(client.compose(40, client.random.choice([40, 1500]),
                                pause_ms=round(client.pause * 1000)))
    await client.answer()
    if client.random.random() < 0.5:
        client.half_close()


async def thinking(client):
    """One transaction of two requests, and a pause between them."""
    client.in_transaction = True
    client.write(client.ordinary())
    await client.answer()
    await asyncio.sleep(client.pause)
    if not client.end:
        client.write(client.ordinary())
        await client.answer()
        client.in_transaction = bool(client.expected)
    if client.random.random() < 0.5:
        client.half_close()


COOPERATIVE = [idle, brief, busy, flooding, slow_reader, greedy, slow_writer, half_closed,
               resetting]
STALLED = [stalled_reader, stalled_writer]
PAUSING = [paused_reply, thinking]
HABITS = {habit.__name__: habit for habit in COOPERATIVE + STALLED + PAUSING}
