"""framing = "syslog": what senders really write, and real senders."""

import logging.handlers
import socket
import subprocess

import pytest

from support.sockets import reset, say_and_leave
from support.status import service_status
from support.waiting import wait_until


def sink(path, **keys):
    return {"handler": "spool", "path": path, "framing": "syslog", "expects_reply": False, **keys}


def stored(path, count):
    wait_until(lambda: path.read_bytes().count(b"\n") >= count, f"{count} lines")
    return path.read_bytes().split(b"\n")[:-1]


def counted(message):
    return b"%d %s" % (len(message), message)


LONG, FITS = b"<14>" + b"x" * 8996, b"<14>" + b"x" * 4092
# What is sent, what is stored, and how many messages are truncated.
STREAMS = [
    (b"11 <14>one two\n" * 20, [b"<14>one two"] * 20, 0),
    (b"<14>a\n" + LONG + b"\n<14>b\n", [b"<14>a", FITS, b"<14>b"], 1),
    (counted(LONG) + counted(b"<14>b") + LONG + b"\0<14>c", [FITS, b"<14>b", FITS, b"<14>c"], 2),
    (FITS + b"\r\n" + counted(FITS + b"\r\n") + FITS + b"x\n", [FITS] * 3, 1),
    (FITS[:-1] + "é and more\n".encode(), [FITS[:-1]], 1),
    (b"<14>a\n<14>no newline", [b"<14>a", b"<14>no newline"], 0),
    (b"<1>lf\n<2>crlf\r\n<3>nul\0<4>both\n\0" + counted(b"<5>two\nlines") + b"\r\n\n"
     + counted(b"<6>with its lf\n") + b"<7>a\rb\n",
     [b"<1>lf", b"<2>crlf", b"<3>nul", b"<4>both", rb"<5>two\nlines", b"<6>with its lf",
      rb"<7>a\rb"], 0),
    (b"2027 was the year\n3 retries\n0 <1>\n1234567890 <1>\n42",
     [b"2027 was the year", b"3 retries", b"0 <1>", b"1234567890 <1>", b"42"], 0),
    (b"<14>it said:\n500000 <html>\n<14>b\n7 <",
     [b"<14>it said:", b"500000 <html>", b"<14>b", b"7 <"], 0),
    (b"99 <14>short of its count", [b"<14>short of its count"], 1),
]


def test_each_way_of_framing(lulld, tmp_path):
    path = tmp_path / "log"
    daemon = lulld(sink(path, max_message=4096))
    expected, truncated = [], 0
    for sent, lines, count in STREAMS:
        assert say_and_leave(daemon.connect(), sent) == (b"", "eof")
        expected, truncated = expected + lines, truncated + count
        assert stored(path, len(expected)) == expected
        assert service_status(daemon, "spool")["messages_truncated"] == truncated
    daemon.wait_log("^warning: spool: a message from .* was truncated to 4096 bytes")


def test_half_a_line_before_a_reset_is_not_stored(lulld, tmp_path):
    daemon = lulld(sink(tmp_path / "log"), quiet=0)
    client = daemon.connect()
    client.sendall(b"<14>whole\n<14>half")
    stored(tmp_path / "log", 1)
    reset(client)
    assert daemon.stop() == 0
    assert stored(tmp_path / "log", 1) == [b"<14>whole"]


def test_a_stop_stores_a_last_line_whose_end_does_not_come(lulld, tmp_path):
    daemon = lulld(sink(tmp_path / "log", last_call=0.1), quiet=0.05)
    client = daemon.connect()
    client.sendall(b"<14>whole\n<14>no newline")
    assert daemon.stop() == 0
    assert stored(tmp_path / "log", 2) == [b"<14>whole", b"<14>no newline"]
    assert daemon.grep("was truncated to 14 bytes")


def test_the_rest_of_a_truncated_message_is_skipped_after_an_upgrade_too(deploy, tmp_path):
    path = tmp_path / "log"
    deployment = deploy("upgrade", sink(path, max_message=4096))
    streams = {deployment.daemon.connect(): each for each in (LONG + b"\n", counted(LONG))}
    for client, stream in streams.items():
        client.sendall(stream[:5000])
    stored(path, 2)
    deployment.hand_over()
    for client, stream in streams.items():
        assert say_and_leave(client, stream[5000:] + b"<14>next\n") == (b"", "eof")
    assert stored(path, 4) == [FITS] * 2 + [b"<14>next"] * 2


@pytest.mark.plain
def test_logger_python_and_rsyslog_share_one_port(lulld, cleanup, tmp_path):
    path = tmp_path / "log"
    port = lulld(sink(path)).port
    for flags in [], ["--octet-count"], ["--rfc3164"]:
        subprocess.run(["logger", "--tcp", "--server", "127.0.0.1", "--port", str(port), *flags],
                       input="from logger\n" * 5, text=True, check=True)

    handler = logging.handlers.SysLogHandler(("127.0.0.1", port), socktype=socket.SOCK_STREAM)
    for _ in range(5):
        handler.emit(logging.makeLogRecord({"msg": "from python", "levelname": "INFO"}))
    handler.close()

    (tmp_path / "input").write_text("from rsyslog\n" * 5)
    forward = f'action(type="omfwd" target="127.0.0.1" port="{port}" protocol="tcp"'
    (tmp_path / "rsyslog.conf").write_text(f"""
        global(workDirectory="{tmp_path}")
        module(load="imfile")
        input(type="imfile" file="{tmp_path}/input" tag="test")
        if $inputname == "imfile" then {{
            {forward})
            {forward} tcp_framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format")
            {forward} tcp_framedelimiter="0")
        }}""")
    rsyslog = subprocess.Popen(["/usr/sbin/rsyslogd", "-n", "-f", tmp_path / "rsyslog.conf",
                                "-i", tmp_path / "rsyslog.pid"])
    cleanup.callback(rsyslog.wait)
    cleanup.callback(rsyslog.kill)

    lines = stored(path, 35)
    assert all(line.startswith(b"<") for line in lines)
    assert sorted(line.rpartition(b"from ")[2] for line in lines) == (
        [b"logger"] * 15 + [b"python"] * 5 + [b"rsyslog"] * 15)
