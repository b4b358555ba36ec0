"""A module loads in every lulld whose lull.h is at least as new as its own, and in no other."""

import re
import subprocess

import pytest

from support.build import BUILD, RELEASE, ROOT
from support.commands import check_config
from support.sockets import exchange

pytestmark = pytest.mark.plain

HEADER = ROOT / "daemon/include/lull.h"
VERSION = int(re.search(r"#define LULL_VERSION (\d+)", HEADER.read_text())[1])

# An echo whose lull_module ends where an unreadable page begins, so that reading past it crashes.
GUARDED_ECHO = r"""
#include <sys/mman.h>
#include <lull.h>

static void echo(lull_channel *channel, const void *data, size_t size)
{
    lull_write(channel, data, size);
}

enum { PAGE = 65536, GAP = PAGE - sizeof(struct lull_module) };
static struct {
    char gap[GAP];
    struct lull_module definition;
    char guard[PAGE];
} pages __attribute__((aligned(PAGE))) = {
    .definition = {.version = CLAIMED, .name = "guarded", .on_message = echo}};

__attribute__((constructor)) static void guard(void)
{
    __asm__(".globl lull_module\n.set lull_module, pages + %c0" : : "i"(GAP));
    if (mprotect(pages.guard, PAGE, PROT_NONE) < 0)
        __builtin_trap();
}
"""


def guarded_echo(path, include, claimed="LULL_VERSION"):
    subprocess.run(["gcc", "-shared", "-fPIC", "-I", include, f"-DCLAIMED={claimed}", "-xc", "-",
                    "-o", path], input=GUARDED_ECHO, text=True, check=True)
    return {"name": path.stem, "module": path}


@pytest.fixture
def next_header(tmp_path):
    """A folder with lull.h as its next version would be, with one more member in lull_module."""
    text, count = re.subn(r"(?ms)^(struct lull_module {.*?)^};", r"\1void (*on_later)(void);\n};",
                          HEADER.read_text())
    assert count == 1
    (tmp_path / "lull.h").write_text(
        text.replace(f"#define LULL_VERSION {VERSION}", f"#define LULL_VERSION {VERSION + 1}"))
    return tmp_path


@pytest.fixture
def next_lulld(next_header):
    """lulld with that header. Only the files of module/ depend on the size of lull_module."""
    sources = sorted(ROOT.glob("daemon/module/*.c"))
    objects = [BUILD / source.relative_to(ROOT).with_suffix(".o")
               for source in ROOT.glob("daemon/**/*.c")
               if source.parent.name not in ("module", "lullctl")]
    libraries = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "libuv", "libconfig", "libsystemd", "openssl"],
        text=True)
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-I", next_header, "-I",
                    ROOT / "daemon", "-pthread", "-rdynamic", *sources, *objects,
                    *libraries.split(), "-ldl", "-o", next_header / "lulld"], check=True)
    return next_header / "lulld"


@pytest.mark.skipif(not RELEASE.exists(), reason="the release's commit is not here")
def test_a_module_of_the_first_release_serves_and_is_handed_over(deploy, tmp_path):
    """It is that release's echo, built against that release's lull.h."""
    path = tmp_path / "first.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Decho_module=lull_module", "-Iinclude",
                    "handlers/echo.c", "-o", path], cwd=RELEASE / "daemon", check=True)
    deployment = deploy("upgrade", {"module": path, "framing": "line"})
    client = exchange(deployment.daemon.connect(), b"one\ntw", b"one\n")

    deployment.hand_over()

    exchange(client, b"o\n", b"two\n")
    assert deployment.daemon.stop() == 0


def test_the_next_lulld_loads_a_module_of_today_and_reads_no_further_than_its_end(
        prepare, tmp_path, next_header, next_lulld):
    daemon = prepare(guarded_echo(tmp_path / "older.so", HEADER.parent),
                     guarded_echo(tmp_path / "newer.so", next_header), quiet=0)

    daemon.start(binary=next_lulld)

    for name in "older", "newer":
        exchange(daemon.connect(name))
    assert daemon.stop() == 0


@pytest.mark.parametrize("claimed", [VERSION + 1, 0])
def test_any_other_version_is_refused_with_both_numbers(prepare, tmp_path, next_header, claimed):
    path = tmp_path / "other.so"
    daemon = prepare(guarded_echo(path, next_header, claimed))

    result = check_config(daemon.config)

    assert result.returncode == 78
    assert (f"module: {path} was built for version {claimed} of lull.h; "
            f"this lulld knows {VERSION}\n") in result.stderr
