"""WebSocket: a drain closes between messages, with code 1012 to both ends."""

import asyncio
import contextlib
import random
from signal import SIGTERM

import pytest

from support.following import DOWN, UP, assert_exact, assert_exact_and_quick, begin_draining
from support.messages import (CLOSE, CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM, FIRST_FRAGMENT,
                              LAST_FRAGMENT, TEXT, WEBSOCKET_REQUEST, WEBSOCKET_RESPONSE, ws_frame)
from support.ports import free_port
from support.waiting import PATIENCE

HANDSHAKE = (UP, WEBSOCKET_REQUEST), (DOWN, WEBSOCKET_RESPONSE)
MASK = b"mask"
FRAGMENTS = [random.randbytes(size) for size in (5, 300, 70_000)]


async def talk_through_a_stop(daemon, port, busy):
    """Returns the close code that each end got, and the messages."""
    import websockets
    at_server, at_client, server_code = [], [], asyncio.Future()

    async def keep_sending(peer):
        with contextlib.suppress(websockets.ConnectionClosed, websockets.InvalidState):
            await peer.send(FRAGMENTS)
            while busy:
                await asyncio.sleep(0.001)
                await peer.send(FRAGMENTS)

    async def talk(peer, messages):
        sender = asyncio.create_task(keep_sending(peer))
        with pytest.raises(websockets.ConnectionClosed) as closed:
            while True:
                messages.append(await peer.recv())
        await sender
        return closed.value.rcvd and closed.value.rcvd.code

    async def serve(peer):
        server_code.set_result(await talk(peer, at_server))

    async with websockets.serve(serve, "127.0.0.1", port, compression=None):
        async with websockets.connect("ws://127.0.0.1/", sock=daemon.connect()) as peer:
            client_code = asyncio.create_task(talk(peer, at_client))
            while not (at_server and at_client):
                await asyncio.sleep(0.01)
            daemon.signal(SIGTERM)
            return (await client_code, await server_code), at_server + at_client


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_real_peers_both_get_1012_and_only_whole_messages(follow, busy):
    port = free_port()
    daemon = follow("http", f"127.0.0.1:{port}", quiet=0.5, **{"last_call": 0.3} if busy else {})

    codes, messages = asyncio.run(
        asyncio.wait_for(talk_through_a_stop(daemon, port, busy), PATIENCE))

    print(f"{len(messages)} messages")
    assert codes == (1012, 1012) and set(messages) == {b"".join(FRAGMENTS)}
    if busy:  # If the client has sent more than the server, that looks like an unanswered pipeline.
        assert daemon.wait() == 0 and daemon.report["elapsed_ms"] < 5000
    else:
        assert_exact_and_quick(daemon)


@pytest.mark.quick
def test_a_message_in_fragments_is_finished_after_last_call(scripted):
    daemon, channel = scripted("http", *HANDSHAKE, (UP, ws_frame(FIRST_FRAGMENT, b"a", MASK)),
                               (DOWN, ws_frame(FIRST_FRAGMENT, b"b")), last_call=0)
    begin_draining(daemon)
    channel.is_held_for("message")

    last = ws_frame(LAST_FRAGMENT, b"c", MASK)
    channel.up(last + ws_frame(TEXT, b"too late", MASK), last + CLOSE_TO_UPSTREAM)
    channel.down(ws_frame(LAST_FRAGMENT, b"d"))

    channel.ends(CLOSE_TO_CLIENT)
    assert_exact(daemon)


@pytest.mark.quick
def test_the_client_gets_the_last_reply_and_1012_whatever_code_the_upstream_answers(scripted):
    daemon, channel = scripted("http", *HANDSHAKE, (UP, ws_frame(TEXT, b"question", MASK)),
                               last_call=0)
    daemon.signal(SIGTERM)
    channel.server_gets(CLOSE_TO_UPSTREAM)

    channel.server.sendall(ws_frame(TEXT, b"answer") + ws_frame(CLOSE, b"\x03\xe8"))

    channel.ends(ws_frame(TEXT, b"answer") + CLOSE_TO_CLIENT)
    assert_exact(daemon)


@pytest.mark.quick
def test_a_reply_that_is_slower_than_silence_is_waited_for(scripted):
    daemon, channel = scripted("http", *HANDSHAKE, (UP, ws_frame(TEXT, b"question", MASK)))
    begin_draining(daemon)
    channel.is_held_for("reply")

    channel.down(ws_frame(TEXT, b"answer"))

    channel.ends(CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM)
    assert_exact(daemon)


def test_each_reply_to_a_pipeline_is_waited_for(scripted):
    question, answer = ws_frame(TEXT, b"question", MASK), ws_frame(TEXT, b"answer")
    daemon, channel = scripted("http", *HANDSHAKE, (UP, 2 * question), (DOWN, answer))
    begin_draining(daemon)
    channel.is_held_for("reply")

    channel.down(answer)

    channel.ends(CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM)
    assert_exact(daemon)


def test_a_message_that_is_never_answered_makes_the_close_a_guess(scripted):
    daemon, channel = scripted("http", *HANDSHAKE, (UP, ws_frame(TEXT, b"question", MASK)),
                               last_call=0.2)
    daemon.signal(SIGTERM)

    channel.ends(CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM)
    assert daemon.wait() == 0 and daemon.report["closed_on_guess"] == 1
    assert daemon.grep("^warning: .* on a guess: a WebSocket")


def test_the_answer_to_a_heartbeat_awaits_no_reply(scripted):
    daemon, channel = scripted("http", *HANDSHAKE, (DOWN, ws_frame(TEXT, b"2")),
                               (UP, ws_frame(TEXT, b"3", MASK)))
    daemon.signal(SIGTERM)

    channel.ends(CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM)
    assert_exact_and_quick(daemon)


@pytest.mark.quick
def test_a_handshake_during_a_drain_is_not_changed(scripted):
    daemon, channel = scripted("http", HANDSHAKE[0])
    begin_draining(daemon)

    channel.down(WEBSOCKET_RESPONSE)

    channel.ends(CLOSE_TO_CLIENT, CLOSE_TO_UPSTREAM)
    assert_exact(daemon)
