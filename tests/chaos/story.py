"""What every kind of round has: a daemon, clients, events that follow a plan, and a timeline."""

import asyncio
import atexit
import functools
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path
from time import monotonic

from process import Lulld
from support.build import BUILD, RELEASE, SANITIZE
from support.certificates import make_certificate
from support.waiting import PATIENCE

AMPLE = 30  # A timeout that cooperative clients never need, however slow the machine.
PAUSE = 0.25
RELEASED = RELEASE / "build" / "lulld"
# The spool syncs each batch, and the speed of the disk is not on trial.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@functools.cache
def certificate():
    directory = tempfile.mkdtemp(prefix="lulld-", dir=IN_MEMORY)
    atexit.register(shutil.rmtree, directory)
    return make_certificate(Path(directory))


class Drawing:
    """What every kind of plan has. Only the scheduling is left to chance once it is drawn."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)

    def __str__(self):
        return "\n".join(f"{key}: {value}" for key, value in vars(self).items() if key != "random")

    def chance(self, share):
        return self.random.random() < share

    def moment(self, latest):
        return round(self.random.uniform(0, latest), 4)


class Story:
    """Subclasses give tell(), and a method for each event."""

    def __init__(self, plan, directory, ports):
        self.plan, self.directory, self.ports = plan, directory, ports
        self.lulld, self.clients, self.happened = Lulld(directory), [], []
        self._clients_tasks, self._side_tasks, self._began_as_release = [], [], False

    async def play(self):
        try:
            async with asyncio.timeout(AMPLE + PATIENCE):
                await self.tell()
            for task in self._clients_tasks:
                if task.done():
                    task.result()  # A client that broke down proves nothing.
        finally:
            await self._cancel(self._clients_tasks + self._side_tasks)
            self.lulld.close()
            for client in self.clients:
                client.close()
            self.clean_up()

    def clean_up(self):
        pass

    async def _cancel(self, tasks):
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def note(self, what):
        self.happened.append((monotonic(), what))

    def aside(self, coroutine):
        self._side_tasks.append(asyncio.create_task(coroutine))
        return self._side_tasks[-1]

    def set_going(self, client, port):
        self._clients_tasks.append(asyncio.create_task(client.run(port)))

    async def play_events(self):
        for index, (pause, name) in enumerate(self.plan.events, 1):
            await asyncio.sleep(pause)
            self.note(name)
            event = self.aside(getattr(self, name)())
            if not self.plan.hasty or index < len(self.plan.events):
                await event

    async def end_events(self):
        await self._cancel(self._side_tasks)

    async def read_to_the_end(self, accepted):
        for client in self.clients:
            client.listen()
            if client.connected_at and not client.end and client not in accepted:
                client.write(b"?")  # The handshake may have raced with the listener's close.
        for client in self.clients:
            await client.until(lambda: client.end)

    def install_release(self):
        """A build that lacks the first release stands in for it."""
        self._began_as_release = RELEASED.exists() and not SANITIZE
        if self._began_as_release:
            self.lulld.install(RELEASED)

    def install_build(self):
        self.lulld.install(BUILD / "lulld")

    def is_released(self, pid):
        return self._began_as_release and pid == self.lulld.pids[0]

    async def pause(self, length=PAUSE, after=0):
        await asyncio.sleep(after)
        async with self.lulld.paused():
            await asyncio.sleep(length)

    async def paused_upgrade(self):
        await asyncio.gather(self.upgrade(), self.pause(after=self.plan.random.uniform(0, 0.015)))

    async def stop_a_successor(self, since):
        """A hasty stop may reach a process that has just handed over."""
        await self.lulld.until(lambda: self.lulld.grep("handed over ", since))
        self.lulld.signal(signal.SIGTERM)

    def moments(self):
        """More entries for the timeline."""
        return []

    def timeline(self):
        """The log among what the test did and saw, in milliseconds."""
        entries = [(line.read_at, f"[{line.pid}] {line.text}") for line in self.lulld.lines]
        entries += [(at, f"* {name}") for at, name in [*self.happened, *self.moments()]]
        for pause in self.lulld.pauses:
            entries += [(pause.began_at, "* SIGSTOP"), (pause.ended_at, "* SIGCONT")]
        for client in self.clients:
            moments = {"begins": client.began_at, "is connected": client.connected_at,
                       "last speaks": client.sent and client.spoke_at, "leaves": client.left_at,
                       f"ends: {client.end}": client.ended_at}
            entries += [(at, f"* client {client.number} {what}")
                        for what, at in moments.items() if at]
        entries.sort(key=lambda entry: entry[0])
        return [f"{(at - entries[0][0]) * 1000:7.1f} {text}" for at, text in entries]
