"""Plays one plan against a real lulld, and keeps the ledger that checks.py reads."""

import asyncio
import contextlib
import math
import signal
from dataclasses import dataclass
from time import monotonic

from clients import Client
from plan import OVERTIME, PLAYED
from story import Story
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


class Round(Story):
    def __init__(self, plan, directory, ports):
        super().__init__(plan, directory, ports)
        self.services, self.shutdowns, self.notices = list(plan.services), [plan.shutdown], []
        self.upstreams = [Upstream(ports[i]) for i in range(plan.upstreams)]
        self.stop = self.forced_at = self.trigger = self.lullctl = None
        self.heard_out = {}  # For an old process, a time by which its successor had all its counts.

    async def tell(self):
        self._configure()
        await self.lulld.start()
        self.aside(self._arrive(self.plan.arrivals))
        await self.play_events()
        await asyncio.sleep(self.plan.stop_after)
        await self._stop()
        self.aside(self._arrive(self.plan.latecomers))
        self.aside(self._disturb_the_stop())
        await self.lulld.wait()
        if self.lullctl:
            await self.lullctl
        await self.end_events()
        await self.read_to_the_end(self.stop.delivered)
        for upstream in self.upstreams:
            await upstream.finish()

    def clean_up(self):
        self.deaths = {u.address: u.died_at for u in self.upstreams if u.died_at}
        for upstream in self.upstreams:
            upstream.die()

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
        self.set_going(client, self.ports[client.service.name])
        await client.until(lambda: client.connected_at or client.end)

    def _give_notice(self, service=None, senders=()):
        delivered = {client: client.delivered() if client.is_open else 0
                     for client in self.clients if client.connected_at}
        self.notices.append(Notice(service, monotonic(), delivered, self.shutdowns[-1]["timeout"],
                                   senders=tuple(senders)))
        return self.notices[-1]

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
            status, _ = await self.lulld.ask("status")  # It waits for the old one's last word.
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
            self.aside(self.stop_a_successor(since))
            self._ask_to_stop(self.plan.stop)

    def _ask_to_stop(self, how):
        self.note(how)
        if how == "SIGQUIT":
            self.forced_at = self.forced_at or monotonic()
        if how.startswith("SIG"):
            self.lulld.signal(signal.Signals[how])
        elif how == "lullctl":
            self.lullctl = self.aside(
                self.lulld.command("stop", f"--timeout={self.plan.own_timeout * 1000:.0f}ms"))
        else:
            self.trigger.say(how.removeprefix("lull_").encode(), echoed=how == "lull_stop")

    async def _disturb_the_stop(self):
        await self.lulld.logged("stopping cause=" + self.plan.cause)
        for pause, name in self.plan.late_events:
            await asyncio.sleep(pause)
            if name.startswith("SIG"):
                self._ask_to_stop(name)
            else:
                self.note(name)
                await getattr(self, name)()
