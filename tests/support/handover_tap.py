"""Stands between two real processes in a hand-over, to see their messages and to change them."""

import select
import socket
import sys

from support.build import BUILD
from support.handover_format import pass_on, receive
from support.traffic import Background
from support.waiting import PATIENCE

# Runs in place of the new process: gives the test the real wire, and lulld a wire to the test.
REWIRE = """
import os, socket, sys
fd = int(os.environ["LULLD_UPGRADE_FD"])
tap = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
tap.connect("tap")
socket.send_fds(tap, [b"wire"], [fd])
os.dup2(tap.fileno(), fd)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Tap(Background):
    """Relays the deployment's next wire, and keeps what it has passed on in `messages`.

    `edit` may change each message first. `variables` replace those that the old process has set.
    As a context, it ends by waiting until one of the two processes has closed the wire.
    """

    def __init__(self, deployment, edit=lambda message: None, **variables):
        self.messages, self._edit = [], edit
        directory = deployment.daemon.directory
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(directory / "tap"))
        self._listener.listen()
        self._listener.settimeout(PATIENCE)
        (directory / "rewire.py").write_text(REWIRE)
        settings = " ".join(f"{name}={value}" for name, value in variables.items())
        deployment.install_wrapper(f'[ -z "$LULLD_UPGRADE_FD" ] || exec env {settings} '
                                   f'{sys.executable} -IS rewire.py {BUILD}/lulld "$@"')
        super().__init__(self._relay)

    def _relay(self):
        with self._listener:
            new, _ = self._listener.accept()
        with new, socket.socket(fileno=socket.recv_fds(new, 16, 1)[1][0]) as old:
            waiter = select.poll()
            routes = {old.fileno(): (old, new), new.fileno(): (new, old)}
            for fd in routes:
                waiter.register(fd, select.POLLIN)
            while True:
                source, sink = routes[waiter.poll()[0][0]]
                if not (message := receive(source)):
                    return
                self._edit(message)
                self.messages.append(message)
                pass_on(sink, message)


def edit_carrier(manager, edit):
    """Between the two halves of a restart, lets `edit` change each message in the carrier."""
    writer, carrier = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with writer, socket.socket(fileno=manager.take("lulld-carrier")) as stored:
        while message := receive(stored):
            edit(message)
            pass_on(writer, message)
    manager.store("lulld-carrier", carrier.detach())
