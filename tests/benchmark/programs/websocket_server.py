"""A program: a WebSocket echo on the port given, which adds each message to the file `requests`.

On SIGTERM it answers the messages that it has, and closes each connection with code 1001.
"""

import asyncio
import contextlib
import random
import signal
import sys

from websockets.exceptions import ConnectionClosed
from websockets.server import serve

WORK_S = (0.01, 0.03)  # varied, or all clients would be at the same point of a request
GOING_AWAY = 1001


async def main(port, record):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    working = set()

    async def echo(socket):
        with contextlib.suppress(ConnectionClosed):
            while not stopping.is_set():
                message = await socket.recv()
                if stopping.is_set():
                    break
                working.add(socket)
                try:
                    record.write(message.encode() + b"\n")
                    await asyncio.sleep(random.uniform(*WORK_S))
                    await socket.send(message)
                finally:
                    working.remove(socket)
            await socket.close(GOING_AWAY)

    async with serve(echo, "127.0.0.1", port, close_timeout=1) as server:
        await stopping.wait()
        server.server.close()
        while working:
            await asyncio.sleep(0.001)


if __name__ == "__main__":
    with open("requests", "ab", buffering=0) as requests:
        asyncio.run(main(int(sys.argv[1]), requests))
