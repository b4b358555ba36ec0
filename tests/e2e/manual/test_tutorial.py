"""The tutorial's module, built outside the tree by the page's own command, and run."""

import os
import re
import shutil
import subprocess

import pytest

from support.build import BUILD, ROOT
from support.daemon import begin_stop
from support.sockets import ask, read_line, read_to_end
from support.waiting import wait_until

TUTORIAL = ROOT / "docs/tutorial"
PAGE = (TUTORIAL / "README.md").read_text()

pytestmark = [pytest.mark.plain, pytest.mark.quick]


def test_from_make_install_to_goodbye(prepare, tmp_path):
    stage, work = tmp_path / "stage", shutil.copytree(TUTORIAL, tmp_path / "work")
    # "--old-file all" installs what has been built, and builds nothing under the other tests.
    subprocess.run(["make", "-s", "-C", ROOT, "--old-file=all", "install", f"BUILD={BUILD}",
                    f"DESTDIR={stage}", "PREFIX=/opt/lulld"], check=True)
    [command] = re.findall(r"^ +(cc .*)$", PAGE, re.MULTILINE)
    subprocess.run(f"{command} -Wall -Wextra -Werror", shell=True, cwd=work, check=True, env={
        **os.environ, "PKG_CONFIG_SYSROOT_DIR": stage,
        "PKG_CONFIG_LIBDIR": stage / "opt/lulld/share/pkgconfig"})
    binary = stage / "opt/lulld/bin/lulld"
    subprocess.run([binary, "--check", "-c", "kv.conf"], cwd=work, check=True)

    kv = {"module": "./kv.so", "dump_file": "kv.dump"}
    daemon = prepare(kv, {**kv, "name": "brief", "lifetime": "100ms"}).start(binary, cwd=work)
    writer, reader, brief = daemon.connect(), daemon.connect(), daemon.connect("brief")
    assert ask(writer, "set colour sky blue") == "ok"
    assert (ask(reader, "get colour"), ask(reader, "get shape")) == ("sky blue", "(none)")
    assert ask(reader, "").startswith("error: ")
    for key, value in ("k" * 64, "v"), ("k", "v" * 256):
        assert ask(writer, f"set {key} {value}").startswith("error: a key has at most")
    assert ask(brief, f"set {'k' * 63} {'v' * 255}") == "ok"
    assert (ask(writer, "dump\nget colour"), read_line(writer)) == ("ok", "sky blue")
    assert (work / "kv.dump").read_text() == "colour sky blue\n"

    assert ask(brief, "set colour red") == "ok"
    wait_until(lambda: ask(brief, "get colour") == "(none)", "the entry to expire")

    assert daemon.upgrade() == 0
    assert ask(reader, "get colour") == ask(daemon.connect(), "get colour") == "sky blue"

    begin_stop(daemon)
    assert read_to_end(writer) == read_to_end(reader) == (b"goodbye\n", "eof")
    assert daemon.wait() == 0


def test_the_examples_build_by_their_page_s_commands(tmp_path):
    work = shutil.copytree(ROOT / "docs/examples", tmp_path / "work")
    commands = re.findall(r"^ +(cc .*)$", (work / "README.md").read_text(), re.MULTILINE)
    for command in commands:
        command = command.replace("$(pkg-config --cflags lulld)", f"-I{ROOT}/daemon/include")
        subprocess.run(f"{command} -Wall -Wextra -Werror", shell=True, cwd=work, check=True)
    subprocess.run([BUILD / "lulld", "--check", "-c", "examples.conf"], cwd=work, check=True)


def test_the_page_quotes_the_files_as_they_are():
    files = " ".join(((TUTORIAL / "kv.c").read_text() + (TUTORIAL / "kv.conf").read_text()).split())
    quotes = re.findall(r"^```(?:c|conf)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert quotes
    for quote in quotes:
        assert " ".join(quote.split()) in files
