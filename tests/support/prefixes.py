"""Commands to put before lulld's own, as the `prefix` of Daemon.start."""

import os
import subprocess

import pytest


def shell(commands):
    """A shell script, in which "$@" is lulld's command line."""
    return ["sh", "-c", commands, "sh"]


def limited(which, most):
    """Sets both the soft and the hard limit."""
    return ["prlimit", f"--{which}={most}"]


def unshare(*flags):
    """Makes namespaces. Skips the test where they cannot be made."""
    prefix = ["unshare", *(["--map-root-user"] if os.geteuid() else []), *flags]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"cannot make namespaces here: {trial.stderr.strip()}")
    return prefix


def as_pid_1():
    """Makes the command the first process of a container."""
    return unshare("--pid", "--fork", "--mount-proc")


def under_init():
    """Makes the command the child of a container's first process, which ends when it does."""
    return as_pid_1() + shell('"$@"; exit $?')


def small_disk(folder):
    """Gives the command a private disk of 256 KiB at `folder`."""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c",
              f'mount -t tmpfs -o size=256k none {folder} && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("no user namespaces, so no small disk")
    return prefix
