"""lull.h stands alone, is all that lulld offers, and is all that echo and spool need."""

import re
import shutil
import subprocess

import pytest

from support.build import BUILD, ROOT
from support.sockets import ask

HEADER = ROOT / "daemon/include/lull.h"

pytestmark = pytest.mark.plain


@pytest.mark.parametrize("language, standard", [("c", "c99"), ("c++", "c++11")])
def test_it_compiles_by_itself(language, standard):
    subprocess.run(["clang", "-fsyntax-only", f"-std={standard}", "-pedantic", "-Wall", "-Wextra",
                    "-Werror", "-x", language, HEADER], check=True)


def test_lulld_exports_the_header_s_functions_and_no_others():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "lulld"], text=True)
    assert set(re.findall(r" T ([a-z]\w+)", symbols)) == set(
        re.findall(r"^LULL_API .*?(lull_\w+)\(", HEADER.read_text(), re.MULTILINE))


@pytest.mark.parametrize("name, keys, reply", [
    ("echo", {}, "hello"), ("spool", {"path": "messages"}, "ok")])
def test_a_built_in_handler_works_as_a_module(prepare, tmp_path, name, keys, reply):
    (tmp_path / "builtin").mkdir()
    shutil.copy(HEADER, tmp_path)
    for source in ROOT.glob(f"daemon/builtin/{name}*"):
        shutil.copy(source, tmp_path / "builtin")
    subprocess.run(["gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-D{name}_module=lull_module",
                    "-I.", *tmp_path.glob("builtin/*.c"), "-o", "copy.so"],
                   cwd=tmp_path, check=True)
    daemon = prepare({"module": "copy.so", **keys}, quiet=0).start(cwd=tmp_path)
    assert ask(daemon.connect(), "hello") == reply
    assert daemon.stop() == 0
