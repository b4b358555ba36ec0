"""The server behind the proxy. It records each request that it runs."""

import asyncio
import socket
from time import monotonic

import protocol
from wire import Wire


class Session(Wire):
    def __init__(self, sock):
        super().__init__(sock)
        self.client, self.ran, self.inbox = None, [], bytearray()
        self.listen()

    def on_data(self, data):
        self.inbox += data
        if self.client is None and b" " in self.inbox:
            self.client = int(self.inbox.partition(b" ")[0])

    async def serve(self):
        while await self.until(lambda: self.end or b"\n" in self.inbox):
            line, newline, rest = self.inbox.partition(b"\n")
            if not newline or not self.is_open:
                break
            self.inbox = rest
            self.ran.append(bytes(line + newline))
            client, number, reply_bytes, delay_ms = map(int, line.split(b" ", 4)[:4])
            if delay_ms:
                await asyncio.sleep(delay_ms / 1000)
            self.write(protocol.reply(client, number, reply_bytes) + b"\n")
        await self.flushed()
        self.close()


class Upstream:
    def __init__(self, port):
        self.address, self.sessions, self.died_at = f"127.0.0.1:{port}", {}, None
        self._listener = socket.create_server(("127.0.0.1", port))
        self._listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._listener, self.accept)

    def accept(self):
        while not self.died_at:
            try:
                session = Session(self._listener.accept()[0])
            except BlockingIOError:
                return
            self.sessions[session] = asyncio.create_task(session.serve())

    async def finish(self):
        """Waits for the end of every connection that lulld made."""
        self.accept()
        await asyncio.gather(*self.sessions.values())

    def die(self):
        """Resets every connection and refuses new ones. May be repeated."""
        if self.died_at:
            return
        self.died_at = monotonic()
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for session in self.sessions:
            session.close(abort=True)
