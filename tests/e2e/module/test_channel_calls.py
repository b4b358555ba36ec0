"""Timers, the high-water mark, closing last, watches and more: tests/modules/toolkit.c."""

import os
import socket
import subprocess
import time

import pytest

from support.build import ROOT, module
from support.certificates import make_certificate
from support.commands import check_config
from support.daemon import begin_stop, fields
from support.sockets import ask, exchange, read_exactly, read_line, read_to_end, stays_silent
from support.status import wait_for_channel, wait_for_channels
from support.tls import TlsClient, client_context

TOOLKIT = {"module": module("toolkit")}


def in_mid_message(daemon):
    """A client that holds up a drain until it sends a newline."""
    return exchange(daemon.connect(), b"one\ntw", b"one\n")


def test_a_timer_is_replaced_cancelled_and_moved(deploy):
    deployment = deploy("upgrade", TOOLKIT)
    client, cancelled = deployment.daemon.connect(), deployment.daemon.connect()
    exchange(cancelled, b"timer 100\ntimer 0\n", b"ok\nok\n")
    began = time.monotonic()
    exchange(client, b"timer 100\ntimer 600\n", b"ok\nok\n")
    deployment.hand_over()
    assert read_line(client) == "rang" and time.monotonic() - began >= 0.6
    assert stays_silent(client, 0.05) and stays_silent(cancelled, 0)


def test_a_timer_runs_through_a_drain(lulld):
    daemon = lulld(TOOLKIT)
    client = exchange(daemon.connect(), b"timer 300\nhalf", b"ok\n")
    begin_stop(daemon)
    assert read_line(client) == "rang"


@pytest.mark.parametrize("mark, result, least, most", [
    (0, "ok", 1, 80000), (2000000, "ok", 2000001, 2010000),
    (1 << 40, "ENOBUFS", (4 << 20) - 10000, 4 << 20)])
def test_a_channel_is_full_at_its_mark_which_moves_with_it(deploy, mark, result, least, most):
    deployment = deploy("upgrade", {**TOOLKIT, "max_output": "4MiB"})
    client = deployment.daemon.connect()
    assert ask(client, f"water {mark}") == "ok"
    deployment.hand_over()
    client.sendall(b"fill\n")
    filled = fields(deployment.daemon.wait_log("filled "))
    assert filled["result"] == result and least <= filled["unsent"] <= most


@pytest.mark.parametrize("drain", ["stop", "drain"])
def test_a_drain_closes_clients_then_those_that_close_last_then_outbound_channels(deploy, drain):
    deployment = deploy("upgrade", TOOLKIT)
    daemon = deployment.daemon
    with socket.create_server(("127.0.0.1", 0)) as server:
        last = daemon.connect()
        assert ask(last, "last") == ask(last, f"connect {server.getsockname()[1]}") == "ok"
        outbound = server.accept()[0]
    assert read_line(outbound) == "hello"
    ordinary = in_mid_message(daemon)
    deployment.hand_over()

    if drain == "stop":
        begin_stop(daemon)
    else:
        daemon.ctl_ok("drain", "toolkit")
    wait_for_channels(daemon, "message", "others", "others")
    exchange(outbound)
    assert stays_silent(last, 0.05)

    exchange(ordinary, b"o\n", b"two\n")
    assert read_to_end(last) == (b"bye\n", "eof")
    last.close()
    assert read_to_end(outbound) == (b"bye\n", "eof")
    assert daemon.stop() == 0


def test_an_outbound_channel_stays_when_its_service_is_resumed(lulld):
    daemon = lulld(TOOLKIT, timeout=1, quiet=0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = in_mid_message(daemon)
        exchange(client, b"o\nconnect %d\nhalf" % server.getsockname()[1], b"two\nok\n")
        outbound = server.accept()[0]
    assert read_line(outbound) == "hello"
    daemon.ctl_ok("drain", "toolkit")
    wait_for_channels(daemon, "message", "others")
    daemon.ctl_ok("resume", "toolkit")
    assert read_to_end(client) == (b"", "reset")
    exchange(outbound)


def test_one_that_closes_last_and_never_falls_silent_does_not_hold_up_the_rest(lulld):
    daemon = lulld({**TOOLKIT, "last_call": 0.2}, quiet=0.05)
    quiet, stalled = daemon.connect(), daemon.connect()
    assert ask(quiet, "last") == ask(stalled, "last") == "ok"
    stalled.sendall(b"fill\nunread\n")
    wait_for_channel(daemon, stalled, "output")
    begin_stop(daemon)
    assert read_to_end(quiet) == (b"bye\n", "eof")
    data, ending = read_to_end(stalled)
    assert data.endswith(b"bye\n") and ending == "eof"
    assert daemon.wait() == 0


def test_half_a_message_does_not_get_those_that_close_last_cut(lulld):
    daemon = lulld({**TOOLKIT, "last_call": 0}, quiet=0.05, timeout=2)
    last, holdout = daemon.connect(), in_mid_message(daemon)
    assert ask(last, "last") == "ok"
    begin_stop(daemon)
    assert (read_to_end(holdout), read_to_end(last)) == ((b"", "eof"), (b"bye\n", "eof"))
    assert (daemon.wait(), daemon.report["bytes_refused"]) == (0, 2)


def test_a_refused_post_is_tried_again_in_on_room_and_the_next_message_waits(lulld):
    client = lulld(TOOLKIT).connect()
    client.sendall(b"flood 100000\nflood 65536\n")
    assert read_line(client) == f"left {100000 - 65536} EDEADLK"
    rest = sorted(read_line(client) for _ in range(3))
    assert rest[:2] == ["flooded"] * 2 and int(rest[2].split()[1]) < 32768


def test_a_watch_is_level_triggered_and_runs_through_a_drain(prepare, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    daemon = prepare(TOOLKIT).start(cwd=tmp_path)
    client = exchange(daemon.connect(), b"watch\nunwa", b"ok\n")
    begin_stop(daemon)
    with open(tmp_path / "fifo", "wb", buffering=0) as fifo:
        fifo.write(b"x" * 200)
        assert read_exactly(client, 200) == b"x" * 200
        assert ask(client, "tch") == "ok"
        fifo.write(b"y")
    assert read_to_end(client) == (b"", "eof")
    assert daemon.wait() == 0


def test_the_tls_name_and_protocol_are_known_in_the_next_process_too(deploy, tmp_path):
    secure = {**TOOLKIT, "tls": make_certificate(tmp_path).setting, "alpn": ["mqtt"]}
    deployment = deploy("upgrade", secure, {**TOOLKIT, "name": "clear"})
    daemon = deployment.daemon
    client = TlsClient(daemon.connect(), client_context(alpn=["mqtt"])).handshake()
    nameless = TlsClient(daemon.connect(), name=None).handshake()
    assert (ask(client, "tls"), ask(nameless, "tls")) == ("localhost/mqtt", "/")
    deployment.hand_over()
    assert (ask(client, "tls"), ask(daemon.connect("clear"), "tls")) == ("localhost/mqtt", "clear")


HOST = r"""
#include <dlfcn.h>
#include <errno.h>
#include <lull.h>

int host_function(void) { return 7; }
static int on_start(lull_service *service) { return dlopen(EXTENSION, RTLD_NOW) ? 0 : -ENOEXEC; }
static void on_message(lull_channel *channel, const void *data, size_t size) {}
const struct lull_module lull_module = {.version = LULL_VERSION, .name = "host",
                                        .on_start = on_start, .on_message = on_message, MORE};
"""


def build(path, source, *flags):
    subprocess.run(["gcc", "-shared", "-fPIC", "-I", ROOT / "daemon/include", *flags, "-xc", "-",
                    "-o", path], input=source, text=True, check=True)
    return path


@pytest.mark.plain
@pytest.mark.parametrize("flags, line", [("LULL_GLOBAL_SYMBOLS", "^ready "), ("0", "cannot start")])
def test_an_extension_finds_its_host_s_symbols_only_if_they_are_global(
        prepare, tmp_path, flags, line):
    extension = build(tmp_path / "extension.so",
                      "int host_function(void); int use(void) { return host_function(); }")
    host = build(tmp_path / "host.so", HOST, f'-DEXTENSION="{extension}"', f"-DMORE=.flags={flags}")
    prepare({"module": host}).start(ready=False).wait_log(line)


@pytest.mark.plain
@pytest.mark.parametrize("members, cause", [
    (".on_save_service=on_start", "both on_save_service and on_restore_service"),
    (".on_save_service=on_start,.on_restore_service=(void*)on_start", "needs on_save and"),
    ('.counters=(const struct lull_counter[]){{"Bad-name","Help."},{0}}', "its counters"),
    ('.counters=(const struct lull_counter[]){{"good","Two\\nlines."},{0}}', "its counters"),
    (".on_frame=(void*)on_start", "framing: host has its own")])
def test_a_faulty_declaration_is_refused(prepare, tmp_path, members, cause):
    host = build(tmp_path / "host.so", HOST, '-DEXTENSION=""', f"-DMORE={members}")
    result = check_config(prepare({"module": host, "framing": "line"}).config)
    assert result.returncode == 78 and cause in result.stderr


def test_closing_last_is_refused_in_a_one_way_service(lulld):
    assert ask(lulld({**TOOLKIT, "expects_reply": False}).connect(), "last") == "EINVAL"
