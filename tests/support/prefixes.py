"""Ways to start lulld in bad surroundings, and to tell that it is well."""

import os
import resource
import subprocess

import pytest

from clients import exchange, say_and_leave
from harness import read_to_end, wait_until


def shell(commands):
    """A `prefix` for Daemon.start: a shell script, in which "$@" is lulld's command line."""
    return ["sh", "-c", commands, "sh"]


def unshare(*flags):
    """A `prefix` that makes namespaces. Skips the test where they cannot be made."""
    prefix = ["unshare", *(["--map-root-user"] if os.geteuid() else []), *flags]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"cannot make namespaces here: {trial.stderr.strip()}")
    return prefix


def limited(which, most):
    """A `prefix` that sets both the soft and the hard limit."""
    return ["prlimit", f"--{which}={most}"]


def take_away_descriptors(daemon):
    """Leaves not one to open, whatever lulld keeps in reserve. Returns what gives them back."""
    pid, limits = daemon.pid, resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    return lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def wait_until_serving(daemon):
    """For a daemon whose log cannot be read."""
    wait_until(lambda: daemon.ctl("status").returncode == 0, "the control socket")
    assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")


def assert_stops_cleanly(daemon, *clients):
    """The open clients and a new one are served, and a stop then ends each stream in order."""
    clients = [exchange(client) for client in (*clients, daemon.connect())]
    assert daemon.stop() == 0
    for client in clients:
        with client:
            assert read_to_end(client) == (b"", "eof")
