"""Traffic that runs on threads behind a test, and checks every byte that it gets."""

import array
import itertools
import random
import socket
import threading

from support.sockets import connect, read_exactly, read_to_end
from support.waiting import PATIENCE, wait_until

BLOCK_BYTES = 1 << 15


class Background:
    """Runs loops on threads until finish(), which raises whatever went wrong on them."""

    def __init__(self, *loops):
        self.progress, self._failures, self._ending = 0, [], threading.Event()
        self._threads = [threading.Thread(target=self._run, args=(loop,), daemon=True)
                         for loop in loops]
        for thread in self._threads:
            thread.start()

    def _run(self, loop):
        try:
            loop()
        except Exception as failure:
            self._failures.append(failure)

    def _raise_failure(self):
        if self._failures:
            raise self._failures[0]

    def wait_for_progress(self):
        before = self.progress
        wait_until(lambda: self._failures or self.progress > before, "traffic")
        self._raise_failure()

    def finish(self):
        self._ending.set()
        for thread in self._threads:
            thread.join(2 * PATIENCE)
        self._raise_failure()
        assert not any(thread.is_alive() for thread in self._threads)

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self._ending.set()
        if not failed:
            self.finish()


def numbered_blocks(first):
    """Blocks of consecutive 64-bit numbers, in which any gap, repeat or swap shows."""
    step = BLOCK_BYTES // 8
    for start in itertools.count(first, step):
        yield array.array("Q", range(start, start + step)).tobytes()


class Flow(Background):
    """Numbered bytes into `source` and out of `sink`, ending with a half-close.

    The reader rests for `read_pause` after each block, which keeps every buffer on the way full.
    With `write_pause` the writer is the slow one, and the buffers stay empty.
    """

    def __init__(self, source, sink, read_pause=0.01, write_pause=0):
        self._source, self._sink, self._first = source, sink, random.getrandbits(63)
        self._read_pause, self._write_pause, self._written = read_pause, write_pause, 0
        source.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * BLOCK_BYTES)
        sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * BLOCK_BYTES)
        super().__init__(self._write, self._read)

    def _write(self):
        for block in numbered_blocks(self._first):
            if self._ending.wait(self._write_pause):
                break
            self._written += 1
            self._source.sendall(block)
        self._source.shutdown(socket.SHUT_WR)

    def _read(self):
        for block in numbered_blocks(self._first):
            if not self._sink.recv(1, socket.MSG_PEEK):
                break
            intact = read_exactly(self._sink, BLOCK_BYTES) == block
            assert intact, f"block {self.progress} is not what was sent"
            self.progress += 1
            self._ending.wait(self._read_pause)
        assert self._ending.is_set(), "the stream ended early"
        assert self.progress == self._written


class Storm(Background):
    """Clients that connect to an echo, have one exchange and leave. `progress` counts them."""

    def __init__(self, port, clients=2):
        self._port = port
        super().__init__(*[self._visit] * clients)

    def _visit(self):
        while not self._ending.wait(0.001):
            request = random.randbytes(64)
            with connect(self._port) as client:
                client.sendall(request)
                client.shutdown(socket.SHUT_WR)
                assert read_to_end(client) == (request, "eof")
            self.progress += 1


class BusyClients(Background):
    """Clients that send a line, read a line and never pause, until the stream ends cleanly.

    `replies` holds every line that came back. Each client has had one when this returns.
    """

    def __init__(self, port, clients, request=None):
        self.replies, self._request = [], request
        self._sockets = [connect(port) for _ in range(clients)]
        self._served = set()
        super().__init__(*[lambda sock=sock: self._ask(sock) for sock in self._sockets])
        wait_until(lambda: self._failures or len(self._served) == clients, "first replies")

    def _ask(self, sock):
        port, asked = sock.getsockname()[1], 0
        with sock, sock.makefile("rb") as lines:
            while True:
                asked += 1
                sock.sendall(self._request or b"%d %d\n" % (port, asked))
                if not (reply := lines.readline()):
                    return
                assert reply.endswith(b"\n")
                self.replies.append(reply)
                self._served.add(port)
