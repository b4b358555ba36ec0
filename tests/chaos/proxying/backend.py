"""A server of any protocol, which records what it runs, and can be stopped and started."""

import asyncio
import random
import socket
from time import monotonic

from peer import Peer, require


class Session(Peer):
    """Subclasses give parse()."""

    def __init__(self, sock, backend):
        super().__init__(sock, backend.random, backend.latency)
        self.backend, self.caller, self.began_at = backend, None, monotonic()
        self.in_transaction, self.goodbyes = False, []
        self.was_killed = False
        self.listen()

    def look_up(self, text):
        """The request whose name that text begins with."""
        request = self.backend.book.get(text.partition(b";")[0])
        require(request, f"no client sent {text[:40]}")
        require(self.caller in (None, request.caller), f"{request} came on another's connection")
        self.caller = request.caller
        return request

    def run(self, request, body=None):
        require(body in (None, request.body), f"{request} was changed on its way")
        request.runs.append(self)
        request.ran_at = monotonic()
        return request

    def answer(self, request, data):
        self.say(data, request.delay, request.pause)

    def on_end(self):
        """Like many servers, it gives up its work if its input ends, unless that is expected."""
        if self.end == "eof" and (not self.caller or self.caller.asked_to_end):
            self.finish()
        elif self.end != "aborted":
            self.close()

    def finish(self):
        self.when_all_is_said(self.close)


class Backend:
    def __init__(self, port, session_class, book, seed):
        self.port, self.address = port, f"127.0.0.1:{port}"
        self.session_class, self.book, self.random = session_class, book, random.Random(seed)
        self.latency = self.random.choice([0, 0, 0.002, 0.008])
        self.sessions, self.listener, self.is_loading = [], None, False

    def start(self):
        if not self.listener:
            self.listener = socket.create_server(("127.0.0.1", self.port))
            self.listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self.listener.fileno(), self.accept)

    def accept(self):
        while self.listener:
            try:
                self.sessions.append(self.session_class(self.listener.accept()[0], self))
            except BlockingIOError:
                return

    def catch_up(self):
        """Reads all that has arrived."""
        self.accept()
        for session in self.sessions:
            received = None
            while not session.end and received != session.received:
                received = session.received
                session.read()

    def stop(self):
        """Resets every connection and refuses new ones. Returns the sessions that it ended."""
        if self.listener:
            asyncio.get_running_loop().remove_reader(self.listener.fileno())
            self.listener.close()
            self.listener = None
        ended = [session for session in self.sessions if session.is_open]
        for session in ended:
            session.close(abort=True)
        return ended
