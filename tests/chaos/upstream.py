"""The server behind the proxy. It records each request that it runs."""

import asyncio
import contextlib
import socket
from time import monotonic

import protocol
from wire import Wire


class Session(Wire):
    def __init__(self, sock):
        super().__init__(sock)
        self.client, self.ran, self.inbox = None, [], bytearray()
        self.abandoned = False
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
            client, number, reply_bytes, delay_ms, pause_ms = map(int, line.split(b" ", 5)[:5])
            if delay_ms:
                await asyncio.sleep(delay_ms / 1000)
            await self._reply(protocol.reply(client, number, reply_bytes) + b"\n", pause_ms)
        await self.flushed()
        self.close()

    async def _reply(self, reply, pause_ms):
        """Like many servers, it gives up a paused reply if its input ends meanwhile."""
        if pause_ms:
            self.write(reply[:len(reply) // 2])
            reply = reply[len(reply) // 2:]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.until(lambda: self.end), pause_ms / 1000)
            self.abandoned = bool(self.end)
        if not self.abandoned:
            self.write(reply)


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
