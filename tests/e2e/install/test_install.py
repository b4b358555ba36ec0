"""make install, uninstall, dist and deb, and the units that they install."""

import gzip
import os
import re
import shutil
import subprocess

import pytest

from support.build import BUILD, ROOT, module
from support.deployment import NOBODY
from support.sockets import exchange, read_exactly

pytestmark = pytest.mark.plain

INSTALLED = {
    "bin/lulld", "bin/lullctl", "include/lull.h", "share/pkgconfig/lulld.pc",
    "lib/systemd/system/lulld.service", "lib/systemd/system/lulld.socket",
    "share/man/man5/lulld.conf.5", "share/man/man8/lulld.8", "share/man/man8/lullctl.8",
    "share/bash-completion/completions/lulld", "share/bash-completion/completions/lullctl",
    *(f"share/doc/lulld/examples/{path.name}" for path in (ROOT / "conf/examples").iterdir()),
    *(f"share/doc/lulld/{path.parent.name}/{path.name}" for folder in ("examples", "tutorial")
      for path in ROOT.glob(f"docs/{folder}/*") if path.suffix in (".md", ".c", ".h", ".conf"))}
PACKAGED = INSTALLED | {"share/doc/lulld/changelog.Debian", "share/doc/lulld/copyright",
                        "share/lintian/overrides/lulld"}
# What lintian must say until a maintainer and a licence have been chosen.
UNCHOSEN = {"bogus-mail-host", "bogus-mail-host-in-debian-changelog", "root-in-contact",
            "copyright-without-copyright-notice"}
ORDINARY_USER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}",
                 "--clear-groups"] if os.geteuid() == 0 else []


def run(*command, cwd=ROOT, **variables):
    """Runs as from a fresh shell, with nothing of the make that started the tests."""
    result = subprocess.run(command, cwd=cwd, env={"PATH": os.environ["PATH"], **variables},
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
    return result.stdout


def make(*words):
    """Uses the programs under test as they are: other tests are running them."""
    return run("make", "-s", "--old-file=all", f"BUILD={BUILD}", *words)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture
def prefix(tmp_path):
    make("install", f"PREFIX={tmp_path}", f"SYSCONFDIR={tmp_path}/etc")
    return tmp_path


@pytest.fixture
def assert_works(prepare):
    """The programs in a folder serve a module, and stop."""
    def check(folder, counter=module("counter")):
        daemon = prepare({"module": counter}, quiet=0).start(folder / "lulld", cwd="/")
        with daemon.connect() as client:
            client.sendall(b"one\n")
            assert read_exactly(client, 2) == b"1\n"
        assert "reason=quiet" in run(folder / "lullctl", "-s", daemon.control, "stop", cwd="/")
        assert daemon.wait() == 0
    return check


@pytest.mark.quick
def test_an_install_serves_a_module_built_with_pkg_config(prefix, assert_works):
    flags = run("pkg-config", "--cflags", "lulld", PKG_CONFIG_PATH=f"{prefix}/share/pkgconfig")
    counter = prefix / "lib/lulld/counter.so"
    run("cc", "-shared", "-fPIC", *flags.split(), "tests/modules/counter.c", "-o", counter)
    assert_works(prefix / "bin", counter)


def test_destdir_stages_everything_and_shows_in_nothing(tmp_path):
    stage = tmp_path / "a stage"
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/x")
    assert files(stage) == {"etc/lulld/lulld.conf", *(f"opt/x/{name}" for name in INSTALLED)}
    for name in INSTALLED - {"bin/lulld", "bin/lullctl"}:
        assert not re.search(r"a stage|/usr/local|@[A-Z]+@", (stage / "opt/x" / name).read_text())
    unit = (stage / "opt/x/lib/systemd/system/lulld.service").read_text()
    assert "ExecStart=/opt/x/bin/lulld --config /etc/lulld/lulld.conf\n" in unit
    assert (stage / "etc/lulld/lulld.conf").read_text() == (ROOT / "conf/lulld.conf").read_text()
    assert list((stage / "etc/lulld/conf.d").iterdir()) == []


@pytest.mark.parametrize("where", ["home/.local", "elsewhere"])
def test_an_ordinary_user_installs_runs_and_uninstalls(prepare, where):
    daemon = prepare()
    source, prefix = daemon.directory / "source", daemon.directory / where
    for folder in "conf", "daemon/include", "docs", "systemd":  # The checkout may be private.
        shutil.copytree(ROOT / folder, source / folder)
    for file in ROOT / "Makefile", BUILD / "lulld", BUILD / "lullctl":
        shutil.copy(file, source)
    if ORDINARY_USER:
        run("chown", "-R", str(NOBODY), daemon.directory)

    def make_as_user(target):
        run(*ORDINARY_USER, "make", "-s", "--old-file=all", "BUILD=.", target, f"PREFIX={prefix}",
            cwd=source, HOME=daemon.directory / "home")

    make_as_user("install")
    assert files(prefix) == INSTALLED | {"etc/lulld/lulld.conf"}

    daemon.config = prefix / "etc/lulld/lulld.conf"
    daemon.config.write_text(daemon.config.read_text().replace(":7007", f":{daemon.port}"))
    daemon.start(prefix / "bin/lulld", prefix=ORDINARY_USER, cwd="/")
    exchange(daemon.connect()).close()
    run(*ORDINARY_USER, prefix / "bin/lullctl", "-s", prefix / "var/run/lulld/control", "stop",
        "--quiet-period=0", cwd="/")
    assert daemon.wait() == 0

    make_as_user("uninstall")
    assert files(prefix) == {"etc/lulld/lulld.conf"}


def test_the_config_and_modules_outlive_a_second_install_and_an_uninstall(prefix):
    (prefix / "etc/lulld/lulld.conf").write_text("# mine\n")
    (prefix / "lib/lulld/mine.so").touch()
    for target in "install", "uninstall", "uninstall":
        make(target, f"PREFIX={prefix}", f"SYSCONFDIR={prefix}/etc")
    assert files(prefix) == {"etc/lulld/lulld.conf", "lib/lulld/mine.so"}
    assert (prefix / "etc/lulld/lulld.conf").read_text() == "# mine\n"


def test_an_install_over_a_running_daemon_can_be_upgraded_to(prefix, prepare):
    daemon = prepare(quiet=0).start(prefix / "bin/lulld")
    make("install", f"PREFIX={prefix}", f"SYSCONFDIR={prefix}/etc")
    assert daemon.upgrade() == 0
    assert os.readlink(f"/proc/{daemon.pid}/exe") == f"{prefix}/bin/lulld"


def test_the_tarball_builds_a_package_that_works(tmp_path, assert_works):
    make("dist", f"BUILD={tmp_path}")
    run("tar", "-xf", *tmp_path.glob("*.tar.gz"), cwd=tmp_path)
    [source] = filter(os.path.isdir, tmp_path.glob("lulld-*"))
    if (ROOT / ".git").exists():
        assert set(run("git", "ls-files").splitlines()) <= files(source)
    run("make", "-s", "-j2", "deb", cwd=source, DEB_BUILD_OPTIONS="noopt")

    [package] = source.glob("build/*.deb")
    root = tmp_path / "root"
    run("dpkg-deb", "--raw-extract", package, root)
    assert {name.removesuffix(".gz") for name in files(root / "usr")} == PACKAGED
    assert (root / "etc/lulld/conf.d").is_dir()
    changelog = gzip.decompress((root / "usr/share/doc/lulld/changelog.Debian.gz").read_bytes())
    assert changelog.decode().split()[1] == f"({run('dpkg-deb', '-f', package, 'Version').strip()})"
    verdict = run("lintian", "--fail-on", "none", package)
    assert set(re.findall(r"^[EW]: lulld: (\S+)", verdict, re.M)) == UNCHOSEN, verdict
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/lulld/lulld.conf\n"
    assert re.search(r"libconfig.*libsystemd.*libuv", run("dpkg-deb", "-f", package, "Depends"))
    assert run(root / "usr/bin/lulld", "-t", "-c", root / "etc/lulld/lulld.conf").endswith("ok\n")
    assert_works(root / "usr/bin")


def test_systemd_finds_no_fault_in_the_units(prefix):
    units = prefix.glob("lib/systemd/system/*")
    assert run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *units) == ""


def test_the_units_exposure_is_2_or_below(prefix):
    report = run("systemd-analyze", "security", "--offline=true",
                 prefix / "lib/systemd/system/lulld.service")
    assert float(re.search(r"Overall exposure level .*: ([\d.]+)", report)[1]) <= 2.0
