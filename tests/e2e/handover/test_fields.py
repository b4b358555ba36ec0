"""Fields that one of the two processes does not know, as between an earlier and a later release."""

import pytest

from support.config import COUNTER, ECHO, LINES, proxy_to
from support.handover_format import (
    CHANNEL, CHANNEL_SERVICE, CLIENT_SPOKE_LAST, COUNTS, HANDLER, INPUT, KNOWN_TAGS, LISTENER,
    MUST_UNDERSTAND, OFFERED_SERVICE, ROWS, SERVICE, SERVICE_HANDLER, SNAPSHOT, STREAM, TRANSPORT,
    UNASSIGNED, change, insert, numbers, pack, read_numbers, unpack)
from support.handover_tap import Tap, edit_carrier
from support.procfs import processes
from support.sockets import exchange, peer_name, read_exactly, read_to_end, say_and_leave
from support.status import channel_status, service_status
from support.traffic import Flow
from support.upstreams import echo
from support.waiting import wait_until

UNKNOWN = UNASSIGNED | MUST_UNDERSTAND
STAYS = "^warning: %s: a channel cannot be handed over: it has state that the new version does not"


def test_an_optional_field_is_skipped_in_every_message_of_an_upgrade(deploy, upstream):
    def add_everywhere(message):
        if message.name != "hello":
            for path in ([], [LISTENER], [SERVICE], [SERVICE, SERVICE_HANDLER], [OFFERED_SERVICE],
                         [CHANNEL], [CHANNEL, STREAM], [CHANNEL, HANDLER], [COUNTS], [ROWS],
                         [SNAPSHOT]):
                message.records = insert(message.records, path, UNASSIGNED)

    proxy = proxy_to(upstream(echo))
    deployment = deploy("upgrade", proxy, COUNTER, LINES, timeout=60)
    daemon = deployment.daemon
    client = exchange(daemon.connect())
    halfway = exchange(daemon.connect("counter"), b"a\nb", b"1\n")
    leftover = exchange(daemon.connect("echo"), b"one\ntw", b"one\n")
    daemon.configure(proxy, COUNTER)

    with Flow(client, client), Tap(deployment, add_everywhere) as tap:
        deployment.begin()
        assert channel_status(daemon, leftover)["pid"] == deployment.old_pid
        assert service_status(daemon, "echo")["channels"] == 1
        assert say_and_leave(leftover, b"o\n") == (b"two\n", "eof")
        assert deployment.finish() == 0

    exchange(halfway, b"\n", b"2\n")
    assert service_status(daemon, "counter")["messages"] == 2
    assert {"channels", "ask_channels", "state", "finished"} <= {m.name for m in tap.messages}
    assert not daemon.grep("^(error|warning)")


def offering_all_but(tag):
    def without_it(tags):
        assert tag in read_numbers(tags)
        return numbers(*(each for each in read_numbers(tags) if each != tag))

    def edit(message):
        if message.name == "offer":
            message.records = change(message.records, [KNOWN_TAGS], without_it)
    return edit


@pytest.mark.quick
@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_a_channel_that_needs_a_tag_not_on_offer_drains_and_the_others_move(deploy, way):
    deployment = deploy(way, LINES, {**ECHO, "name": "raw"}, timeout=60)
    daemon = deployment.daemon
    halfway = exchange(daemon.connect(), b"one\ntw", b"one\n")
    idle, busy = exchange(daemon.connect()), exchange(daemon.connect("raw"))

    with Flow(busy, busy) as flow, Tap(deployment, offering_all_but(INPUT)):
        deployment.begin()
        daemon.wait_log(STAYS % "echo")
        daemon.wait_log(r"^(handed over pid=\d+|stored) channels=2\b")
        halfway.sendall(b"o\n")
        assert read_to_end(halfway) == (b"two\n", "eof")
        assert deployment.finish() == 0
        flow.wait_for_progress()

    assert deployment.report.items() >= {
        "channels_closed": 1, "channels_cut": 0, "bytes_unsent": 0, "bytes_refused": 0}.items()
    exchange(idle)


def test_so_does_one_that_needs_it_among_its_handler_s_fields(deploy, upstream):
    server = upstream()
    deployment = deploy("upgrade", proxy_to(server), timeout=60)
    daemon = deployment.daemon
    waiting, backend = daemon.connect(), server.accept()
    waiting.sendall(b"request")
    assert read_exactly(backend, 7) == b"request"
    listening, talker = daemon.connect(), server.accept()

    with Flow(talker, listening) as flow, Tap(deployment, offering_all_but(CLIENT_SPOKE_LAST)):
        flow.wait_for_progress()
        deployment.begin()
        daemon.wait_log(STAYS % "proxy")
        assert channel_status(daemon, waiting)["pid"] == deployment.old_pid
        assert channel_status(daemon, listening)["pid"] == daemon.pid
        backend.sendall(b"reply")
        backend.close()
        assert say_and_leave(waiting, b"") == (b"reply", "eof")
        assert deployment.finish() == 0


PLACES = {
    "channel": lambda channel: insert(channel, [], UNKNOWN),
    "stream": lambda channel: insert(channel, [STREAM], UNKNOWN),
    "transport": lambda channel: insert(channel, [STREAM], TRANSPORT, pack((UNKNOWN, b"keys"))),
    "handler": lambda channel: insert(channel, [HANDLER], UNKNOWN),
}


def marking(service, place):
    """Gives the channels of that service a must-understand field that no release knows."""
    def mark(channel):
        is_chosen = dict(unpack(channel))[CHANNEL_SERVICE] == service.encode()
        return PLACES[place](channel) if is_chosen else channel

    def edit(message):
        if message.name == "channels":
            message.records = change(message.records, [CHANNEL], mark)
    return edit


def in_message(name, path):
    def edit(message):
        if message.name == name:
            message.records = insert(message.records, path, UNKNOWN)
    return edit


REFUSALS = {**{place: marking("proxy", place) for place in PLACES},
            "service": in_message("process_state", [SERVICE]),
            "service_handler": in_message("process_state", [SERVICE, SERVICE_HANDLER]),
            "message": in_message("channels", [])}


@pytest.mark.parametrize("place", REFUSALS)
def test_an_unknown_must_understand_field_calls_an_upgrade_off(deploy, upstream, place):
    deployment = deploy("upgrade", proxy_to(upstream(echo)), COUNTER)
    daemon = deployment.daemon
    halfway = exchange(daemon.connect("counter"), b"a\nb", b"1\n")
    client = exchange(daemon.connect())

    with Flow(client, client) as flow:
        with Tap(deployment, REFUSALS[place]):
            result = daemon.ctl("upgrade")

        assert result.returncode == 1
        assert "has a field that the new version does not know" in result.stderr
        wait_until(lambda: processes(daemon) == [daemon.pid], "the successor to go")
        flow.wait_for_progress()
        exchange(halfway, b"\nc", b"2\n")
        deployment.install()
        deployment.hand_over()

    exchange(halfway, b"\n", b"3\n")


@pytest.mark.parametrize("place", PLACES)
def test_from_a_carrier_it_costs_only_its_own_channel(deploy, upstream, place):
    """The pair's two sockets are in the middle of one message, so those after them must line up."""
    server = upstream()
    deployment = deploy("restart", COUNTER, proxy_to(server), {**LINES, "name": "later"}, workers=1)
    daemon, manager = deployment.daemon, deployment.manager
    before = exchange(daemon.connect(), b"a\n", b"1\n")
    marked, backend = daemon.connect("proxy"), server.accept()
    backend.sendall(b"hello")
    assert read_exactly(marked, 5) == b"hello"
    after = exchange(daemon.connect("later"), b"one\ntw", b"one\n")
    peer = peer_name(marked)
    assert manager.stop_for_restart() == 0

    edit_carrier(manager, marking("proxy", place))
    manager.start()

    assert read_to_end(marked) == read_to_end(backend) == (b"", "reset")
    exchange(before, b"b\n", b"2\n")
    exchange(after, b"o\n", b"two\n")
    assert daemon.grep("^(error|warning|took over)") == [
        f"warning: proxy: closing {peer}: it has state that this version does not know",
        "took over channels=2"]
    assert service_status(daemon, "proxy").items() >= {"channels": 0, "channels_cut": 1}.items()


def test_and_so_it_does_in_a_channel_that_is_sent_late(deploy):
    deployment = deploy("upgrade", LINES, COUNTER, timeout=60)
    daemon = deployment.daemon
    idle = exchange(daemon.connect())
    busy = exchange(daemon.connect("counter"), b"a\n", b"1\n")

    def edit(message):
        if message.name == "offer":  # The channels are sent as soon as this has been passed on.
            busy.sendall(b"slow 1600\n")
            daemon.wait_log("working")
        marking("counter", "handler")(message)

    with Tap(deployment, edit):
        deployment.hand_over()

    assert read_to_end(busy)[1] == "reset"
    exchange(idle)
    assert service_status(daemon, "counter")["channels_cut"] == 1
