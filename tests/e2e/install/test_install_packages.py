""".ci/install-packages, with the real dpkg-query reading a database of the test's."""

import os
import subprocess

import pytest

from support.build import ROOT

pytestmark = pytest.mark.plain


def test_only_what_is_missing_for_this_architecture_is_installed(tmp_path):
    native = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    (tmp_path / "status").write_text("".join(
        f"Package: {name}\nStatus: install ok {status}\nArchitecture: {architecture}\nVersion: 1\n"
        f"Multi-Arch: {'no' if architecture == 'all' else 'same'}\n\n"
        for name, architecture, status in [
            ("one", native, "installed"), ("both", native, "installed"),
            ("both", "m68k", "installed"), ("any", "all", "installed"),
            ("foreign", "m68k", "installed"), ("removed", native, "config-files")]))
    # The script takes itself for an ordinary user's, and its sudo does nothing.
    for name, script in ("id", "echo 1000"), ("sudo", "true"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def install(*packages):
        return subprocess.check_output(
            [ROOT / ".ci/install-packages", *packages], text=True,
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "DPKG_ADMINDIR": tmp_path})

    assert install("one", "both", "any") == ""
    assert install("both", "foreign", "removed", "absent") == "Installing: foreign removed absent\n"
