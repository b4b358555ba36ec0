"""Running a program to its end, or beside the test."""

import subprocess

from support.build import BUILD
from support.waiting import PATIENCE


def run_lulld(*arguments):
    return subprocess.run([BUILD / "lulld", *arguments], capture_output=True, text=True,
                          errors="replace", timeout=PATIENCE)


def check_config(path):
    """Runs `lulld --check`."""
    return run_lulld("--check", "-c", path)


def spawn(cleanup, command, **options):
    """Starts a program, which is killed when the test ends. Options go to subprocess.Popen."""
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(process.kill)
    return process
