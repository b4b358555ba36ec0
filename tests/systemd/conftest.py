import contextlib
from pathlib import Path

import pytest

from support.systemd_unit import Unit

# These tests install packages and drive PID 1, so they exist only in the emulated machine.
if "lulld_test_machine" not in Path("/proc/cmdline").read_text():
    collect_ignore_glob = ["*"]


def pytest_runtest_logreport(report):
    """Shows a failure at once, since a run takes minutes."""
    if report.failed:
        print(f"\n{report.longreprtext}")


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def unit(cleanup):
    """The package installed and its unit stopped, with the shipped config."""
    unit = Unit()
    cleanup.callback(lambda: print(unit.log))
    cleanup.callback(unit.close)
    return unit
