"""What the clients of a test do, and what they can find out about the daemon's side."""

import contextlib
import os
import select
import signal
import socket
import time
from pathlib import Path

from flows import Background
from harness import PATIENCE, connect, read_exactly, read_to_end, wait_until


def exchange(sock, request=b"hello\n", reply=None):
    """One round trip, which must bring `reply`, or else the echo. Returns the socket."""
    reply = request if reply is None else reply
    sock.sendall(request)
    assert read_exactly(sock, len(reply)) == reply
    return sock


def say_and_leave(sock, request=b"hello\n"):
    """Sends, half-closes, and returns what read_to_end() does."""
    with sock:
        try:
            sock.sendall(request)
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            return b"", "reset"
        return read_to_end(sock)


def is_turned_away(port, host="127.0.0.1", source=None):
    """Whether a new client is reset without a byte, which may happen inside connect()."""
    try:
        sock = connect_from(source, port, host) if source else connect(port, host)
    except ConnectionResetError:
        return True
    with sock:
        return read_to_end(sock) == (b"", "reset")


def connect_from(source, port, host="127.0.0.1"):
    """Connects from another loopback address, such as 127.0.0.2."""
    return socket.create_connection((host, port), timeout=PATIENCE, source_address=(source, 0))


def is_refused(port):
    try:
        connect(port).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    return False


def stays_silent(sock, seconds=0.2):
    """Whether nothing arrives for a while: no byte, no end of stream and no reset."""
    waiter = select.poll()
    waiter.register(sock, select.POLLIN)
    return not waiter.poll(seconds * 1000)


def fill(sock, data):
    """Sends until the way is blocked or `data` runs out, and returns what was sent."""
    waiter, sent = select.poll(), 0
    waiter.register(sock, select.POLLOUT)
    while sent < len(data) and waiter.poll(200):
        sent += sock.send(data[sent:sent + (1 << 16)])
    return data[:sent]


def begin_stop(daemon, number=signal.SIGTERM):
    """Signals, waits until the stop has begun, and returns a time just before it."""
    before = time.monotonic()
    daemon.signal(number)
    daemon.wait_log(r"^stopping ")
    return before


def wait_for_channels(daemon, *reasons):
    """Waits until the open channels are waiting for just these things, and returns them."""
    def matching():
        channels = daemon.ctl_json("channels")["channels"]
        return sorted(c["waiting_for"] for c in channels) == sorted(reasons) and [channels]
    return wait_until(matching, f"channels waiting for {reasons}")[0]


def buffered_bytes(daemon):
    return daemon.ctl_json("status")["buffered_bytes"]


def for_each_thread(pid, look):
    """What `look` finds in each thread's folder in /proc, without those that end meanwhile."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(look(task))
    return found


def threads(daemon):
    """The kernel's status of each thread, as dicts of text."""
    return [dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
            for status in for_each_thread(daemon.pid, lambda task: (task / "status").read_text())]


def batch_threads(pid):
    """The names of the threads that are scheduled as SCHED_BATCH."""
    policies = for_each_thread(pid, lambda task: ((task / "comm").read_text().strip(),
                                                  os.sched_getscheduler(int(task.name))))
    return [name for name, policy in policies if policy == os.SCHED_BATCH]


def wake_ups(daemon, seconds):
    """How often any thread of the daemon was given the CPU in that time."""
    def switches():
        return sum(int(value) for thread in threads(daemon)
                   for key, value in thread.items() if key.endswith("ctxt_switches"))
    before = switches()
    time.sleep(seconds)
    return switches() - before


def cpu_seconds(daemon):
    ticks = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def paused(daemon):
    """Holds the daemon still, so that clients and signals queue up in the kernel."""
    daemon.signal(signal.SIGSTOP)
    wait_until(lambda: all(thread["State"][0] == "T" for thread in threads(daemon)), "SIGSTOP")
    yield
    daemon.signal(signal.SIGCONT)


class Relentless(Background):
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
