"""Messages of the protocols that the proxy follows, as bytes."""

import struct

# ---- HTTP/1 ----

GET = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENTS = CHUNKED[:-2] + b"Content-Type: text/event-stream\r\n\r\n"


def post(size, *headers):
    """The head of a request whose body has that size."""
    return b"\r\n".join([b"POST / HTTP/1.1", b"Host: test", b"Content-Length: %d" % size, *headers,
                         b"\r\n"])


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def with_close(response):
    """The response as a drain passes it on, if it had no Connection header."""
    return response.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n", 1)


def upgrade_to(protocol):
    """A request for that protocol, and the response that grants it."""
    headers = b"Connection: Upgrade\r\nUpgrade: %s\r\n\r\n" % protocol
    return GET[:-2] + headers, b"HTTP/1.1 101 Switching Protocols\r\n" + headers


# ---- HTTP/2 ----

END_STREAM, END_HEADERS, HIGHEST_ID = 1, 4, (1 << 31) - 1


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def h2_request(stream, flags=END_HEADERS | END_STREAM):
    return frame(1, flags, stream, b"\x82\x86\x84")


def h2_response(stream, flags=END_HEADERS | END_STREAM):
    return frame(1, flags, stream, b"\x88")


def h2_data(stream, payload, flags=END_STREAM):
    return frame(0, flags, stream, payload)


def h2_continuation(stream):
    return frame(9, END_HEADERS, stream, b"\x90")


def goaway(last_id):
    return frame(7, payload=struct.pack(">II", last_id, 0))


SETTINGS = frame(4)
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + SETTINGS
PING, PING_ACK = frame(6, 0, 0, b"lulld-go"), frame(6, 1, 0, b"lulld-go")
FIRST_GOAWAY = goaway(HIGHEST_ID) + PING

# ---- WebSocket ----

WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE = upgrade_to(b"websocket")
TEXT, FIRST_FRAGMENT, LAST_FRAGMENT, CLOSE = 0x81, 0x01, 0x80, 0x88
SERVICE_RESTART = struct.pack(">H", 1012)


def ws_frame(first_byte, payload, mask=b""):
    """A client's frame needs a `mask` of four bytes."""
    masked, size = 0x80 if mask else 0, len(payload)
    length = bytes([masked | size]) if size < 126 else struct.pack(">BQ", masked | 127, size)
    if any(mask):
        payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(payload))
    return bytes([first_byte]) + length + mask + payload


CLOSE_TO_CLIENT = ws_frame(CLOSE, SERVICE_RESTART)
CLOSE_TO_UPSTREAM = ws_frame(CLOSE, SERVICE_RESTART, b"\x10\x20\x30\x40")

# ---- Redis ----


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


# ---- PostgreSQL ----


def pg_message(kind, payload=b""):
    return kind + struct.pack(">I", 4 + len(payload)) + payload


def pg_query(sql):
    return pg_message(b"Q", sql.encode() + b"\0")


def pg_extended(sql):
    """Parse, Bind and Execute, with no Sync."""
    return (pg_message(b"P", b"\0" + sql.encode() + bytes(3)) + pg_message(b"B", bytes(8))
            + pg_message(b"E", bytes(5)))


def pg_done(tag, status=b"I"):
    """CommandComplete and ReadyForQuery."""
    return pg_message(b"C", tag.encode() + b"\0") + pg_message(b"Z", status)


STARTUP = pg_message(b"", b"\0\3\0\0user\0postgres\0\0")
WELCOME = pg_message(b"R", bytes(4)) + pg_message(b"Z", b"I")
SYNC, FLUSH, COPY_DONE, TERMINATE = (pg_message(kind) for kind in (b"S", b"H", b"c", b"X"))
ADMIN_SHUTDOWN = pg_message(
    b"E", b"SFATAL\0VFATAL\0C57P01\0Mterminating connection due to administrator command\0\0")
