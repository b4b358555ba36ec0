"""Light mixed load for a long time. Memory and descriptors must stay flat.

One process serves the first 40% of the time, with reloads; upgrades follow one another for 20%; and
the last successor serves the rest, with reloads. Upstreams are restarted throughout. Samples are
taken when only the standing clients are connected, so the number of descriptors must repeat.
"""

import argparse
import asyncio
import itertools
import os
import random
import signal
import sys
import tempfile
from pathlib import Path
from time import monotonic

from clients import COOPERATIVE, Client
from plan import PLAYED
from process import Lulld
from protocol import Service
from soak_callers import Callers
from support.ports import free_port
from support.procfs import resident_kib
from support.waiting import PATIENCE
from upstream import Upstream

VISITORS = 6
SAMPLES = 100
GROWTH_KIB = 256  # What the allocator's own bookkeeping may add.
# By default each of glibc's arenas keeps free memory up to its highest peak, and a large buffer
# becomes resident only as it is used. Under random load both rise for a long time, by more than
# that. So glibc is told to keep nothing that is free, and to fill all that it gives out.
EXACT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0",
                "MALLOC_TOP_PAD_": "0", "MALLOC_PERTURB_": "165"}


def descriptor_count(pid):
    """Only root may list those of a process with TLS keys. From Linux 6.2, all may count them."""
    return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))


class Soak:
    def __init__(self, directory, seed):
        self.directory, self.random, self.lulld = directory, random.Random(seed), Lulld(directory)
        self.services = [Service(name) for name in PLAYED]
        self.ports = {service: free_port() for service in self.services}
        self.upstreams = [Upstream(free_port()) for _ in range(2)]
        self.numbers, self.standing = itertools.cycle(range(50000)), []
        self.connections = self.requests = self.reloads = 0
        self.callers = Callers(self.lulld, self.random, self.numbers)

    def configure(self, **extra):
        services = [s.config(self.directory, self.ports[s], self.upstreams) for s in self.services]
        services += self.callers.services()
        shutdown = {"quiet_period": self.random.choice([0.1, 0.2]), "timeout": PATIENCE}
        self.lulld.configure(workers=2, shutdown=shutdown, services=services, **extra)

    def new_client(self, service, habit):
        self.connections += 1
        return Client(next(self.numbers), service, habit, self.random.getrandbits(32))

    async def visit(self, until):
        while monotonic() < until:
            service = self.random.choice(self.services)
            habit = "brief" if service.name == "sink" else self.random.choice(COOPERATIVE).__name__
            client = self.new_client(service, habit)
            life = asyncio.create_task(client.run(self.ports[service]))
            await asyncio.sleep(self.random.uniform(0.05, 0.3))
            life.cancel()
            await asyncio.wait([life])
            await self.take_leave(client)
            await asyncio.sleep(0.1)

    async def call(self, until):
        while monotonic() < until:
            await self.callers.visit()
            await asyncio.sleep(0.05)

    async def take_leave(self, client):
        """Every whole request must be answered, and only half a message may end in a reset."""
        client.listen()
        await client.flushed()
        assert client.left_at or not client.end, f"lulld ended {client}"
        if client.is_open:
            client.half_close()
        await client.until(lambda: client.end)
        client.close()
        assert not client.garbled, f"{client}: {client.garbled}"
        if client.end != "aborted":
            whole = client.requests_within(client.sent)
            torn = client.service.framed and client.sent > client.request_ends[whole]
            assert client.end == ("reset" if torn else "eof"), str(client)
            assert client.answered >= whole, str(client)
        self.requests += client.answered

    async def reload_or_upgrade(self, upgrading, until):
        while monotonic() < until:
            await asyncio.sleep(0.5)
            if self.random.random() < 0.4:
                await self.callers.restart_an_upstream()
            if upgrading:
                await self.lulld.upgrade()
                continue
            broken = self.random.random() < 0.2
            self.configure(**{"nonsense": 1} if broken else {})
            assert await self.lulld.reload() != broken, "a reload had the wrong result"
            self.configure()
            self.reloads += 1

    async def sample(self, descriptors):
        """Anonymous memory in KiB, and descriptors once the last visitors' have been closed."""
        for client in self.standing:
            client.write(client.ordinary())
            await client.answer()
            assert not client.end and not client.garbled, f"standing {client}"
        await self.callers.exercise_the_standing()
        pid = self.lulld.pids[-1]
        for _ in range(10):
            await asyncio.sleep(0.1)
            if (count := descriptor_count(pid)) == descriptors:
                break
        return resident_kib(pid, "RssAnon"), count

    def tidy(self):
        """Keeps the test's own memory and disk flat."""
        self.callers.tidy()
        for upstream in self.upstreams:
            upstream.sessions = {s: task for s, task in upstream.sessions.items() if s.is_open}
        for path in self.directory.glob("*.journal"):
            path.unlink()  # As logrotate does: the next reload makes a new one.

    async def stretch(self, name, seconds, share, upgrading=False):
        samples, count = [], round(SAMPLES * share)
        for _ in range(count):
            until = monotonic() + seconds * share / count
            load = [job(until) for job in [self.visit, self.call] * VISITORS]
            await asyncio.wait_for(asyncio.gather(self.reload_or_upgrade(upgrading, until), *load),
                                   until - monotonic() + PATIENCE)
            samples.append(await self.sample(samples[-1][1] if samples else None))
            self.tidy()
        memory, descriptors = zip(*samples)
        print(f"{name}\n  KiB:", *memory, "\n  descriptors:", *descriptors, flush=True)
        return list(growth(name, memory, descriptors))

    async def run(self, seconds):
        self.configure()
        await self.lulld.start()
        for service in self.services * 5:
            self.standing.append(self.new_client(service, "standing"))
            await self.standing[-1].connect(self.ports[service])
            self.standing[-1].listen()
        await self.callers.stand()
        faults = await self.stretch("the first process", seconds, 0.4)
        faults += await self.stretch("upgrades", seconds, 0.2, upgrading=True)
        faults += await self.stretch("the last process", seconds, 0.4)
        self.lulld.signal(signal.SIGTERM)
        await asyncio.wait_for(self.lulld.wait(), 2 * PATIENCE)
        if any(self.lulld.statuses.values()):
            faults.append(f"exit statuses {set(self.lulld.statuses.values())}")
        print(f"soak: {self.connections + self.callers.connections} connections, "
              f"{self.requests + self.callers.requests} requests, "
              f"{self.callers.restarts} restarts of an upstream, "
              f"{self.reloads} reloads, {len(self.lulld.pids) - 1} upgrades")
        return faults


def growth(name, memory, descriptors):
    """The first quarter is warm-up. A leak raises even the lowest samples of the last."""
    quarter = len(memory) // 4
    if (grown := min(memory[-quarter:]) - min(memory[quarter:2 * quarter])) > GROWTH_KIB:
        yield f"{name}: memory grew by {grown} KiB"
    if len(set(descriptors[quarter:])) > 1:
        yield f"{name}: the number of descriptors changed"


async def soak(options):
    with tempfile.TemporaryDirectory(prefix="lulld-") as directory:
        run = Soak(Path(directory), options.seed)
        try:
            return await run.run(options.minutes * 60)
        except BaseException:
            for line in run.lulld.lines[-30:]:
                print(f"{monotonic() - line.read_at:.1f} s ago: {line.text}")
            raise
        finally:
            run.lulld.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10 ** 9))
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    print(f"soak: {options.minutes:g} minutes from seed {options.seed}", flush=True)
    os.environ.update(EXACT_MEMORY)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Ends lulld too.
    faults = asyncio.run(soak(options))
    print(*(f"FAILED {fault}" for fault in faults or []), sep="\n", end="\n" * bool(faults))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
