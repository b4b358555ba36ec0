"""No key and nonce seal twice, in any process, however a hand-over ends."""

import collections
import contextlib
import os
import random
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from support.build import shim
from support.certificates import make_certificate
from support.config import ECHO
from support.deployment import Deployment
from support.handover_format import MESSAGES
from support.procfs import processes
from support.sockets import exchange, read_to_end
from support.tls_peer import SUITES, connect_tls
from support.traffic import Background
from support.waiting import wait_until

pytestmark = pytest.mark.plain


def around(*messages):
    return [f"{when} {message}" for message in messages for when in ("before", "after")]


STEPS = around(*(name for name, number in MESSAGES.items()
                 if number <= MESSAGES["ready"] and name != "refused"))
EARLY, LATE = STEPS[:STEPS.index("after taken")], STEPS[STEPS.index("after taken"):]
FIRST_ROUNDS = 10

Seal = collections.namedtuple("Seal", "pid by_libssl key nonce")


def read_seals(log):
    """libssl gives a context its key once, and then a nonce for each record."""
    keys, seals = {}, []
    for line in log.read_text().split("\n")[:-1]:
        pid, function, context, key, nonce = line.split()
        if key != "-":
            keys[pid, context] = key
        if nonce != "-":
            seals.append(Seal(pid, function == "ex", keys[pid, context], nonce))
    return seals


def is_echoed(client, request):
    """False if the connection has ended."""
    try:
        client.sendall(request)
        reply = client.recv(len(request))
    except ConnectionError:
        return False
    assert reply in (request, b"")
    return reply == request


class Chatter(Background):
    """A client of each suite, in exchanges with an echo. `lost` has those that have ended."""

    def __init__(self, daemon):
        self.clients = [exchange(connect_tls(daemon, suite=suite)) for suite in SUITES]
        self.lost = []
        super().__init__(self._talk)

    def _talk(self):
        while not self._ending.wait(0.001):
            request = random.randbytes(100)
            if self.progress % 16 == 1 and not self.lost:
                self.clients[0].update_keys()
            for client in self.clients:
                if client not in self.lost and not is_echoed(client, request):
                    self.lost.append(client)
            self.progress += 1

    def wait_for_round(self):
        self.wait_for_progress()
        self.wait_for_progress()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def recording(managed, certificate, tmp_path):
    """A context that gives a deployment and its traffic, and at its end checks what was sealed."""
    log = tmp_path / "nonces"

    @contextlib.contextmanager
    def record(way, sealers, **settings):
        manager = managed({**ECHO, "tls": certificate.setting}, quiet=0, **settings)
        prefix = ["env", f"LD_PRELOAD={shim('nonces')}", f"NONCE_LOG={log}"]
        deployment = Deployment(manager.daemon, manager, way, prefix=prefix)
        try:
            with Chatter(deployment.daemon) as chatter:
                while chatter.progress < FIRST_ROUNDS:
                    chatter.wait_for_progress()
                yield deployment, chatter
                chatter.wait_for_round()
            stop(deployment, chatter)
        finally:  # A client fails on a repeated nonce too, and this says why.
            seals = read_seals(log)
            uses = collections.Counter((seal.key, seal.nonce) for seal in seals)
            repeated = [seal for seal in seals if uses[seal.key, seal.nonce] > 1]
            assert not repeated, "a key and nonce sealed twice"

        ours = [seal for seal in seals if not seal.by_libssl]
        pids = {seal.pid for seal in ours}
        print(f"{len(seals)} pairs, {len(ours)} of them lulld's own, from {len(pids)} processes")
        assert len(pids) >= sealers and len(ours) >= len(SUITES) * FIRST_ROUNDS
        # Tickets are sealed by libssl, under the key that lulld then takes over.
        assert {seal.key for seal in ours} & {seal.key for seal in seals if seal.by_libssl}
    return record


def stop(deployment, chatter):
    """Each client that is left, and a new one, gets close_notify."""
    daemon = deployment.daemon
    newcomer = exchange(connect_tls(daemon))
    daemon.signal(SIGTERM)
    for client in {newcomer, *chatter.clients} - {*chatter.lost}:
        assert read_to_end(client) == (b"", "eof")
        client.close()
    assert daemon.wait() == 0


def fail_upgrade(deployment, step, number=SIGKILL):
    daemon = deployment.daemon
    reached = len(daemon.grep("^reached the step"))
    deployment.install_tripwire(step, number)
    daemon.ctl("upgrade")
    daemon.wait_log("^reached the step", reached + 1)
    deployment.install()


def wait_until_alone(daemon):
    wait_until(lambda: processes(daemon) == [daemon.pid], "the other process to go")


def start_afresh(deployment):
    wait_until(lambda: not processes(deployment.daemon), "every process to go")
    deployment.install()
    deployment.manager.start()


@pytest.mark.parametrize("way", ["upgrade", "restart"])
def test_hand_overs_that_succeed(recording, way):
    with recording(way, sealers=6) as (deployment, chatter):
        for _ in range(5):
            deployment.hand_over()
            chatter.wait_for_round()
    assert not chatter.lost


def test_the_new_process_dies_at_each_step_before_it_has_the_channels(recording):
    with recording("upgrade", sealers=2) as (deployment, chatter):
        for step in EARLY:
            fail_upgrade(deployment, step)
            wait_until_alone(deployment.daemon)
            chatter.wait_for_round()
        deployment.hand_over()
    assert not chatter.lost


def test_the_new_process_hangs_with_the_keys_in_hand(recording):
    with recording("upgrade", sealers=2) as (deployment, chatter):
        fail_upgrade(deployment, "before taken", SIGSTOP)
        wait_until_alone(deployment.daemon)
        chatter.wait_for_round()
        deployment.hand_over()
    assert not chatter.lost


@pytest.mark.parametrize("step", LATE)
def test_the_new_process_dies_once_it_has_the_channels(recording, step):
    with recording("upgrade", sealers=2) as (deployment, chatter):
        daemon = deployment.daemon
        old_pid = deployment.upgrade_until(step)
        daemon.signal(SIGKILL)
        wait_until(lambda: len(chatter.lost) == len(SUITES), "the channels to be reset")

        with contextlib.suppress(ProcessLookupError):
            os.kill(old_pid, SIGTERM)
        start_afresh(deployment)


@pytest.mark.parametrize("step", STEPS[STEPS.index("before channels"):])
def test_the_old_process_dies(recording, step):
    with recording("upgrade", sealers=2) as (deployment, chatter):
        daemon = deployment.daemon
        old_pid = deployment.upgrade_until(step)
        os.kill(old_pid, SIGKILL)
        daemon.reap(old_pid)
        enough = chatter.progress + 2
        # It halts again if another message of that type follows.
        wait_until(lambda: daemon.signal(SIGCONT) or chatter.progress >= enough, "traffic")

        daemon.signal(SIGKILL)
        start_afresh(deployment)


@pytest.mark.parametrize("step", around("process_state", "channels", "counts", "finished"))
def test_the_next_process_of_a_restart_dies_as_it_empties_the_carrier(recording, step):
    with recording("restart", sealers=2) as (deployment, _):
        daemon, manager = deployment.daemon, deployment.manager
        assert manager.stop_for_restart() == 0
        deployment.install_tripwire(step, SIGKILL, fd=3 + manager.stored.index("lulld-carrier"))
        manager.start(ready=False)
        assert daemon.wait() == -SIGKILL and daemon.grep("^reached the step")

        start_afresh(deployment)


def test_the_next_process_of_a_restart_dies_once_it_has_sealed(recording):
    with recording("restart", sealers=3) as (deployment, chatter):
        deployment.hand_over()
        chatter.wait_for_round()
        deployment.daemon.stop(SIGKILL)

        start_afresh(deployment)
    assert len(chatter.lost) == len(SUITES)


def test_a_restart_that_fails_and_drains(recording):
    with recording("restart", sealers=2, timeout=1) as (deployment, chatter):
        deployment.install_tripwire("before offer", SIGKILL)
        deployment.manager.stop_for_restart()
        deployment.daemon.wait_log("^reached the step")

        start_afresh(deployment)
    assert len(chatter.lost) == len(SUITES)
