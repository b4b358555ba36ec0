"""Channels that cannot move at once, or at all."""

import signal

import pytest

from support.build import module
from support.config import COUNTER, ECHO, proxy_to
from support.daemon import fields
from support.deployment import WAYS
from support.ports import free_port
from support.sockets import exchange, is_refused, read_exactly, read_to_end
from support.status import channel_status
from support.upstreams import echo, named
from support.waiting import wait_until

each_way = pytest.mark.parametrize("way", WAYS[:2])


def start_work(daemon, milliseconds):
    """A client of the counter that is busy, with one more line behind its work."""
    client = exchange(daemon.connect("counter"), b"a\nslow %d\nc\n" % milliseconds, b"1\n")
    daemon.wait_log("working")
    return client


@each_way
@pytest.mark.parametrize("keys", [{}, {"last_call": 0}], ids=["usual", "early_last_call"])
def test_a_busy_channel_moves_when_its_work_ends(deploy, way, keys):
    deployment = deploy(way, {**COUNTER, **keys})
    busy = start_work(deployment.daemon, 1400)  # Longer than a hand-over waits for it.

    deployment.hand_over()

    exchange(busy, b"d\n", b"2\n3\n4\n")
    assert channel_status(deployment.daemon, busy)


def test_a_busy_channel_holds_nobody_up_and_is_cut_if_its_work_never_ends(deploy):
    deployment = deploy("upgrade", COUNTER, timeout=60)
    daemon = deployment.daemon
    others = [exchange(daemon.connect(), b"a\n", b"1\n") for _ in range(4)]
    busy = start_work(daemon, 600_000)

    deployment.begin()

    for client in others:
        exchange(client, b"b\n", b"2\n")
        assert channel_status(daemon, client)["pid"] == daemon.pid
    assert channel_status(daemon, busy)["pid"] == deployment.old_pid
    daemon.wait_log("^handed over ")  # Until then a stop is meant for both processes.
    daemon.process.send_signal(signal.SIGQUIT)
    assert deployment.finish() == 75
    assert read_to_end(busy) == (b"", "reset")
    assert daemon.ctl_json("status")["channels"] == len(others)
    assert daemon.pid_file.read_text().strip() == str(daemon.pid)


@each_way
def test_work_that_outlasts_the_timeout_costs_only_its_own_channel(deploy, way):
    deployment = deploy(way, COUNTER, timeout=0.4)
    other = exchange(deployment.daemon.connect(), b"a\n", b"1\n")
    busy = start_work(deployment.daemon, 600_000)

    deployment.begin()

    assert deployment.finish() == 75
    assert deployment.report["channels_cut"] == 1
    assert read_to_end(busy) == (b"", "reset")
    exchange(other, b"b\n", b"2\n")


@each_way
@pytest.mark.parametrize("block_ms, timeout, status", [(800, 60, 0), (600_000, 0.4, 75)])
def test_a_stuck_worker_holds_back_only_its_own_channels(deploy, way, block_ms, timeout, status):
    deployment = deploy(way, ECHO, {"module": module("unruly")}, timeout=timeout)
    daemon = deployment.daemon
    behind, beside = (exchange(daemon.connect()) for _ in range(2))
    blocker = exchange(daemon.connect("unruly"))
    assert channel_status(daemon, blocker)["worker"] == channel_status(daemon, behind)["worker"]
    blocker.sendall(b"block %d\n" % block_ms)
    daemon.wait_log("blocking")

    deployment.begin()

    assert deployment.finish() == status
    exchange(beside)
    if status:
        assert read_to_end(behind) == (b"", "reset")
    else:
        exchange(behind)


@pytest.mark.parametrize("event", ["upgrade", "stop"])
def test_a_busy_channel_is_answered_if_the_successor_leaves_first(deploy, event):
    deployment = deploy("upgrade", COUNTER)
    daemon = deployment.daemon
    busy = start_work(daemon, 700)
    deployment.begin()

    if event == "stop":
        daemon.signal(signal.SIGTERM)
    else:
        daemon.ctl("upgrade")

    assert read_exactly(busy, 4) == b"2\n3\n"
    assert daemon.reap(deployment.old_pid) == 0


@each_way
@pytest.mark.parametrize("before, after", [
    ({"module": module("unruly")},) * 2,
    ({**COUNTER, "save_fails": True},) * 2,
    (COUNTER, None),
    (COUNTER, {"module": module("unruly")}),
    ({**ECHO, "framing": "line"}, {**ECHO, "framing": "length"}),
], ids=["cannot_save", "save_fails", "service_gone", "other_module", "other_framing"])
def test_a_channel_that_cannot_move_drains(deploy, way, before, after):
    deployment = deploy(way, ECHO, {**before, "name": "left"})
    daemon = deployment.daemon
    moving, idle, halfway = (daemon.connect(name) for name in ("echo", "left", "left"))
    exchange(moving)
    exchange(idle, b"1\n")
    exchange(halfway, b"1\n2", b"1\n")
    daemon.configure(ECHO, *[{**after, "name": "left"}] if after else [])

    deployment.begin()

    assert read_to_end(idle) == (b"", "eof")
    halfway.sendall(b"\n")
    assert read_to_end(halfway) == (b"2\n", "eof")
    assert deployment.finish() == 0
    assert deployment.report["channels_closed"] == 2
    exchange(moving)
    wait_until(lambda: is_refused(daemon.ports["left"]) == (after is None), "the listener")


@each_way
def test_a_channel_that_cannot_be_restored_is_reset_alone(deploy, way):
    deployment = deploy(way, ECHO, COUNTER)
    daemon = deployment.daemon
    moving, lost = exchange(daemon.connect()), exchange(daemon.connect("counter"), b"a\n", b"1\n")
    daemon.configure(ECHO, {**COUNTER, "restore_fails": True})

    deployment.hand_over()

    assert read_to_end(lost) == (b"", "reset")
    daemon.wait_log("^(warning|error): .*counter")
    exchange(moving)


@each_way
def test_channels_move_although_addresses_and_upstreams_have_changed(deploy, upstream, way):
    deployment = deploy(way, proxy_to(upstream(echo)))
    daemon = deployment.daemon
    client, old_port = exchange(daemon.connect()), daemon.port
    daemon.configure(proxy_to(upstream(named(b"new")), listen=f"127.0.0.1:{free_port()}"))

    deployment.hand_over()

    exchange(client)
    exchange(daemon.connect(), b"1", b"new1")
    wait_until(lambda: is_refused(old_port), "a refusal")


def test_lullctl_upgrade_says_what_could_not_be_restored(lulld):
    daemon = lulld(ECHO, COUNTER)
    moving, lost = exchange(daemon.connect()), exchange(daemon.connect("counter"), b"a\n", b"1\n")
    daemon.configure(ECHO, {**COUNTER, "restore_fails": True})

    result = daemon.ctl("upgrade")

    assert result.returncode == 75
    assert fields(result.stdout).items() >= {"channels": 2, "channels_cut": 1}.items()
    assert read_to_end(lost) == (b"", "reset")
    exchange(moving)
