"""One end of a conversation: latency, pauses at any byte, TLS, and a parser that is fed bytes."""

import collections
import contextlib
import functools
import ssl
from time import monotonic

from support.tls import client_context
from wire import Wire

TLS_KINDS = {"1.3": None, "1.2": "ECDHE-ECDSA-AES128-GCM-SHA256",
             "1.2 chacha": "ECDHE-ECDSA-CHACHA20-POLY1305"}


@functools.cache
def tls_context(kind):
    context = client_context(kind.split()[0])
    if TLS_KINDS[kind]:
        context.set_ciphers(TLS_KINDS[kind])
    return context


class Garbled(Exception):
    """What came is not what the other end can have sent."""


def require(condition, complaint):
    if not condition:
        raise Garbled(complaint)


class Peer(Wire):
    """Subclasses give parse(), a generator that yields whenever it needs more input.

    Under TLS, `end` is "eof" only after close_notify. A bare FIN is "truncated".
    """

    def __init__(self, sock, random, latency):
        super().__init__(sock)
        self.random, self.latency = random, latency
        self.inbox, self.in_message, self.garbled = bytearray(), False, None
        self.tls, self.is_secure = None, False
        self.broke_off = False  # It may have closed inside a handshake or a record.
        self._parser = self.parse()
        self._queue, self._free_at, self._timer = collections.deque(), 0, None

    def chance(self, share):
        return self.random.random() < share

    # ---- Output ----

    def later(self, action, delay=0):
        """Once all that was said before has gone, and `delay` after that."""
        now = monotonic()
        self._free_at = max(now + self.latency, self._free_at) + delay
        if self._free_at <= now and not self._queue:
            action()
        elif self.is_open:
            self._queue.append((self._free_at, action))
            self._timer = self._timer or self.loop.call_at(self._free_at, self._act)

    def _act(self):
        while self._queue and self._queue[0][0] <= monotonic():
            self._queue.popleft()[1]()
        self._timer = self.loop.call_at(self._queue[0][0], self._act) if self._queue else None

    def say(self, data, delay=0, pause=0):
        """The pause falls at any byte, or under TLS at any byte of a record."""
        if self.is_secure and not (pause and self.chance(0.5)):
            data, seal = self._seal(data), bytes
        else:
            seal = self._seal if self.is_secure else bytes
        if pause and len(data) > 1:
            at = self._draw_position(len(data))
            self.later(functools.partial(self.write, seal(data[:at])), delay)
            data, delay = data[at:], pause
        self.later(functools.partial(self.write, seal(data)), delay)

    def _draw_position(self, size):
        """Most of what a tracker reads is near the two ends."""
        at = self.random.randrange(1, min(size, self.random.choice([12, 120, size])))
        return at if self.chance(0.6) else size - at

    def when_all_is_said(self, action):
        self.later(lambda: self.later(lambda: self.when_all_is_said(action), 0.005)
                   if self.outbox else action())

    def say_no_more(self):
        if self.is_secure:
            with contextlib.suppress(ssl.SSLError):
                self.tls.unwrap()
            self.later(functools.partial(self.write, self._outgoing.read()))
        self.when_all_is_said(self.half_close)

    def close(self, abort=False):
        if self._timer:
            self._timer.cancel()
        if self.is_open:
            self.broke_off = bool(abort or self._queue or self.outbox or not self.is_secure)
        self._queue.clear()
        super().close(abort)

    # ---- TLS ----

    def begin_tls(self, kind, pause=0):
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = tls_context(kind).wrap_bio(self._incoming, self._outgoing)
        self._shake_hands(pause)

    def _shake_hands(self, pause=0):
        done = False
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
            done = True
        if self._outgoing.pending:
            self.say(self._outgoing.read(), pause=pause)
        self.is_secure = done

    def _seal(self, data):
        with contextlib.suppress(ssl.SSLError):  # Once it has ended.
            self.tls.write(data)
        return self._outgoing.read()

    def _open(self, data):
        """Returns whether close_notify has come."""
        self._incoming.write(data)
        try:
            if not self.is_secure:
                self._shake_hands()
            while self.is_secure and self._incoming.pending:
                if not (plain := self.tls.read(1 << 14)):
                    return True
                self.inbox += plain
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            return True
        except ssl.SSLError as error:
            self.garbled = self.garbled or f"TLS failed: {error.reason}"
        return False

    # ---- Input ----

    def on_data(self, data):
        notified = self.tls and self._open(data)
        if not self.tls:
            self.inbox += data
        if self.inbox and not self.garbled:
            try:
                next(self._parser)
            except Garbled as complaint:
                self.garbled = str(complaint)
        if notified:
            super()._note_end("eof")
            self.on_end()

    def _note_end(self, end):
        super()._note_end("truncated" if self.is_secure and end == "eof" else end)
        self.on_end()

    def on_end(self):
        pass

    def next_message(self):
        self.in_message = False
        while not self.inbox:
            yield
        self.in_message = True

    def take(self, size):
        while len(self.inbox) < size:
            yield
        data = bytes(self.inbox[:size])
        del self.inbox[:size]
        return data

    def take_until(self, ending=b"\r\n"):
        while (at := self.inbox.find(ending)) < 0:
            yield
        data = bytes(self.inbox[:at])
        del self.inbox[:at + len(ending)]
        return data

    def take_nothing_more(self, after):
        yield from self.next_message()
        raise Garbled(f"{bytes(self.inbox[:40])} came after {after}")
