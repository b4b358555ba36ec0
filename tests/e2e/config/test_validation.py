"""A config is read as written, or refused with file, line, key and cause. Never misread."""

import os

import pytest

from support.commands import check_config, run_lulld
from support.config import ECHO
from support.daemon import fields
from support.sockets import say_and_leave
from support.upstreams import echo

pytestmark = pytest.mark.quick


def service(keys, handler="echo"):
    return f'services = ({{ name = "a"; listen = "127.0.0.1:1"; handler = "{handler}"; {keys} }});'


def proxy(keys):
    return service(f'upstreams = ["127.0.0.1:2"]; {keys}', "proxy")


def listen(address):
    return service("").replace("127.0.0.1:1", address)


def errors_in(path):
    result = check_config(path)
    assert (result.returncode, result.stdout) == (78, ""), result.stderr
    return [line.removeprefix(f"{path}:") for line in result.stderr.splitlines()]


LIBCONFIG_TRAPS = [
    ("workers = 4294967297;", "workers: must be a whole number from 1 to 256"),
    ("workers = 4294967297L;", "workers: must be a whole number from 1 to 256"),
    ("max_buffered = 12345678901234567890;", "max_buffered: the number is too large"),
    ("max_buffered = 12345678901234567890L;", "max_buffered: the number is too large"),
    ("workers = 0xFFFFFFFFL;", 'workers: must be a whole number from 1 to 256, not "4294967295"'),
    ("workers = 0x100000001;", "workers: must be a whole number from 1 to 256"),
    (r'workers = "\a\b\v";', r'workers: must be a whole number from 1 to 256, not "\a\b\v"'),
    ("workers = 010;", "workers: a leading zero"),
    ("workers = 08;", "workers: a leading zero"),
    ("workers = 2.9;", "workers: must be a whole number"),
    ("workers = ;", "workers: its value is missing"),
    ("Workers = 2;", "Workers: unknown key"),
    ("workers = 1; workers = 2;", "duplicate setting name"),
    ("shutdown.delay = 1;", "syntax error at: shutdown.delay"),
    ("shutdown = { delay = .; };", "delay: this is not a number"),
    ("shutdown = { delay = 1e999; };", "delay: must be a duration"),
    ("shutdown = { delay = 30s; };", "delay: this is not a number; one with a unit needs quotes"),
    (r'pid_file = "x\x00y";', r"pid_file: a string cannot hold \x00"),
    ("/* workers = 1;", "unclosed comment"),
    ('workers = 1; "', "unclosed string"),
    ('@include "/"', "@include: not supported"),
    ('@include ""', "@include: not supported"),
    (proxy('allow = ["10.0.0.1" "0"];'), "allow: two strings side by side"),
    (proxy('allow = ["10.0.0.1",,];'), "allow: a comma has no entry before it"),
    (proxy("allow = [1, 5000000000];"), "allow: must be a list"),
    (service("log_connections = 2;"), "log_connections: must be true or false"),
    (service("log_connections = yes;"), "log_connections: its value is missing or lacks quotes"),
    ("pid_file = “x”;", "pid_file: only plain ASCII"),
    ("workers\N{NO-BREAK SPACE}= 1;", "only plain ASCII"),
    ("\x1b[mworkers = 1;", "only plain ASCII"),
    ("# old Mac\rworkers = 1;", "a line ends with a lone CR"),
    ("\0workers = 1;", "the file holds a NUL byte"),
]

WRONG_SETTINGS = [
    ("shutdown = 5;", "shutdown: must be a group"),
    ("shutdown = { quiet = 1; };", "quiet: unknown key in shutdown; the keys are quiet_period"),
    ("shutdown = { quiet_period = -1; };", "quiet_period: must be a duration from 0"),
    ("shutdown = { timeout = 1; quiet_period = 2; };", "quiet_period: must be at most shutdown."),
    ('shutdown = { timeout = "1M"; };', 'timeout: "1M": M can mean minutes or, as in systemd, mon'),
    ("shutdown = { delay = 0.0001; };", "delay: must be a duration"),
    ('max_buffered = "256MB";', 'max_buffered: "256MB": MB can mean 1000000 or 1048576 bytes'),
    ("services = ();", "services: must be a list of 1 to"),
    ('services = ({ name = "a"; handler = "echo"; });', "listen: missing"),
    (service("", "ekho"), 'handler: must be one of "echo", "proxy"'),
    (service('module = "a.so";'), "handler: a service needs either handler or module"),
    (service("", "proxy"), "upstreams: missing"),
    (service("upstreams = [];", "proxy"), "upstreams: must be a list of 1 to"),
    (service('upstreams = ["127.0.0.1:2"];'), "upstreams: unknown key for this handler"),
    (service("silence = 6;") + "shutdown = { timeout = 5; };", "silence: must be at most shutdown"),
    (service("last_call = 6;") + "shutdown = { timeout = 5; };", "last_call: must be at most shut"),
    (service("allow = [];"), "allow: must be a list of 1 to"),
    (service('allow = ["10.0.0.1/8"];'), 'allow: "10.0.0.1/8": it has bits set past the prefix'),
    (proxy('balance = "random";'), 'balance: must be one of "round_robin"'),
    (listen("7007"), 'listen: "7007": a port alone could mean'),
    (listen("tcp://127.0.0.1:7007"), 'listen: "tcp://127.0.0.1:7007": write HOST:PORT, without a'),
    (listen("127.0.0.1"), 'listen: "127.0.0.1": it needs a port'),
    (listen("127.0.0.1:65536"), 'listen: "127.0.0.1:65536": it needs a port'),
    (listen("::1:80"), 'listen: "::1:80": write HOST:PORT, with an IPv6 address in brackets'),
    (listen("127.1:80"), 'listen: "127.1:80": an IPv4 address is four numbers'),
]


@pytest.mark.parametrize("line, cause", LIBCONFIG_TRAPS + WRONG_SETTINGS,
                         ids=lambda text: ascii(text)[1:-1][-40:])
def test_a_mistake_is_named_with_its_line(tmp_path, line, cause):
    path = tmp_path / "lulld.conf"
    path.write_text(f"# The next line is wrong.\n{line}\noffload_threads = 2;\n", "utf-8")
    errors = errors_in(path)
    assert errors[0].startswith(f"2: {cause}"), errors


def test_every_error_is_reported_at_once(tmp_path):
    path = tmp_path / "lulld.conf"
    path.write_text("""workers = 0;
        services = (
          { name = "a"; listen = "127.0.0.1:1"; handler = "echo"; backlog = 0; },
          { name = "a";
            listen = "127.0.0.1:1";
            handler = "proxy";
            upstreams = ["nowhere"

            ]; });""")
    assert [error.split(": ")[:2] for error in errors_in(path)] == [
        ["1", "workers"], ["3", "backlog"], ["4", "name"], ["5", "listen"], ["7", "upstreams"]]


def proxies(*pairs):
    return "services = (%s);" % ",\n".join(
        f'{{ name = "p{n}"; listen = "{at}"; handler = "proxy"; upstreams = ["{to}"]; }}'
        for n, (at, to) in enumerate(pairs))


@pytest.mark.parametrize("pairs", [
    [("127.0.0.1:1", "127.0.0.1:1")], [("0.0.0.0:1", "127.0.0.2:1")], [("[::]:1", "[::1]:1")],
    [("127.0.0.1:1", "0.0.0.0:1")], [("0.0.0.0:1", "localhost:1")], [("localhost:1", "[::1]:1")],
    [("app.test:1", "APP.test:1")],
    [("127.0.0.1:1", "127.0.0.1:2"), ("127.0.0.1:2", "127.0.0.1:3"), ("0.0.0.0:3", "127.0.0.1:1")],
], ids=str)
def test_a_proxy_that_would_relay_to_itself_is_refused(tmp_path, pairs):
    (tmp_path / "circle").write_text(proxies(*pairs))
    assert errors_in(tmp_path / "circle") == [
        f'{len(pairs)}: upstreams: "{pairs[-1][1]}": it is the address of the service "p0", '
        "so clients would be relayed in a circle"]


@pytest.mark.parametrize("pairs", [
    [("127.0.0.1:1", "127.0.0.2:1")], [("0.0.0.0:1", "[::1]:1")], [("0.0.0.0:1", "192.0.2.77:1")],
    [("127.0.0.1:1", "127.0.0.1:3"), ("127.0.0.1:2", "127.0.0.1:3"), ("127.0.0.1:3", "[::1]:4")],
], ids=str)
def test_a_proxy_may_relay_to_the_same_port_elsewhere_or_to_another_service(tmp_path, pairs):
    (tmp_path / "chain").write_text(proxies(*pairs))
    assert run_lulld("-t", "-c", tmp_path / "chain").returncode == 0


@pytest.mark.parametrize("text, lines, last", [
    ("".join(f"k{n:x}=1;" for n in range(100_000)), 1, "too many keys"),
    ("a={" * 1000, 1, "groups are nested more than 16 deep"),
    ("".join(f"k{n}=1;" for n in range(500)), 101, "only the first 100 errors are shown"),
    ("k=01;\n" * 400, 101, "only the first 100 errors are shown"),
], ids=["many keys", "deep groups", "many unknown keys", "many bad numbers"])
def test_a_huge_mistake_gets_a_short_refusal(tmp_path, text, lines, last):
    (tmp_path / "huge").write_text(text)
    errors = errors_in(tmp_path / "huge")
    assert len(errors) == lines and last in errors[-1]


def test_a_file_that_cannot_be_a_config(tmp_path):
    assert "No such file" in errors_in(tmp_path / "missing")[0]
    assert "Is a directory" in errors_in(tmp_path)[0]
    (tmp_path / "wide").write_text("workers = 1;\n", "utf-16")
    assert "save it as UTF-8" in errors_in(tmp_path / "wide")[0]
    os.truncate(tmp_path / "wide", 2 << 20)
    assert "too large" in errors_in(tmp_path / "wide")[0]


@pytest.mark.parametrize("saved", [
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\N{BYTE ORDER MARK}" + text,
    lambda text: text + "# no newline after this",
    lambda text: '# a café\'s "quote /*\n/* 0660 " */ // @include "/"\n' + text,
    lambda text: text.replace(" = ", " : ").replace("true", "TRUE"),
], ids=["CRLF", "BOM", "last line", "comments", "other spellings"])
def test_however_an_editor_saved_it_the_values_are_the_same(prepare, saved):
    daemon = prepare({"handler": "echo", "log_connections": True}, workers=3,
                     quiet="1ms", timeout="1.5m", delay=0.007, max_buffered="4GiB")
    daemon.config.write_bytes(saved(daemon.config.read_text()).encode())

    assert daemon.start().stop() == 0
    assert fields(daemon.wait_log(r"^ready "))["workers"] == 3
    assert daemon.grep(r" quiet_period_ms=1 timeout_ms=90000 delay_ms=7$")


@pytest.mark.plain
@pytest.mark.parametrize("shutdown, keys, quiet_ms, timeout_ms", [
    (None, {}, 2000, 15000), ({"timeout": 1}, {}, 1000, 1000), (None, {"silence": 15}, 2000, 15000),
    ({"quiet_period": 20}, {}, 20000, 40000), (None, {"last_call": "1min"}, 2000, 120000)], ids=str)
def test_the_default_times_give_way_to_those_that_are_set(lulld, shutdown, keys, quiet_ms,
                                                          timeout_ms):
    daemon = lulld({**ECHO, **keys}, shutdown=shutdown)
    daemon.process.terminate()
    assert daemon.wait_log(r"^stopping ").endswith(
        f" quiet_period_ms={quiet_ms} timeout_ms={timeout_ms} delay_ms=0")


def test_a_spelling_with_one_meaning_is_taken(lulld, upstream):
    daemon = lulld({"handler": "Proxy", "upstreams": upstream(echo).address, "protocol": "NONE",
                    "allow": "127.0.0.0/8", "log_connections": "Yes", "expects_reply": 1},
                   workers="3", max_buffered=1 << 32)
    assert fields(daemon.wait_log(r"^ready "))["workers"] == 3
    assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")
    daemon.wait_log(r"^connection service=Proxy ")

    refusal = daemon.ctl("stop", "--timeout", "1M")
    assert refusal.returncode == 64 and "minutes or, as in systemd, months" in refusal.stderr
    daemon.ctl_ok("stop", "--timeout", "1 min 30 S", "--quiet-period", "1 MS")
    daemon.wait_log(r"^stopping .* quiet_period_ms=1 timeout_ms=90000 ")


@pytest.mark.parametrize("keys", [
    {"protocol": "Postgres", "balance": "roundrobin", "send_proxy_protocol": False},
    {"balance": "least-connections"}, {"balance": "leastconn", "upstreams": "UNIX:/run/a.sock"}])
def test_a_choice_may_be_spelt_as_other_programs_spell_it(prepare, keys):
    result = check_config(prepare({"handler": "proxy", "upstreams": "127.0.0.1:1", **keys}).config)
    assert (result.returncode, result.stderr) == (0, "")
