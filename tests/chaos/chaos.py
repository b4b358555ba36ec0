"""Runs rounds of the ledger side by side. Round N of a run has the seed SEED + N."""

import argparse
import asyncio
import collections
import contextlib
import ctypes
import gc
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from time import monotonic

import checks
import plan
import proxying.checks
import proxying.plan
import proxying.round
import round as framing_round
import sharing.checks
import sharing.plan
from pulse import Pulse
from story import IN_MEMORY, certificate
from support import PR_SET_CHILD_SUBREAPER
from support.build import SANITIZE
from support.daemon import fields
from support.ports import free_port

Kind = collections.namedtuple("Kind", "plan round faults")
KINDS = {"plain": Kind(plan.Plan, framing_round.Round, checks.faults),
         "proxying": Kind(proxying.plan.Plan, proxying.round.Round, proxying.checks.faults),
         "sharing": Kind(sharing.plan.Plan, proxying.round.Round, sharing.checks.faults)}
TURNS = ["plain", "proxying", "proxying", "sharing", "proxying"]  # By seed.
LANES_ALWAYS = 8  # However late the test runs.
BATCH = 500  # Rounds. A long run records its progress in these steps.
SPACING = 0.004  # Between the starts of two rounds.


def replay_command(seed, kind):
    build = f" BUILD={os.environ['LULLD_BUILD']}" if "LULLD_BUILD" in os.environ else ""
    sanitize = f" SANITIZE={SANITIZE}" if SANITIZE else ""
    return f"make chaos SEED={seed} ROUNDS=1 KIND={kind}{build}{sanitize}"


async def play(seed, name, ports, tally, pulse):
    """Returns whether the round passed."""
    kind = KINDS[name]
    with tempfile.TemporaryDirectory(prefix="lulld-", dir=IN_MEMORY) as directory:
        round_ = kind.round(kind.plan(seed), Path(directory), ports)
        try:
            await round_.play()
            faults = list(kind.faults(round_, pulse, tally))
        except Exception:  # Whatever it was, the seed must be printed.
            faults = [traceback.format_exc()]
    tally[f"kind {name}"] += 1
    tally.update(f"event {name}" for _, name in round_.happened)
    tally.update(f"status {status}" for status in round_.lulld.statuses.values())
    tally.update(f"ending {fields(line.text)['reason']}" for line in round_.lulld.grep("stopped "))
    if faults:
        print("\n".join(map(str, [
            f"---- seed {seed} ----", round_.plan, "-- clients", *round_.clients,
            "-- timeline", *round_.timeline(),
            *(f"FAILED seed {seed}: {fault}" for fault in faults),
            f"Replay (a race may need several tries): {replay_command(seed, name)}\n"])),
            flush=True)
    return not faults


async def play_batches(options, batches, record):
    """Adds a round only while the test keeps up: late clients would not show their habits."""
    pulse, failures = Pulse(), []
    lanes = [{name: free_port() for name in framing_round.PORT_NAMES} for _ in range(options.lanes)]

    async def play_in(lane, seed, batch, tally):
        if not (passed := await play(seed, options.kind or TURNS[seed % len(TURNS)], lane, tally,
                                     pulse)):
            failures.append(seed)
        tally["rounds " + ("passed" if passed else "failed")] += 1
        lanes.append(lane)
        if tally["rounds passed"] + tally["rounds failed"] == len(batch):
            record(batch, tally)

    async def start_rounds():
        for batch in batches:
            tallies.append(collections.Counter())
            for seed in batch:
                await asyncio.sleep(SPACING)
                await pulse.until(lambda: lanes and (
                    pulse.is_steady or options.lanes - len(lanes) < LANES_ALWAYS))
                if len(failures) >= options.failures:
                    return
                group.create_task(play_in(lanes.pop(0), seed, batch, tallies[-1]))

    tallies = []
    with contextlib.suppress(asyncio.CancelledError):  # Each round then ends its own daemon.
        async with asyncio.TaskGroup() as group:
            for number in signal.SIGINT, signal.SIGTERM:
                asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
            await start_rounds()
    return tallies


def run_job(options, batches):
    def record(batch, tally):
        if options.progress:
            with options.progress.open("a") as file:
                file.write(json.dumps({"seed": batch.start, "rounds": len(batch), **tally}) + "\n")

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A fork does not inherit it.
    gc.freeze()
    gc.set_threshold(20000)
    return sum(asyncio.run(play_batches(options, batches, record)), collections.Counter())


def take_up(options):
    """Returns the batches that are left, and the tally of those that an earlier run finished."""
    end, tally = options.seed + options.rounds, collections.Counter()
    size = min(BATCH, -(-options.rounds // options.jobs))
    batches = [range(seed, min(seed + size, end)) for seed in range(options.seed, end, size)]
    if options.progress and options.progress.exists():
        for record in map(json.loads, options.progress.read_text().splitlines()):
            seed = record.pop("seed")
            if (batch := range(seed, seed + record.pop("rounds"))) in batches:
                batches.remove(batch)
                tally.update(record)
    return batches, tally


def show(tally):
    groups = collections.defaultdict(list)
    for key, count in sorted(tally.items()):
        group, name = key.split(" ", 1)
        groups[group].append(f"{name.replace(' ', '_')}={count}")
    for group, counts in groups.items():
        print(f"{group:>9}: {' '.join(counts)}")


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2])
               for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10 ** 9))
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--kind", choices=KINDS, help="play only rounds of this kind")
    parser.add_argument("--jobs", type=int, default=1, help="processes that share the rounds")
    parser.add_argument("--lanes", type=int, default=64, help="the most rounds at a time in each")
    parser.add_argument("--failures", type=int, default=5, help="each gives up after this many")
    parser.add_argument("--progress", type=Path,
                        help="a file of the batches that are done, which a second run skips")
    options = parser.parse_args()

    print(f"chaos: {options.rounds} rounds from seed {options.seed}", flush=True)
    began_at, (batches, tally) = monotonic(), take_up(options)
    certificate()  # Made once, for all the jobs.
    if options.jobs == 1:
        tallies = [run_job(options, batches)]
    else:
        with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
            for number in signal.SIGINT, signal.SIGTERM:
                signal.signal(number, lambda *_: [os.kill(job.pid, signal.SIGTERM)
                                                  for job in multiprocessing.active_children()])
            tallies = pool.starmap(run_job, [(options, batches[job::options.jobs])
                                             for job in range(options.jobs)])
    played = sum(part["rounds passed"] + part["rounds failed"] for part in tallies)
    show(tally := sum(tallies, tally))
    print(f"chaos: {tally['rounds passed']} passed and {tally['rounds failed']} failed; "
          f"{played} played in {monotonic() - began_at:.0f} s, "
          f"{played / cpu_seconds():.1f} for each CPU-second")
    return int(tally["rounds passed"] < options.rounds)


if __name__ == "__main__":
    sys.exit(main())
