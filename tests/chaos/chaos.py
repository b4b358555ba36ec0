"""Runs rounds of the ledger side by side. Round N of a run has the seed SEED + N."""

import argparse
import asyncio
import collections
import os
import random
import sys
import tempfile
import traceback
from pathlib import Path
from time import monotonic

import checks
from counts import count_bounds, counted
from ledger import Ledger
from plan import Plan
from pulse import BEAT, Pulse
from round import PORT_NAMES, Round
from support.build import SANITIZE
from support.ports import free_port

# The spool syncs each batch, and the speed of the disk is not on trial.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
LANES_ALWAYS = 8  # However late the test runs.


def replay_command(seed):
    build = f" BUILD={os.environ['LULLD_BUILD']}" if "LULLD_BUILD" in os.environ else ""
    sanitize = f" SANITIZE={SANITIZE}" if SANITIZE else ""
    return f"make chaos SEED={seed} ROUNDS=1{build}{sanitize}"


def tally_up(tally, ledger):
    tally.update(f"event {name}" for _, name in ledger.round.happened)
    for account in ledger.accounts:
        tally[f"clients {account.service.name}"] += 1
        tally[f"channels {account.reason or 'not_accepted'}"] += 1
        tally["requests done"] += account.done
        if account.client.pause and account.finished:
            tally["pausing " + ("guessed" if account.lost_paused_work else "finished")] += 1
    for account in counted(ledger, ledger.last)[0]:
        if account.life is not ledger.last:
            tally[f"leftovers {account.reason}"] += 1
    for life in ledger.lives.values():
        tally[f"status {life.status}"] += 1
        tally[f"ending {life.report['reason']}"] += 1
        tally["ending with_its_successor"] += life.stays
        tally["gone " + ("in_time" if life.overrun <= 0.1 else "within_slack")] += 1
        for key, (least, most) in count_bounds(ledger, life).items():
            tally[f"pinned {key}"] += least == most


async def play(seed, ports, tally, pulse):
    """Returns whether the round passed."""
    with tempfile.TemporaryDirectory(prefix="lulld-", dir=IN_MEMORY) as directory:
        round_ = Round(Plan(seed), Path(directory), ports)
        try:
            await round_.play()
            ledger = Ledger(round_, pulse)
            faults = list(checks.faults(ledger))
            tally_up(tally, ledger)
        except Exception:  # Whatever it was, the seed must be printed.
            faults = [traceback.format_exc()]
    if faults:
        print(f"---- seed {seed} ----", round_.plan, "-- clients", *round_.clients,
              "-- timeline", *round_.timeline(),
              *(f"FAILED seed {seed}: {fault}" for fault in faults),
              f"Replay (a race may need several tries): {replay_command(seed)}\n",
              sep="\n", flush=True)
    return not faults


async def run(options):
    """Adds a round only while the test keeps up: late clients would not show their habits."""
    tally, pulse = collections.Counter(), Pulse()
    lanes = [{name: free_port() for name in PORT_NAMES} for _ in range(options.lanes)]

    async def play_in(lane, seed):
        passed = await play(seed, lane, tally, pulse)
        tally["rounds " + ("passed" if passed else "failed")] += 1
        lanes.append(lane)

    async with asyncio.TaskGroup() as rounds:
        for seed in range(options.seed, options.seed + options.rounds):
            await asyncio.sleep(BEAT)
            await pulse.until(
                lambda: lanes and (pulse.is_steady or options.lanes - len(lanes) < LANES_ALWAYS))
            if tally["rounds failed"] >= options.failures:
                break
            rounds.create_task(play_in(lanes.pop(0), seed))
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10 ** 9))
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--lanes", type=int, default=48, help="the most rounds at a time")
    parser.add_argument("--failures", type=int, default=5, help="give up after this many")
    options = parser.parse_args()

    print(f"chaos: {options.rounds} rounds from seed {options.seed}", flush=True)
    began_at = monotonic()
    tally = asyncio.run(run(options))
    groups = collections.defaultdict(list)
    for key, count in sorted(tally.items()):
        group, name = key.split(" ", 1)
        groups[group].append(f"{name.replace(' ', '_')}={count}")
    for group, counts in groups.items():
        print(f"{group:>9}: {' '.join(counts)}")
    print(f"chaos: {tally['rounds passed']} passed and {tally['rounds failed']} failed "
          f"in {monotonic() - began_at:.0f} s")
    return 1 if tally["rounds failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
