"""One end of a TCP connection that never blocks, and remembers how it ended."""

import asyncio
import collections
import socket
from time import monotonic

from support.sockets import reset, unacknowledged

Send = collections.namedtuple("Send", "total_bytes began_at ended_at")


class Watched:
    """Something whose facts a coroutine can wait for."""

    def __init__(self):
        self._waiters = []

    def changed(self):
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition):
        while not (result := condition()):
            self._waiters.append(asyncio.get_running_loop().create_future())
            await self._waiters[-1]
        return result


class Wire(Watched):
    """Subclasses take input in on_data()."""

    def __init__(self, sock):
        super().__init__()
        self.loop, self.sock, self.fd = asyncio.get_running_loop(), sock, sock.fileno()
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.outbox, self.sent, self.received = bytearray(), 0, 0
        self.end = None  # What reading came to: "eof" or "reset". Or "aborted", by this side.
        self.ended_at = self.left_at = None  # When that was seen; when this side sent FIN or RST.
        self.spoke_at, self.longest_pause = monotonic(), 0
        self.sends, self.send_error = [], None
        self._reading = self._writing = False

    @property
    def is_open(self):
        return self.sock.fileno() >= 0

    def listen(self, reading=True):
        """Reads input as it comes, or leaves it in the kernel."""
        if reading and not self._reading and not self.end and self.is_open:
            self.loop.add_reader(self.fd, self.read)
            self._reading = True
        elif self._reading and not reading:
            self.loop.remove_reader(self.fd)
            self._reading = False

    def read(self, size=1 << 16):
        if self.end:
            return
        try:
            data = self.sock.recv(size)
        except BlockingIOError:
            return
        except ConnectionError:
            self._note_end("reset")
            return
        if data:
            self.received += len(data)
            self.on_data(data)
            self.changed()
        else:
            # The kernel reports a reset only once, and a send may have been told first.
            self._note_end("reset" if self.send_error is ConnectionResetError else "eof")

    def _note_end(self, end):
        self.end, self.ended_at = end, monotonic()
        self.listen(False)
        self.changed()

    def write(self, data):
        if self.is_open and not self.send_error:
            self.outbox += data
            self._flush()

    def _flush(self):
        before = monotonic()
        try:
            size = self.sock.send(self.outbox)
        except BlockingIOError:
            size = 0
        except ConnectionError as error:
            self.send_error, size = type(error), 0
            self.outbox.clear()
        self.longest_pause = max(self.longest_pause, monotonic() - self.spoke_at)
        if size:
            self.sent, self.spoke_at = self.sent + size, before
            self.sends.append(Send(self.sent, before, monotonic()))
            del self.outbox[:size]
        self._want_to_write(bool(self.outbox))

    def _want_to_write(self, writing):
        if writing and not self._writing:
            self.loop.add_writer(self.fd, self._flush)
        elif self._writing and not writing:
            self.loop.remove_writer(self.fd)
            self.changed()
        self._writing = writing

    async def flushed(self):
        await self.until(lambda: not self.outbox)

    def delivered(self):
        """How many bytes the other kernel has acknowledged."""
        return max(self.sent - unacknowledged(self.fd), 0)

    def half_close(self):
        self.left_at = self.left_at or monotonic()
        try:
            self.sock.shutdown(socket.SHUT_WR)
        except OSError:
            pass  # It has been reset, as reading will tell.

    def close(self, abort=False):
        if not self.is_open:
            return
        self.left_at = self.left_at or monotonic()
        self.listen(False)
        self._want_to_write(False)
        self.outbox.clear()
        if not self.end:
            self._note_end("aborted")
        if abort:
            reset(self.sock)
        else:
            self.sock.close()
