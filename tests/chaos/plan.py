"""What a round will do, drawn from its seed. Only the scheduling is left to chance after that."""

import collections
import random

import clients
from protocol import FRAMINGS, Service

PLAYED = ["raw", "echo", "proxy", "spool", "sink", "clerk"]
BEFORE_THE_STOP = ["reload", "retime", "break_config", "replace", "remove", "upgrade", "upgrade",
                   "upgrade", "kill_upstream"]
DURING_THE_STOP = ["SIGTERM", "SIGQUIT", "SIGHUP", "SIGUSR2", "kill_upstream"]
STOPS = ["SIGTERM"] * 5 + ["SIGINT", "SIGQUIT", "lull_stop", "exit 0", "exit 3"]
BALANCES = ["round_robin", "least_connections", "source_hash"]
AMPLE = 30  # A timeout that cooperative clients never need, however slow the machine.

Arrival = collections.namedtuple("Arrival", "after service habit seed")


class Plan:
    """Times are in seconds. An event's counts from the end of the one before."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        choice, chance, sample = self.random.choice, self._chance, self.random.sample
        self.ample = chance(0.4)  # Then nothing may be cut, unless the stop is forced.
        self.workers = choice([1, 2, 3])
        self.shutdown = self.draw_shutdown()
        self.services = [self._draw_service(name) for name in sample(PLAYED, choice([1, 2, 3]))]
        self.upstreams = choice([1, 2])
        self.events = [(self._moment(0.06), choice(BEFORE_THE_STOP))
                       for _ in range(choice([0, 0, 1, 1, 2, 3]))]
        self.hasty = chance(0.25)  # The stop does not wait for the end of the last event.
        self.stop, self.stop_after = choice(STOPS), self._moment(0.012 if self.hasty else 0.12)
        self.late_events = [(self._moment(0.1), choice(DURING_THE_STOP))
                            for _ in range(choice([0, 0, 1, 2]))]
        if not self.stop.startswith("SIG"):
            self.services.append(Service("unruly", keys={"last_call": 0.1}))

        self.arrivals = self._draw_arrivals(self.random.randint(2, 9), choice([0.02, 0.1]))
        # These connect while lulld is suspended, just before the stop, so they wait in the queue.
        self.queued = self._draw_arrivals(choice([0, 0, 0, 5]) * self.stop.startswith("SIG"), 0)
        self.latecomers = self._draw_arrivals(choice([0, 1, 3]), choice([0.002, 0.002, 0.06]))

    def __str__(self):
        facts = {**vars(self), "services": [vars(service) for service in self.services]}
        return "\n".join(f"{key}: {value}" for key, value in facts.items() if key != "random")

    @property
    def cause(self):
        """Of the stop, as the log gives it."""
        return "handler" if self.stop == "lull_stop" else self.stop.split()[0]

    def _chance(self, share):
        return self.random.random() < share

    def _moment(self, latest):
        return round(self.random.uniform(0, latest), 4)

    def draw_shutdown(self):
        return {"quiet_period": self.random.choice([0, 0.03, 0.06, 0.12]),
                "timeout": AMPLE if self.ample else self.random.choice([0.15, 0.3, 0.45]),
                "delay": self.random.choice([0, 0, 0, 0, 0.05])}

    def _draw_service(self, name):
        keys = {}
        if self.ample or self._chance(0.4):
            keys["last_call"] = self.random.choice([0, 0.05, 0.15])
        if self.ample and name == "proxy" or self._chance(0.3):
            keys["silence"] = self.random.choice([0, 0.04, 0.1])
        if self._chance(0.2):
            keys["max_connections"] = self.random.choice([1, 3])
        if name == "proxy":
            keys["balance"] = self.random.choice(BALANCES)
        framing = "line" if name in ("raw", "proxy", "spool") else self.random.choice(FRAMINGS)
        return Service(name, framing, keys)

    def _draw_arrivals(self, count, latest):
        habits = clients.COOPERATIVE + [clients.busy] + clients.STALLED * (not self.ample)
        arrivals = []
        for _ in range(count):
            service, habit = self.random.choice(self.services), self.random.choice(habits)
            if service.name == "sink":  # It has no replies to wait for, and takes input until T.
                habit = self.random.choice([clients.idle, clients.brief, clients.busy,
                                            clients.half_closed, clients.resetting])
            arrivals.append(Arrival(self._moment(latest), service, habit.__name__,
                                    self.random.getrandbits(32)))
        return arrivals
