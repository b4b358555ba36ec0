"""How the two processes agree on a version of the format."""

import pytest

from support.config import COUNTER
from support.handover_format import numbers
from support.handover_tap import Tap
from support.sockets import exchange

pytestmark = pytest.mark.quick


def offering(oldest, newest):
    return {"LULLD_HANDOVER_VERSION": oldest, "LULLD_HANDOVER_NEWEST": newest}


@pytest.mark.parametrize("variables, agreed", [
    ({}, 2), (offering(1, 3), 2), (offering(2, 3), 2), (offering(1, 1), 1)],
    ids=["as_built", "1_to_3", "2_to_3", "only_1"])
def test_the_newest_that_both_know_is_used(deploy, variables, agreed):
    deployment = deploy("upgrade", COUNTER)
    halfway = exchange(deployment.daemon.connect(), b"a\nb", b"1\n")

    with Tap(deployment, **variables) as tap:
        deployment.hand_over()

    hello, *rest = tap.messages
    assert (hello.version, hello.records) == (1, numbers(deployment.daemon.pid, agreed))
    assert {message.version for message in rest} == {agreed}
    assert ("finished" in {message.name for message in rest}) == (agreed > 1)
    exchange(halfway, b"\n", b"2\n")


def choosing(version):
    def edit(message):
        if message.name == "hello":
            message.records = message.records[:8] + numbers(version)
    return edit


def sending(name, version):
    def edit(message):
        if message.name == name:
            message.version = version
    return edit


DISAGREEMENTS = {
    "only_3_is_offered": offering(3, 3),
    "3_is_chosen": {"edit": choosing(3)},
    "0_is_chosen": {"edit": choosing(0)},
    "hello_in_2": {"edit": sending("hello", 2)},
    "first_message_in_3": {"edit": sending("listeners", 3), **offering(1, 3)},
    "offer_in_1": {"edit": sending("offer", 1)},
    "counts_in_1": {"edit": sending("counts", 1)},
}


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_any_other_calls_the_upgrade_off(deploy, case):
    deployment = deploy("upgrade", COUNTER)
    daemon = deployment.daemon
    halfway = exchange(daemon.connect(), b"a\nb", b"1\n")

    with Tap(deployment, **DISAGREEMENTS[case]) as tap:
        result = daemon.ctl("upgrade")

    assert result.returncode == 1 and "unknown version" in result.stderr
    assert "taken" not in {message.name for message in tap.messages}
    exchange(halfway, b"\n", b"2\n")
    exchange(daemon.connect(), b"a\n", b"1\n")
