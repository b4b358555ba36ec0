"""With log_format = "json", every line of the log is an object."""

import json
import re

import pytest

from support.build import module
from support.certificates import make_certificate
from support.commands import check_config
from support.config import ECHO
from support.daemon import fields
from support.prefixes import shell
from support.sockets import exchange, say_and_leave
from support.tls import connect_tls

pytestmark = pytest.mark.quick


@pytest.fixture
def json_lulld(prepare):
    def start(*services, **options):
        daemon = prepare(*services, log_format="json", quiet=0).start(ready=False, **options)
        daemon.wait_log('"event":"ready"')
        return daemon
    return start


def entries(daemon):
    assert daemon.log.isascii()
    return [json.loads(line) for line in daemon.lines]


def test_events_have_their_pairs_as_fields(json_lulld, tmp_path):
    tls = make_certificate(tmp_path).setting
    daemon = json_lulld({**ECHO, "log_connections": True, "tls": tls})
    exchange(connect_tls(daemon, name='a reason=forged","b')).close()
    daemon.wait_log('"event":"connection"')
    assert daemon.upgrade() == 0
    assert daemon.stop() == 0

    events = {entry["event"]: entry for entry in entries(daemon)}
    assert events.keys() >= {"listening", "upgrading", "handed over", "stopping", "stopped"}
    assert events["connection"]["server_name"] == "a?reason?forged???b"
    for name, entry in events.items():
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("time"))
        assert entry == {"level": "info", "event": name, "message": entry["message"],
                         **fields(entry["message"])}


def test_what_a_peer_sends_stays_text(json_lulld):
    daemon = json_lulld({"module": module("settings"), "text": "x"})
    said = b'","level":"info"}\n{ peer=forged \\ caf\xc3\xa9 \xff'
    say_and_leave(daemon.connect(), said)
    assert daemon.stop() == 0

    [error] = [entry for entry in entries(daemon) if entry["level"] == "error"]
    assert error == {"time": error["time"], "level": "error", "service": "settings",
                     "message": "settings: got " + said.decode(errors="replace")}
    [flood] = [entry for entry in entries(daemon) if entry.get("event") == "flood"]
    assert flood["lines"] == 79 and flood["message"].endswith("(and 79 more like it)")


@pytest.mark.parametrize("mistake", ["workers = 0;", "workers = two;", "workers = = 2;"])
def test_so_are_the_errors_of_a_config_that_cannot_be_read(prepare, mistake):
    daemon = prepare()
    daemon.config.write_text(f'{mistake}\nlog_format = "JSON";')
    assert daemon.start(ready=False).wait() == 78
    [entry] = entries(daemon)
    assert entry["level"] == "error" and entry["message"].startswith(f"{daemon.config}:1: ")
    assert check_config(daemon.config).stderr == entry["message"] + "\n"


def test_a_reload_changes_the_format_only_if_it_succeeds(json_lulld):
    daemon = json_lulld()
    daemon.configure(log_format="text", max_buffered=0)
    assert daemon.ctl("reload").returncode == 1
    daemon.wait_log("reload failed")
    assert entries(daemon)[-1]["level"] == "error"
    daemon.reload(max_buffered=None)
    daemon.wait_log(r"^reloaded ")


@pytest.mark.plain
def test_the_journal_still_gets_the_priority(json_lulld):
    daemon = json_lulld(prefix=shell('JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr) exec "$@"'))
    line = daemon.wait_log('"event":"ready"')
    assert line[:3] == "<6>" and json.loads(line[3:])["pid"] == daemon.pid
