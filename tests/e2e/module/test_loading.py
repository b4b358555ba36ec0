"""Modules that are refused, a module's own settings, and its log."""

import subprocess

import pytest

from support.build import ROOT, module
from support.commands import check_config
from support.sockets import exchange, is_refused

pytestmark = pytest.mark.quick

HANDLER = "static void handle(lull_channel *c, const void *data, size_t size) { %s; }"
WHOLE = '.version = LULL_VERSION, .name = "made", .on_message = handle'


def source(members=WHOLE, body="lull_write(c, data, size)", name="lull_module"):
    return f"void lull_teleport(void);\n{HANDLER % body}\n" \
           f"const struct lull_module {name} = {{{members}}};"


def with_settings(*entries):
    return source(f"{WHOLE}, .settings = (struct lull_setting[]){{{', '.join(entries)}, {{0}}}}")


def compile_module(daemon, text):
    path = daemon.directory / "made.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-include", ROOT / "daemon/include/lull.h",
                    "-xc", "-", "-o", path], input=text, text=True, check=True)
    return {"module": path}


def assert_refused(daemon, key, cause):
    result = check_config(daemon.config)
    assert result.returncode == 78
    assert result.stderr.startswith(f"{daemon.config}:5: {key}: ")
    assert cause in result.stderr
    assert daemon.start(ready=False).wait() == 78
    assert daemon.lines[0] == result.stderr.splitlines()[0]


def test_a_module_may_ask_for_a_stop_while_it_is_being_loaded(prepare):
    daemon = prepare()
    early = "__attribute__((constructor)) static void early(void) { lull_stop(); }"
    daemon.configure(compile_module(daemon, f"{source()}\n{early}"))
    assert check_config(daemon.config).returncode == 0
    assert daemon.start(ready=False).wait() == 0
    assert daemon.grep("^stopping cause=handler ")


BAD_MODULES = {
    "later_version": (source(WHOLE + ", .version = 99"), "version 99"),
    "no_version": (source(WHOLE + ", .version = 0"), "version 0"),
    "no_definition": (source(name="other"), "lull_module"),
    "unknown_function": (source(body="lull_teleport()"), "lull_teleport"),
    "no_name": (source(WHOLE + ", .name = 0"), "name"),
    "no_on_message": (source(WHOLE + ", .on_message = 0"), "on_message"),
    "unknown_flag": (source(WHOLE + ", .flags = 64"), "flag"),
    "huge_state": (source(WHOLE + ", .channel_size = -1"), "size"),
    "save_alone": (source(WHOLE + ", .on_save = (void *)handle"), "on_restore"),
    "reserved_key": (with_settings('{"listen", LULL_TEXT, "a"}'), "listen"),
    "repeated_key": (with_settings('{"twice", LULL_TEXT, "a"}', '{"twice", LULL_SIZE}'), "twice"),
    "unknown_type": (with_settings('{"odd", 99, "a"}'), "odd"),
    "empty_range": (with_settings('{"few", LULL_INTEGER, .min = 1}'), "few"),
    "bad_default": (with_settings('{"wait", LULL_DURATION, "soon"}'), "wait"),
}


@pytest.mark.parametrize("kind", BAD_MODULES)
def test_a_bad_module_is_refused_with_the_cause(prepare, kind):
    daemon = prepare()
    daemon.configure(compile_module(daemon, BAD_MODULES[kind][0]))
    assert_refused(daemon, "module", BAD_MODULES[kind][1])


@pytest.mark.parametrize("name, cause", [("absent.so", "No such file"), ("lulld.conf", "ELF")])
def test_a_path_that_is_no_module(prepare, name, cause):
    daemon = prepare()
    daemon.configure({"module": daemon.directory / name})
    assert_refused(daemon, "module", cause)


def test_the_smallest_module(prepare):
    daemon = prepare()
    daemon.configure(compile_module(daemon, source()))
    exchange(daemon.start().connect(), b"no line ending")


def test_a_failed_start_ends_the_services_that_had_started(prepare):
    daemon = prepare({"module": module("probe")},
                     {"module": module("unruly"), "behaviour": "failed_start"})
    assert check_config(daemon.config).returncode == 0
    assert daemon.start(ready=False).wait() == 1
    assert daemon.grep("^error: unruly: .*Input/output error")
    assert daemon.grep("^probe: on_st") == ["probe: on_start", "probe: on_stop"]
    assert not daemon.grep("^ready ") and is_refused(daemon.port)


def settings(**keys):
    return {"module": module("settings"), **keys}


def test_settings_and_their_defaults(lulld):
    daemon = lulld(settings(name="a", text="x"), settings(
        name="b", text="y", count=10, offset=-5, flag=False, wait=0.25, room="5GiB",
        expects_reply=False))
    assert daemon.grep("^[ab]: ") == [
        "a: text=x count=8 offset=-1 flag=1 wait=2000 room=1024 expects_reply=1 undeclared=null,0",
        "b: text=y count=10 offset=-5 flag=0 wait=250 room=5368709120 expects_reply=0"
        " undeclared=null,0"]


def test_check_reports_every_bad_setting_and_starts_nothing(prepare):
    daemon = prepare(settings(name="a", count=11, offset=1.5, flag=2, wait="2m", room=-1, txet="x"),
                     settings(name="b", text="x"))
    result = check_config(daemon.config)
    assert result.returncode == 78
    problems = dict(line.split(": ", 2)[1:] for line in result.stderr.splitlines())
    assert set(problems) == {"text", "count", "offset", "flag", "wait", "room", "txet"}
    assert "10" in problems["count"] and "1m" in problems["wait"] and "text" in problems["txet"]


def test_a_module_that_needs_framing_cannot_go_without(prepare):
    assert_refused(prepare({"module": module("counter"), "framing": "none"}), "framing", "counter")


def test_the_log_has_levels_escapes_and_sums_up_floods(lulld):
    daemon = lulld(settings(text="x"), quiet=0)
    with daemon.connect() as client:
        client.sendall(b"a\nb")
    assert daemon.stop() == 0
    assert daemon.grep("got|no service") == [r"error: settings: got a\x0ab", "warning: no service"]
    assert daemon.grep("flood")[20:] == ["settings: flood 20 (and 79 more like it)"]
