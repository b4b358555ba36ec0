"""Where the source is, and the build under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("LULLD_BUILD", "build")
RELEASE = BUILD / "released"  # The first release, where `make check` could get its commit.
SANITIZE = os.environ.get("LULLD_SANITIZE", "")


def module(name):
    """The path of tests/modules/NAME.c, once built."""
    return str(BUILD / "modules" / f"{name}.so")


def shim(name):
    """The path of tests/shims/NAME.c, once built, for LD_PRELOAD."""
    return str(BUILD / "shims" / f"{name}.so")
