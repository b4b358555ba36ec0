"""Reads and writes hand-over messages as docs/handover-format.md describes them."""

import contextlib
import os
import socket
import struct
from dataclasses import dataclass, field

MESSAGES = {name: number for number, name in enumerate(
    """hello listeners process_state offer refused channels counts taken serving promoted ready
    ask_state ask_channels state stop finished log_lost notify report""".split(), 1)}
HEADER = struct.Struct("<8s3Q")
FDS_MAX = 251

MUST_UNDERSTAND, NESTED = 0x10000, 0x20000
NAME, LISTENER, KEPT_LISTENERS, KNOWN_TAGS, OFFERED_SERVICE, OFFERED_SIGNATURE = 2, 3, 5, 6, 7, 8
CHANNEL, COUNTS, ROWS, SNAPSHOT = 9, 10, 15, 16
SERVICE, SERVICE_HANDLER = 0x30101, 0x30104
CHANNEL_SERVICE, INPUT, STREAM, HANDLER, TRANSPORT = 0x10201, 0x1020a, 0x3020b, 0x3020c, 0x30308
CLIENT_SPOKE_LAST = 0x12001
UNASSIGNED = 0xfffe  # Kept free for tests.


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def read_numbers(data):
    return list(struct.unpack(f"<{len(data) // 8}Q", data))


def string(data):
    return numbers(len(data)) + data


def pack(*fields):
    """Each field is a tag and its value, as bytes."""
    return b"".join(numbers(tag) + string(value) for tag, value in fields)


def unpack(data):
    fields = []
    while data:
        tag, size = read_numbers(data[:16])
        assert size <= len(data) - 16
        fields.append((tag, data[16:16 + size]))
        data = data[16 + size:]
    return fields


def change(data, path, edit):
    """Follows the tags of `path` inwards, and gives each value that it leads to to `edit`."""
    if not path:
        return edit(data)
    return pack(*[(tag, change(value, path[1:], edit) if tag == path[0] else value)
                  for tag, value in unpack(data)])


def insert(data, path, tag, value=b"from a later release"):
    """Adds a field, ahead of the others, wherever `path` leads."""
    return change(data, path, lambda fields: pack((tag, value)) + fields)


@dataclass
class Message:
    version: int
    name: str
    records: bytes = b""
    fds: list = field(default_factory=list)

    @classmethod
    def parse(cls, data):
        magic, version, number, size = HEADER.unpack_from(data)
        assert (magic, size) == (b"lulld-ho", len(data) - HEADER.size)
        return cls(version, list(MESSAGES)[number - 1], data[HEADER.size:])

    def __bytes__(self):
        return HEADER.pack(b"lulld-ho", self.version, MESSAGES[self.name],
                           len(self.records)) + self.records


def send(wire, message, sockets=()):
    """`message` may also be bytes, a header and then the records, which need not be valid."""
    data = bytes(message)
    with open(os.memfd_create("records"), "wb", buffering=0) as records:
        files = [records, *sockets] if records.write(data[HEADER.size:]) else []
        fds = [file if isinstance(file, int) else file.fileno() for file in files]
        socket.send_fds(wire, [data[:HEADER.size]], fds)


def pass_on(wire, message):
    """Sends a message that was received, unless the peer has gone, and closes its descriptors."""
    with contextlib.suppress(ConnectionError):
        send(wire, message, message.fds)
    while message.fds:
        os.close(message.fds.pop())


def receive(wire):
    """The next message, or None at the end."""
    try:
        data, fds, _, _ = socket.recv_fds(wire, 2 * HEADER.size, FDS_MAX)
    except ConnectionResetError:  # The peer left messages unread. Its own can still be read.
        return receive(wire)
    if not data:
        return None
    if fds:
        data += os.pread(fds[0], os.fstat(fds[0]).st_size, 0)
        os.close(fds[0])
    message = Message.parse(data)
    message.fds = fds[1:]
    return message
