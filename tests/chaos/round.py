"""Plays one plan against a real lulld, and keeps the ledger that checks.py reads."""

import asyncio
import contextlib
import math
import signal
from dataclasses import dataclass
from time import monotonic

from clients import Client
from plan import AMPLE, OVERTIME, PAUSE, PLAYED
from process import Lulld
from support.waiting import PATIENCE
from upstream import Upstream

PORT_NAMES = [*PLAYED, "unruly", 0, 1]  # The numbers are upstreams.


@dataclass(eq=False)
class Notice:
    """An event that allows lulld to drain channels. Before it, none may end."""

    service: object  # None for all.
    at: float
    delivered: dict  # For each client connected by then, the bytes that had reached lulld's host.
    timeout: float  # The config's, at that time.
    until: float = math.inf  # Clients that come after this are not concerned.
    senders: tuple = ()  # For an upgrade: it concerns only channels that end in these processes.

    def concerns(self, client, pid):
        return (self.service in (None, client.service) and client.began_at < self.until
                and (not self.senders or pid in self.senders))


class Round:
    def __init__(self, plan, directory, ports):
        self.plan, self.directory, self.ports = plan, directory, ports
        self.services, self.shutdowns = list(plan.services), [plan.shutdown]
        self.lulld, self.clients, self.notices = Lulld(directory), [], []
        self.upstreams = [Upstream(ports[i]) for i in range(plan.upstreams)]
        self.stop = self.forced_at = self.trigger = self.lullctl = None
        self.heard_out = {}  # For an old process, a time by which its successor had all its counts.
        self.happened = []
        self._clients_tasks, self._side_tasks = {}, []

    async def play(self):
        try:
            await asyncio.wait_for(self._tell_story(), AMPLE + PATIENCE)
        finally:
            tasks = [*self._clients_tasks.values(), *self._side_tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self.lulld.close()
            for client in self.clients:
                client.close()
            self.deaths = {u.address: u.died_at for u in self.upstreams if u.died_at}
            for upstream in self.upstreams:
                upstream.die()

    def timeline(self):
        """The log among what the test did and saw, in milliseconds."""
        entries = [(line.read_at, f"[{line.pid}] {line.text}") for line in self.lulld.lines]
        entries += [(at, f"* {name}") for at, name in self.happened]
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

    async def _tell_story(self):
        self._configure()
        await self.lulld.start()
        self._aside(self._arrive(self.plan.arrivals))
        for index, (pause, name) in enumerate(self.plan.events, 1):
            await asyncio.sleep(pause)
            self.happened.append((monotonic(), name))
            event = self._aside(getattr(self, name)())
            if not self.plan.hasty or index < len(self.plan.events):
                await event
        await asyncio.sleep(self.plan.stop_after)
        await self._stop()
        self._aside(self._arrive(self.plan.latecomers))
        self._aside(self._disturb_the_stop())
        await self.lulld.wait()
        if self.lullctl:
            await self.lullctl
        for task in self._side_tasks:
            task.cancel()
        await asyncio.gather(*self._side_tasks, return_exceptions=True)
        await self._read_to_the_end()

    def _aside(self, coroutine):
        self._side_tasks.append(asyncio.create_task(coroutine))
        return self._side_tasks[-1]

    def _configure(self, **extra):
        services = [{**service.config(self.directory, self.ports[service.name], self.upstreams),
                     "log_connections": True} for service in self.services]
        self.lulld.configure(workers=self.plan.workers, shutdown=self.shutdowns[-1],
                             services=services, **extra)

    def _new_client(self, service, habit, seed, pause=0):
        self.clients.append(Client(len(self.clients), service, habit, seed, pause))
        return self.clients[-1]

    async def _arrive(self, arrivals):
        await asyncio.gather(*map(self._arrive_one, arrivals))

    async def _arrive_one(self, arrival):
        await asyncio.sleep(arrival.after)
        client = self._new_client(*arrival[1:])
        self._clients_tasks[client] = asyncio.create_task(
            client.run(self.ports[client.service.name]))
        await client.until(lambda: client.connected_at or client.end)

    def _give_notice(self, service=None, senders=()):
        delivered = {client: client.delivered() if client.is_open else 0
                     for client in self.clients if client.connected_at}
        self.notices.append(Notice(service, monotonic(), delivered, self.shutdowns[-1]["timeout"],
                                   senders=tuple(senders)))
        return self.notices[-1]

    async def _read_to_the_end(self):
        for client in self.clients:
            client.listen()
            if client.is_open and not client.end and client not in self.stop.delivered:
                client.write(b"?")  # The handshake may have raced with the listener's close.
        for client in self.clients:
            await client.until(lambda: client.end)
        for upstream in self.upstreams:
            await upstream.finish()
        for task in self._clients_tasks.values():
            if task.done():
                task.result()  # A client that broke down proves nothing.

    # ---- Events ----

    async def reload(self):
        self._configure()
        assert await self.lulld.reload(), "a good config was refused"

    async def retime(self):
        self.shutdowns.append(self.plan.draw_shutdown())
        await self.reload()

    async def break_config(self):
        self._configure(nonsense=1)
        assert not await self.lulld.reload(), "a broken config was accepted"
        self._configure()

    async def replace(self):
        service = self.services[0]
        if not service.keeps_journal:
            return await self.reload()
        service.generation += 1
        notice = self._give_notice(service)
        await self.reload()
        notice.until = monotonic()

    async def remove(self):
        if len(self.services) > 1:
            self._give_notice(self.services.pop(0))
        await self.reload()

    async def upgrade(self):
        self._give_notice(senders=self.lulld.pids)
        old = await self.lulld.hand_over()
        if not self.plan.leftovers:
            await self.lulld.reap(old)
            status, _ = await self.lulld.command("status")  # It waits for the old one's last word.
            if status == 0:
                self.heard_out[old] = monotonic()

    async def upgrade_renaming(self):
        self.services[0].renamings += 1
        self._give_notice(self.services[0], self.lulld.pids)
        await self._upgrade_to_a_new_config()

    async def upgrade_removing(self):
        if len(self.services) == 1:
            return await self.upgrade_renaming()
        self._give_notice(self.services.pop(0))
        await self._upgrade_to_a_new_config()

    async def _upgrade_to_a_new_config(self):
        self._give_notice(senders=self.lulld.pids)
        self.shutdowns.append(self.plan.draw_shutdown())
        self._configure()
        await self.lulld.hand_over()

    async def paused_upgrade(self):
        await asyncio.gather(self.upgrade(), self.pause(after=self.plan.random.uniform(0, 0.015)))

    async def pause(self, length=PAUSE, after=0):
        await asyncio.sleep(after)
        async with self.lulld.paused():
            await asyncio.sleep(length)

    async def pause_past_the_deadline(self):
        shutdown = self.shutdowns[-1]
        timeout = 0 if self.plan.ample else self.plan.own_timeout or shutdown["timeout"]
        await self.pause(shutdown["delay"] + timeout + OVERTIME)

    async def kill_upstream(self):
        self.plan.random.choice(self.upstreams).die()

    # ---- The stop ----

    async def _stop(self):
        since = len(self.lulld.lines)
        suspension = self.lulld.paused(only_the_last=True)
        async with suspension if self.plan.queued else contextlib.nullcontext():
            if self.plan.queued:
                await self._arrive(self.plan.queued)
            if self.plan.cause in ("handler", "exit"):
                self.trigger = self._new_client(self.services[-1], "trigger", 0)
                await self.trigger.connect(self.ports["unruly"])
            self.stop = self._give_notice()
            self._aside(self._stop_a_successor(since))
            self._ask_to_stop(self.plan.stop)

    def _ask_to_stop(self, how):
        self.happened.append((monotonic(), how))
        if how == "SIGQUIT":
            self.forced_at = self.forced_at or monotonic()
        if how.startswith("SIG"):
            self.lulld.signal(signal.Signals[how])
        elif how == "lullctl":
            self.lullctl = self._aside(
                self.lulld.command("stop", f"--timeout={self.plan.own_timeout * 1000:.0f}ms"))
        else:
            self.trigger.say(how.removeprefix("lull_").encode(), echoed=how == "lull_stop")

    async def _stop_a_successor(self, since):
        """A hasty stop may reach a process that has just handed over."""
        await self.lulld.logged("handed over ", since)
        self.lulld.signal(signal.SIGTERM)

    async def _disturb_the_stop(self):
        await self.lulld.logged("stopping cause=" + self.plan.cause)
        for pause, name in self.plan.late_events:
            await asyncio.sleep(pause)
            if name.startswith("SIG"):
                self._ask_to_stop(name)
            else:
                self.happened.append((monotonic(), name))
                await getattr(self, name)()
