"""Services in files of their own, which the main file includes."""

import os

import pytest

from support.commands import check_config
from support.config import ECHO, config_text, proxy_to
from support.ports import free_port
from support.sockets import connect, exchange, read_to_end

pytestmark = pytest.mark.quick


def services(name, port, keys=ECHO):
    return config_text({"services": [{"name": name, "listen": f"127.0.0.1:{port}", **keys}]})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())


def errors_in(folder, files):
    write(folder, files)
    result = check_config(folder / "main.conf")
    assert result.returncode == 78, result.stderr
    return result.stderr.replace(f"{folder}/", "").splitlines()


def test_a_folder_is_read_in_order_without_what_tools_leave_there(prepare):
    daemon = prepare(include=["conf.d", "last"])
    leftovers = [".a.conf", ".a.conf.swp", "a.conf~", "#a.conf#", "a.conf.dpkg-old", "a.conf.bak",
                 "a.conf.rpmnew", "README", "old/a.conf"]
    write(daemon.directory, {
        "conf.d/b.conf": services("b", free_port()) + "# no newline after this",
        "conf.d/Z.conf": "\N{BYTE ORDER MARK}" + services("Z", free_port()),
        "conf.d/9.conf": services("9", free_port()).replace(";", ";\r\n"),
        "conf.d/10.conf": services("10", free_port()).replace("(", "").replace(")", ""),
        "conf.d/disabled.conf": "# Nothing.\n",
        "last": services("last", free_port()),
        **{f"conf.d/{name}": "nonsense" for name in leftovers}})

    status = daemon.start().ctl_json("status")
    assert [service["name"] for service in status["services"]] == [
        "echo", "10", "9", "Z", "b", "last"]


def test_a_reload_and_an_upgrade_read_the_folder_again(prepare):
    daemon = prepare(include="conf.d/*.conf", quiet=0)
    assert 'conf.d/": No such file' in check_config(daemon.config).stderr
    (daemon.directory / "conf.d").mkdir()
    daemon.start()
    one, two = free_port(), free_port()
    write(daemon.directory, {"conf.d/one.conf": services("one", one)})
    daemon.reload()
    first = exchange(connect(one))

    write(daemon.directory, {"conf.d/two.conf": "\nservices = nonsense;"})
    assert "conf.d/two.conf:2: services: " in daemon.ctl("reload").stderr
    write(daemon.directory, {"conf.d/two.conf": services("two", two)})
    assert daemon.upgrade() == 0
    exchange(first)
    second = exchange(connect(two))

    (daemon.directory / "conf.d/one.conf").unlink()
    daemon.reload()
    assert read_to_end(first) == (b"", "eof")
    exchange(second)


@pytest.mark.plain
def test_the_main_file_needs_no_service_and_a_folder_no_file(tmp_path):
    (tmp_path / "empty").mkdir()
    write(tmp_path, {"main.conf": 'include = ["empty/", "a"]; services = ();',
                     "a": services("a", 1)})
    assert check_config(tmp_path / "main.conf").stdout.endswith(": ok\n")
    write(tmp_path, {"a": ""})
    assert "it lists no services" in check_config(tmp_path / "main.conf").stdout


def test_each_error_names_its_own_file_and_line(tmp_path):
    assert errors_in(tmp_path, {
        "main.conf": 'include = "d";\n' + services("a", 1),
        "d/1.conf": "\n\nservices = = ();",
        "d/2.conf": services("a", 2),
        "d/3.conf": "\n" + services("b", 2),
        "d/4.conf": 'workers = 1;\ninclude = "../main.conf";',
    }) == [
        "d/1.conf:3: syntax error at: services = = ();",
        "d/2.conf:1: name: the service on line 2 of main.conf already has this name",
        "d/3.conf:2: listen: the service on line 1 of d/2.conf already has this address",
        "d/4.conf:2: include: only the main file can include others, so there can be no loop",
        "d/4.conf:1: workers: unknown key in an included file; the keys are services"]


@pytest.mark.plain
def test_a_circle_of_proxies_is_named_in_the_file_that_closes_it(tmp_path):
    [error] = errors_in(tmp_path, {"main.conf": 'include = "d";',
                                   "d/a.conf": services("a", 1, proxy_to("127.0.0.1:2")),
                                   "d/b.conf": "\n" + services("b", 2, proxy_to("127.0.0.1:1")),
                                   "d/c.conf": services("c", 3)})
    assert error.startswith('d/b.conf:2: upstreams: "127.0.0.1:1": it is the address of ')


def test_what_cannot_be_included_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    write(tmp_path, {"d/a.conf": ""})
    (tmp_path / "d/gone.conf").symlink_to("nowhere")
    include = ["absent", "*.conf", "pipe", "d", "d/a.conf", "d/*"]
    assert errors_in(tmp_path, {"main.conf": "\n" + config_text({"include": include})}) == [
        f"main.conf:2: include: {cause}" for cause in [
            '"absent": No such file or directory',
            '"main.conf": the config would include itself, in a loop',
            '"pipe": it is not a regular file',
            '"d/gone.conf": No such file or directory',
            '"d/a.conf": it is included twice',
            '"d/*": no such file; the only pattern is FOLDER/*.conf']]


@pytest.mark.plain
def test_the_limits_hold_over_all_the_files(tmp_path):
    files = {f"d/{n:04}.conf": services(f"s{n}", n) if n < 300 else "" for n in range(1, 1030)}
    assert errors_in(tmp_path, {"main.conf": 'include = "d";', **files}) == [
        "main.conf:1: include: too many files: a config can include 1024",
        "d/0257.conf:1: services: too many: all the files together can have 256"]
