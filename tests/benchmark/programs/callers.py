"""A program: clients that make numbered requests through real libraries, and never retry.

Usage: callers.py TRAFFIC PORT PREFIX

It prints a line once every client has had an answer. At the end of its input each client makes one
last request, and then it prints, as JSON, what became of every request.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

HOST = "127.0.0.1"
BUSY, PAUSING = 16, 16
LONGEST_PAUSE_S = 1.0
REST_AFTER_ERROR_S = 0.1
PATIENCE_S = 10

# Each class imports its own library, since importing them all would slow every start.


class Http:
    def __init__(self, port):
        import urllib3
        self._pool = urllib3.HTTPConnectionPool(HOST, port, timeout=PATIENCE_S, retries=False)

    def call(self, name):
        response = self._pool.request("POST", f"/{name}", body=name)
        return response.data.decode() if response.status == 200 else f"status {response.status}"

    def close(self):
        self._pool.close()


class Https(Http):
    def __init__(self, port):
        import urllib3
        urllib3.disable_warnings()
        # Without a context and `ca_certs`, it would read the system's certificates at each connect.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        self._pool = urllib3.HTTPSConnectionPool(HOST, port, timeout=PATIENCE_S, retries=False,
                                                 cert_reqs="CERT_NONE", ca_certs=None,
                                                 ssl_context=context)


class Grpc:
    def __init__(self, port):
        import grpc
        self._channel = grpc.insecure_channel(f"ipv4:{HOST}:{port}", [
            ("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),  # or all clients would share one connection
        ])
        self._run = self._channel.unary_unary("/bench/Run")

    def call(self, name):
        return self._run(name.encode(), timeout=PATIENCE_S).decode()

    def close(self):
        self._channel.close()


class WebSocket:
    """Like a pool, it replaces a connection that it finds closed before it sends."""

    def __init__(self, port):
        self._address = f"ws://{HOST}:{port}/"
        self._loop = asyncio.new_event_loop()
        self._socket = None
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    async def _call(self, name):
        from websockets.client import connect
        if self._socket is None or not self._socket.open:
            self._socket = await connect(self._address, compression=None, close_timeout=1)
        await self._socket.send(name)
        return await self._socket.recv()

    def _wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE_S)

    def call(self, name):
        return self._wait_for(self._call(name))

    def close(self):
        if self._socket is not None:
            self._wait_for(self._socket.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Redis:
    def __init__(self, port):
        import redis
        self._client = redis.Redis(HOST, port, socket_timeout=PATIENCE_S)

    def call(self, name):
        return name if self._client.rpush("requests", name) > 0 else "no length"

    def close(self):
        self._client.connection_pool.disconnect()


class Postgres:
    def __init__(self, port):
        import psycopg2
        self._connection = psycopg2.connect(host=HOST, port=port, user="postgres",
                                            sslmode="disable", connect_timeout=PATIENCE_S)

    def call(self, name):
        with self._connection.cursor() as cursor:
            cursor.execute("INSERT INTO requests VALUES (%s) RETURNING name, pg_sleep(%s)",
                           [name, random.uniform(0.01, 0.03)])
            answer = cursor.fetchone()[0]
        self._connection.commit()
        return answer

    def close(self):
        self._connection.close()


CLIENTS = {"HTTP": Http, "HTTPS": Https, "GRPC": Grpc, "WEBSOCKET": WebSocket, "REDIS": Redis,
           "POSTGRESQL": Postgres}


class Callers:
    def __init__(self, client_class, port, prefix):
        self._open = lambda: client_class(port)
        self._prefix = prefix
        self._numbers = itertools.count()
        self.served = set()
        self.ending = threading.Event()
        self.answered, self.failed = [], []

    def _request(self, client):
        """Return the client to go on with, or None after an error."""
        name, began = f"{self._prefix}-{next(self._numbers)}", time.monotonic()
        try:
            client = client or self._open()
            if (answer := client.call(name)) != name:
                raise ValueError(f"wrong answer: {answer}")
        except Exception as error:  # whatever a library raises, its user sees
            text = f"{type(error).__name__}: {error}".partition("debug_error_string")[0]
            refused = bool(re.search(r"Connection refused|Errno 111", text))
            self.failed.append({"name": name, "began": began, "ended": time.monotonic(),
                                "refused": refused, "text": text})
            with contextlib.suppress(Exception):
                client.close()
            return None
        self.answered.append({"name": name, "began": began, "ended": time.monotonic()})
        return client

    def keep_calling(self, index):
        pauses = random.Random(index)  # the same for every proxy
        client = None
        while not self.ending.is_set():
            if client := self._request(client):
                self.served.add(index)
            else:
                self.ending.wait(REST_AFTER_ERROR_S)
            if index >= BUSY:
                self.ending.wait(pauses.uniform(0, LONGEST_PAUSE_S))
        if client := self._request(client):
            client.close()


def main(traffic, port, prefix):
    os.environ["GRPC_VERBOSITY"] = "NONE"
    callers = Callers(CLIENTS[traffic], int(port), prefix)
    with ThreadPoolExecutor(BUSY + PAUSING) as pool:
        threads = pool.map(callers.keep_calling, range(BUSY + PAUSING))
        while len(callers.served) < BUSY + PAUSING and not callers.failed:
            time.sleep(0.01)
        print(callers.failed[0] if callers.failed else "calling", flush=True)
        sys.stdin.read()
        callers.ending.set()
        list(threads)
    print(json.dumps({"answered": callers.answered, "failed": callers.failed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
