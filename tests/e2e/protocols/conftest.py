import subprocess

import pytest

from support.commands import spawn
from support.following import SETTINGS, Channel, services


@pytest.fixture
def follow(lulld):
    """Starts a proxy with that `protocol` in front of a server. Other keys go to the service."""
    def start(protocol, server, quiet=SETTINGS["quiet"], timeout=SETTINGS["timeout"], **keys):
        return lulld(*services(protocol, server, **keys),
                     **{**SETTINGS, "quiet": quiet, "timeout": timeout})
    return start


@pytest.fixture
def scripted(follow, upstream):
    """Starts such a proxy, and returns it and a Channel on which those steps have been played."""
    def start(protocol, *steps, **keys):
        server = upstream()
        daemon = follow(protocol, server, **keys)
        return daemon, Channel(daemon, server, *steps)
    return start


@pytest.fixture
def run(cleanup):
    """Starts a program with pipes of text, where errors go to its output."""
    return lambda *command: spawn(cleanup, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                  stderr=subprocess.STDOUT, text=True, bufsize=1)
