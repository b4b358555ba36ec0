"""Shows that the ledger can fail, by taking one safeguard at a time out of a copy of the daemon.

The copy must first pass as it is. Each mutant then plays the same seeds, and must be caught by the
check that is there for its safeguard: a failure for any other reason proves nothing.
"""

import collections
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.build import ROOT

ROUNDS = 150

Mutant = collections.namedtuple("Mutant", "name caught_by edits")
Edit = collections.namedtuple("Edit", "file function body")

MUTANTS = [
    Mutant("without the lingering close", "what_ran_was_answered", [
        Edit("daemon/channel/settle.c", "close_gracefully", """
            stream_flush(&channel->client);
            if (!stream_has_output(&channel->client))
                channel_end(channel, channel->reason, channel->phase == CHANNEL_CLOSING);""")]),
    Mutant("without the emptying of the accept queue", "what_had_arrived_was_answered", [
        Edit("daemon/boss/boss.c", "empty_and_close", """
            listener->clients_owed = 0;
            close_for_good(listener);""")]),
    Mutant("without the proxy's patience", "the_proxy_is_patient", [
        Edit("daemon/proxy/proxy.c", "default_times", """
            uint64_t silence_ms = MAX(drain->quiet_period_ms, SILENCE_MIN_MS);
            return (struct settle_times){.silence_ms = MIN(silence_ms, drain->timeout_ms / 4),
                                         .last_call_ms = drain->timeout_ms / 2};""")]),
    Mutant("with timeouts that judge without polling", "only_the_idle_time_out", [
        Edit("daemon/channel/settle.c", "has_new_input", "return false;"),
        Edit("daemon/loop/reactor.c", "sleep_until", """
            reactor->sockets_ready = false;
            set_alarm(reactor, until_ms);
            uv_run(&reactor->uv, UV_RUN_ONCE);
            reactor->polled_ms = reactor->now_ms = clock_now_ms();
            if (reactor->sockets_ready)
                gather_events(reactor);""")]),
    Mutant("with a pause counted as time spent stuck", "paused_is_not_stuck", [
        Edit("daemon/lifecycle/stop.c", "stop_overtime_ms",
             "return clock_span_ms(stop_get().deadline_ms, clock_now_ms());")]),
    Mutant("without an old process's losses in the report", "leftovers_are_answered_for", [
        Edit("daemon/handover/reporter.c", "send_counts", """
            struct batch none = {0};
            return even_if_none ? wire_send_once(wire, MESSAGE_COUNTS, &none) : 0;""")]),
]


@contextlib.contextmanager
def applied(edit, copy):
    """Gives the function its new body, for a while."""
    path = copy / edit.file
    original = path.read_text()
    mutated, count = re.subn(rf"(?ms)^(\w[\w ]* {edit.function}\([^)]*\)\n{{).*?^}}",
                             rf"\1{edit.body}\n}}", original)
    assert count == 1, f"{edit.file} no longer defines {edit.function}()"
    path.write_text(mutated)
    yield
    path.write_text(original)


def play(copy):
    """Builds the copy and runs the ledger. Returns its output, and whether every round passed."""
    environment = {key: value for key, value in os.environ.items() if key != "MAKEFLAGS"}
    make = ["make", "-s", "-C", copy, "BUILD=build", "SANITIZE=", "WERROR=", "CFLAGS=-O1 -w"]
    subprocess.run([*make, "-j2", "chaos-programs"], env=environment, check=True)
    result = subprocess.run([*make, "chaos", "SEED=1", f"ROUNDS={ROUNDS}", f"FAILURES={ROUNDS}"],
                            env=environment, capture_output=True, text=True)
    return result.stdout, result.returncode == 0


def is_caught(mutant, copy):
    with contextlib.ExitStack() as edits:
        for edit in mutant.edits:
            edits.enter_context(applied(edit, copy))
        output, _ = play(copy)
    faults = dict(re.findall(rf"(?m)^FAILED seed (\d+): ({mutant.caught_by}: .*)", output))
    print(f"{mutant.name}: caught in {len(faults)} of {ROUNDS} rounds", flush=True)
    for seed, fault in list(faults.items())[:2]:
        print(f"  seed {seed}: {fault}")
    return bool(faults)


def main():
    with tempfile.TemporaryDirectory(prefix="lulld-") as directory:
        copy = Path(directory)
        shutil.copy(ROOT / "Makefile", copy)
        for folder in "daemon", "tests":
            shutil.copytree(ROOT / folder, copy / folder)
        output, passed = play(copy)
        if not passed:
            sys.exit(f"{output}The daemon fails as it is.")
        print(f"as it is: passed {ROUNDS} rounds", flush=True)
        return not all([is_caught(mutant, copy) for mutant in MUTANTS])


if __name__ == "__main__":
    sys.exit(main())
