"""Channels' ids, listing one service's channels, and `lullctl kill`."""

from support.config import ECHO, LINES, proxy_to
from support.daemon import begin_stop
from support.sockets import exchange, peer_name, read_to_end
from support.status import channel_status, metric, service_status, wait_for_channel
from support.upstreams import echo
from support.waiting import wait_until


def test_channels_can_be_listed_by_service(lulld):
    daemon = lulld(ECHO, {**ECHO, "name": "other"}, {**ECHO, "name": "unused"})
    first, second = exchange(daemon.connect()), exchange(daemon.connect("other"))

    [entry] = daemon.ctl_json("channels", "other")["channels"]
    _, row = daemon.ctl_ok("channels", "other").splitlines()
    assert (entry["peer"], row.split()[-1]) == (peer_name(second), str(entry["id"]))
    assert channel_status(daemon, first)["id"] != entry["id"]
    assert daemon.ctl_json("channels", "unused")["channels"] == []
    result = daemon.ctl("channels", "absent")
    assert (result.returncode, result.stderr) == (1, "lullctl: there is no service absent\n")


def test_an_id_outlasts_an_upgrade_and_kills_only_its_channel(deploy, upstream):
    deployment = deploy("upgrade", proxy_to(upstream(echo), silence=0.05))
    daemon = deployment.daemon
    victim, other = exchange(daemon.connect()), exchange(daemon.connect())
    number = str(channel_status(daemon, victim)["id"])
    deployment.hand_over()

    assert daemon.ctl_ok("kill", number) == ""

    assert read_to_end(victim) == (b"", "reset")
    exchange(other)
    daemon.wait_log(f"^warning: killed service=proxy peer={peer_name(victim)} id={number}$")
    status = service_status(daemon, "proxy")
    assert (status["channels_killed"], status["channels_aborted"]) == (1, 1)
    again = daemon.ctl("kill", number)
    assert (again.returncode, again.stderr) == (1, f"lullctl: there is no channel {number}\n")
    for words in [], ["0"], ["x"], ["1", "2"]:
        assert daemon.ctl("kill", *words).returncode == 64
    assert daemon.stop() == 0


def test_a_kill_ends_a_stop_that_waits_and_is_reported_as_a_cut(lulld):
    daemon = lulld(LINES, timeout=60)
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    begin_stop(daemon)
    daemon.ctl_ok("kill", str(wait_for_channel(daemon, client, "message")["id"]))
    assert (daemon.wait(), daemon.report["channels_cut"]) == (75, 1)


def test_a_channel_of_an_earlier_process_can_be_killed(deploy):
    deployment = deploy("upgrade", {**LINES, "name": "old"}, timeout=60)
    daemon = deployment.daemon
    client = exchange(daemon.connect(), b"one\ntw", b"one\n")
    daemon.configure(ECHO, {"handler": "status"})
    deployment.begin()

    daemon.ctl_ok("kill", str(wait_for_channel(daemon, client, "message")["id"]))

    assert read_to_end(client) == (b"", "reset")
    assert deployment.finish() == 75
    wait_until(lambda: metric(daemon, "channels_killed_total", service="old") == 1, "the count")
