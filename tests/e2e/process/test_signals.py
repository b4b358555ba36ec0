"""What each signal does to a stop, and that without one the daemon sleeps."""

import signal

import pytest

from support.config import proxy_to
from support.daemon import begin_stop, fields
from support.procfs import wake_ups
from support.sockets import exchange, read_to_end, say_and_leave, stays_silent
from support.upstreams import echo
from support.waiting import wait_until

pytestmark = pytest.mark.quick


@pytest.fixture
def patient(lulld):
    """A daemon whose drain would wait a minute for an open channel."""
    return lambda **times: lulld({"handler": "echo", "silence": 60, "last_call": 60},
                                 quiet=0, timeout=60, **times)


@pytest.mark.parametrize("first, then", [
    ("SIGTERM", "SIGTERM"), ("SIGINT", "SIGTERM"), ("SIGTERM", "SIGINT")])
def test_a_second_signal_that_changes_nothing(patient, first, then):
    daemon = patient()
    client = exchange(daemon.connect())
    begin_stop(daemon, signal.Signals[first])
    daemon.signal(signal.Signals[then])
    assert stays_silent(client)

    assert say_and_leave(client) == (b"hello\n", "eof")
    assert daemon.wait() == 0
    assert [fields(line) for line in daemon.grep(r"^stopping ")] == [
        {"cause": first, "quiet_period_ms": 0, "timeout_ms": 60000, "delay_ms": 0}]
    assert daemon.report["reason"] == "quiet"


@pytest.mark.parametrize("delay", [0, 60])
@pytest.mark.parametrize("first, then", [
    ("SIGINT", "SIGINT"), ("SIGTERM", "SIGQUIT"), (None, "SIGQUIT")])
def test_a_signal_that_cuts_at_once(patient, first, then, delay):
    daemon = patient(delay=delay)
    client = exchange(daemon.connect())
    if first:
        begin_stop(daemon, signal.Signals[first])

    assert daemon.stop(signal.Signals[then]) == 75
    assert read_to_end(client) == (b"", "reset")
    assert (daemon.report["reason"], daemon.report["channels_cut"]) == ("forced", 1)


def test_a_forced_stop_with_nothing_to_cut_is_clean(lulld):
    daemon = lulld(quiet=60, timeout=60)
    assert daemon.stop(signal.SIGQUIT) == 0
    assert daemon.report["reason"] == "forced"


def test_signals_that_are_ignored(lulld):
    daemon = lulld(quiet=0)
    for number in signal.SIGUSR1, signal.SIGPIPE, signal.SIGXFSZ:
        daemon.signal(number)

    assert say_and_leave(daemon.connect()) == (b"hello\n", "eof")
    assert daemon.stop() == 0
    assert daemon.grep(r"^stopping cause=SIGTERM ")


@pytest.mark.plain
def test_an_idle_daemon_makes_no_wake_ups(lulld, upstream):
    by_name = f"localhost:{upstream(echo).port}"
    daemon = lulld({"handler": "echo"}, {"handler": "status"},
                   proxy_to(by_name, resolve_interval=0.1, connect_timeout=1))
    clients = [exchange(daemon.connect(name)) for name in ("echo", "proxy") * 2]
    # It wakes once more, after 0.25 s, to turn keep-alive on for the upstream's sockets.
    wait_until(lambda: wake_ups(daemon, 0.3) == 0, "the daemon to fall asleep")

    assert wake_ups(daemon, 1.5) == 0
    assert all(map(exchange, clients))
