"""A start, traffic, a reload, an upgrade, a restart and a stop, during which one call may fail.

It runs under fake_systemd.py and tests/shims/faults.c. The fault may fail one start, or cost one
connection or one command. Anything more, and any wrong byte, fails an assertion.
"""

import contextlib
import json
import signal
import socket
from operator import methodcaller

from support.build import module, shim
from support.config import proxy_to
from support.fake_systemd import Manager
from support.sockets import read_exactly, read_to_end, stays_silent
from support.waiting import wait_until

ASK, BEGIN, FINISH, LEAVE = map(methodcaller, ["ask", "begin", "finish", "leave"])
LARGE = b"x" * 200_000 + b"\n"
UNREADABLE = r"cannot read the config| (module|certificate|key|tls): "
FRAMED = "echo", "spool", "counter"


def under_shim(daemon, **variables):
    """A `prefix` for Daemon.start. The shim's record is the file "faults" beside the config."""
    return ["env", f"LD_PRELOAD={shim('faults')}", f"FAULT_RECORD={daemon.directory}/faults",
            "MALLOC_PERTURB_=165", *(f"{name}={value}" for name, value in variables.items())]


class Client:
    """Sends lines, and knows the reply to each."""

    def __init__(self, sock, service):
        self.sock, self.service, self.lines = sock, service, 0
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def expect_reply(self, line):
        self.lines += 1
        reply = {"spool": b"ok\n", "counter": b"%d\n" % self.lines}.get(self.service, line)
        assert read_exactly(self.sock, len(reply)) == reply

    def ask(self, line=b"hello\n"):
        self.sock.sendall(line)
        self.expect_reply(line)

    def begin(self):
        """Leaves an exchange half done: within a message, or without framing before its reply."""
        self.sock.sendall(b"half a" if self.service in FRAMED else b"half a line\n")

    def finish(self):
        if self.service in FRAMED:
            self.sock.sendall(b" line\n")
        self.expect_reply(b"half a line\n")

    def leave(self):
        with contextlib.suppress(OSError):
            self.sock.shutdown(socket.SHUT_WR)
        assert self.sock.recv(1) == b""


def plain_services(daemon, upstream):
    return [{"handler": "echo", "framing": "line", "log_connections": True},
            proxy_to(upstream, f"localhost:{upstream.port}"),
            {"handler": "spool", "path": daemon.directory / "spool"},
            {"module": module("counter")}, {"handler": "status", "allow": ["127.0.0.0/8"]}]


class FaultScenario:
    kinds = "echo", "proxy", "spool", "counter"  # The services that get clients.

    def __init__(self, daemon, cleanup, services):
        self.daemon, self.manager = daemon, cleanup.enter_context(Manager(daemon))
        self.record, self.services = self.daemon.directory / "faults", services
        self.daemon.configure(*self.services, {"name": "removed", "handler": "echo"})
        self.cleanup, self.clients, self.losses = cleanup, [], []

    def run(self, **faults):
        """Takes the shim's variables."""
        self.prefix = under_shim(self.daemon, **faults)
        self.start()
        self.serve()
        self.reload()
        self.upgrade()
        self.restart()
        self.stop()

    # ---- What one fault may cost ----

    def lose(self, what):
        self.losses.append(what)
        assert self.record.is_symlink(), f"lost {what} with no fault"
        assert len(self.losses) == 1, f"one fault cost {self.losses}"

    def lose_client(self, client):
        self.lose(f"a client of {client.service}")

    def each(self, action, clients=None):
        for client in list(self.clients if clients is None else clients):
            try:
                action(client)
            except ConnectionError:
                self.clients.remove(client)
                self.lose_client(client)

    def see_who_moved(self):
        """The fault may have cut one channel, or have made lulld drain some instead."""
        self.each(LEAVE, ended := [c for c in self.clients if not stays_silent(c.sock, 0)])
        if drained := set(ended) & set(self.clients):
            self.clients = [client for client in self.clients if client not in drained]
            self.lose("the move of some channels, which were drained instead")
        self.each(ASK)
        assert json.loads(self.command("status"))["pid"] == self.daemon.pid == self.manager.main_pid

    def new_client(self, sock, service):
        return Client(sock, service)

    def connect(self, *services):
        """Connects a client to each, and a second one if the first is lost."""
        for service in services:
            client = None
            while client not in self.clients:
                try:
                    client = self.new_client(
                        self.cleanup.enter_context(self.daemon.connect(service)), service)
                    client.ask()
                    self.clients.append(client)
                except ConnectionError:
                    self.lose(f"a new client of {service}")

    def command(self, *words):
        while (result := self.daemon.ctl("--json", *words)).returncode != 0:
            assert result.stderr
            self.lose(f"{words}: {result.stderr}")
        return result.stdout

    def scrape(self):
        while True:
            with contextlib.suppress(ConnectionError), self.daemon.connect("status") as sock:
                sock.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
                response, ending = read_to_end(sock)
                if ending == "eof":
                    head, _, body = response.partition(b"\r\n\r\n")
                    assert b"Content-Length: %d\r\n" % len(body) in head + b"\r\n"
                    if head.startswith(b"HTTP/1.1 200 "):
                        return
            self.lose("a scrape")

    # ---- The steps. They do not wait on the log, since a write to it may be the fault. ----

    def start(self):
        """Starts it again if it fails, as the unit does."""
        daemon, manager = self.daemon, self.manager
        manager.settle()
        readies = len(manager.sent("READY"))
        manager.start(ready=False, prefix=self.prefix)
        wait_until(lambda: len(manager.sent("READY")) > readies
                   or daemon.process.poll() is not None)
        if daemon.process.poll() is not None:
            self.lose("a start")
            status = daemon.wait()
            assert status == 1 or status == 78 and daemon.grep(UNREADABLE)
            assert daemon.lines and not daemon.pid_file.exists() and not daemon.control.exists()
            self.start()

    def serve(self):
        self.connect(*self.kinds)
        self.each(lambda client: client.ask(LARGE))
        self.each(lambda client: client.ask(b"slow 1\n"))
        self.each(LEAVE)
        self.clients = []
        self.connect(*2 * self.kinds)
        self.scrape()
        assert len(json.loads(self.command("channels"))["channels"]) >= len(self.clients) - 1

    def reload(self):
        self.daemon.configure(*self.services, {"name": "added", "handler": "echo"})
        self.command("reload")
        self.manager.wait_for("RELOADING")
        wait_until(lambda: len(self.manager.sent("READY")) > len(self.manager.sent("RELOADING")))
        self.connect("added")
        self.each(ASK)

    def upgrade(self):
        self.each(BEGIN)
        old = self.daemon.pid
        while self.daemon.pid == old:
            if (result := self.daemon.ctl("upgrade")).returncode not in (0, 75):
                self.lose(f"the upgrade: {result.stderr}")
            self.daemon.pid = int(self.daemon.pid_file.read_text())
        self.after_the_upgrade()
        self.each(FINISH)
        status = self.daemon.reap(old)
        self.see_who_moved()  # A client may have had its reply before it was cut.
        assert result.returncode != 75 or self.losses
        self.check_status(status)

    def after_the_upgrade(self):
        pass

    def restart(self):
        self.check_status(self.manager.stop_for_restart())
        self.start()
        self.see_who_moved()
        self.connect(*self.kinds, "added")

    def stop(self):
        self.each(BEGIN)
        self.daemon.signal(signal.SIGTERM)
        self.each(FINISH)
        self.each(LEAVE)
        self.check_status(self.daemon.wait())
        assert not self.daemon.pid_file.exists() and not self.daemon.control.exists()

    def check_status(self, status):
        assert status == 0 or status == 75 and self.losses
