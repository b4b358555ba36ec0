"""What a round will do, drawn from its seed."""

import collections

import clients
from protocol import FRAMINGS, Service
from story import AMPLE, Drawing

PLAYED = ["raw", "echo", "proxy", "spool", "sink", "clerk"]
BEFORE_THE_STOP = ["reload", "retime", "break_config", "replace", "remove", "upgrade", "upgrade",
                   "upgrade", "kill_upstream", "pause", "paused_upgrade"]
LEAVING_LEFTOVERS = ["upgrade_renaming", "upgrade_renaming", "upgrade_removing"]
AFTER_LEFTOVERS = ["upgrade", "upgrade_renaming", "paused_upgrade", "reload"]
DURING_THE_STOP = ["SIGTERM", "SIGQUIT", "SIGHUP", "SIGUSR2", "kill_upstream", "pause",
                   "pause_past_the_deadline", "pause_past_the_deadline"]
STOPS = ["SIGTERM"] * 5 + ["SIGINT", "SIGQUIT", "lull_stop", "exit 0", "exit 3"]
BALANCES = ["round_robin", "least_connections", "source_hash"]
LONG = 6  # An old process that kept this timeout would outlive a stop by more than any slack.
IDLE_TIMEOUT = 0.15
OVERTIME = 0.5  # Past its deadline by this much, a process that had been running would be stuck.

Arrival = collections.namedtuple("Arrival", "after service habit seed pause")


class Plan(Drawing):
    """Times are in seconds. An event's counts from the end of the one before."""

    def __init__(self, seed):
        super().__init__(seed)
        choice, chance, sample = self.random.choice, self.chance, self.random.sample
        self.ample = chance(0.4)  # Then nothing may be cut, unless the stop is forced.
        # What chance alone would seldom bring together. A round may have any number of these.
        self.idle_timeouts, self.pausing_work, self.leftovers = map(chance, [0.2, 0.2, 0.25])
        self.workers = choice([1, 2, 3])
        self.shutdown = self.draw_shutdown()
        names = sample(PLAYED, choice([1, 2, 3]))
        if self.pausing_work and "proxy" not in names:
            names[0] = "proxy"
        self.services = [self._draw_service(name) for name in names]
        self.upstreams = choice([1, 2])
        self.events = [(self.moment(0.06), choice(BEFORE_THE_STOP))
                       for _ in range(choice([0, 0, 1, 1, 2, 3]))]
        if self.idle_timeouts:
            self.events.append((self.moment(0.1), choice(["pause", "paused_upgrade"])))
        self.hasty = chance(0.25)  # The stop does not wait for the end of the last event.
        self.stop, self.stop_after = choice(STOPS), self.moment(0.012 if self.hasty else 0.12)
        if not self.hasty and chance(0.35 if self.leftovers else 0.1):
            self.stop = "lullctl"
        self.own_timeout = self._draw_own_timeout() if self.stop == "lullctl" else None
        if self.leftovers:
            self._draw_leftovers()
        self.late_events = [(self.moment(choice([0.003, 0.1, 0.1])), choice(DURING_THE_STOP))
                            for _ in range(choice([0, 0, 1, 2]))]
        # That module can ask for a stop, and its channels cannot move.
        if self.cause in ("handler", "exit") or self.leftovers and chance(0.3):
            self.services.append(Service("unruly", keys={"last_call": 0.1}))

        self.arrivals = self._draw_arrivals(self.random.randint(2, 9), choice([0.02, 0.1]))
        # These connect while lulld is suspended, just before the stop, so they wait in the queue.
        self.queued = self._draw_arrivals(choice([0, 0, 0, 5]) * self.stop.startswith("SIG"), 0)
        self.latecomers = self._draw_arrivals(choice([0, 1, 3]), choice([0.002, 0.002, 0.06]))

    def __str__(self):
        return f"{super().__str__()}\nwhich are: {[vars(service) for service in self.services]}"

    @property
    def cause(self):
        """Of the stop, as the log gives it."""
        return "handler" if self.stop == "lull_stop" else self.stop.split()[0]

    def draw_shutdown(self):
        timeouts = [0.45, 0.7] if self.pausing_work else [0.15, 0.3, 0.45]
        return {"quiet_period": self.random.choice([0, 0.03, 0.06, 0.12]),
                "timeout": AMPLE if self.ample else self.random.choice(timeouts),
                "delay": self.random.choice([0, 0, 0, 0, 0.05])}

    def _draw_own_timeout(self):
        """The shortest is below some settings of `silence` and `last_call`."""
        return AMPLE - 1 if self.ample else self.random.choice([0.08, 0.2, 0.5])

    def _draw_leftovers(self):
        self.events.append((self.moment(0.1), self.random.choice(LEAVING_LEFTOVERS)))
        if self.chance(0.3):
            self.events.append((self.moment(0.03), self.random.choice(AFTER_LEFTOVERS)))
        if not self.ample and not self.hasty and self.chance(0.6):
            self.shutdown["timeout"] = LONG  # That upgrade's config will have a short one.

    def _draw_service(self, name):
        keys, patient = {}, self.pausing_work and name == "proxy"
        if self.ample or self.chance(0.15 if patient else 0.4):
            keys["last_call"] = self.random.choice([0, 0.05, 0.15])
        if not patient and (self.ample and name == "proxy" or self.chance(0.3)):
            keys["silence"] = self.random.choice([0, 0.04, 0.1])
        if not patient and self.idle_timeouts:
            keys["idle_timeout"] = IDLE_TIMEOUT
        if self.chance(0.2):
            keys["max_connections"] = self.random.choice([1, 3])
        if name == "proxy":
            keys["balance"] = self.random.choice(BALANCES)
        framing = "line" if name in ("raw", "proxy", "spool") else self.random.choice(FRAMINGS)
        return Service(name, framing, keys)

    def _habits_for(self, service):
        if service.name == "sink":  # It has no replies to wait for, and takes input until T.
            return [clients.idle, clients.brief, clients.busy, clients.half_closed,
                    clients.resetting]
        if "idle_timeout" in service.keys:  # Those whose own sends tell when a channel was idle.
            return [clients.idle, clients.busy, clients.busy, clients.flooding, clients.flooding,
                    clients.slow_writer, clients.half_closed, clients.resetting]
        habits = clients.COOPERATIVE + [clients.busy]
        if not self.ample:
            habits += clients.STALLED * (3 if self.leftovers else 1)
        if self.pausing_work and service.name == "proxy":
            habits += clients.PAUSING * 8
        return habits

    def _draw_pause(self):
        """Longer than a quarter of the timeout, the most that a default `silence` can be."""
        return round(min(self.shutdown["timeout"], 0.7) * self.random.choice([0.4, 0.6, 1.2]), 3)

    def _draw_arrivals(self, count, latest):
        arrivals = []
        for _ in range(count):
            service = self.random.choice(self.services)
            habit = self.random.choice(self._habits_for(service))
            arrivals.append(Arrival(self.moment(latest), service, habit.__name__,
                                    self.random.getrandbits(32),
                                    self._draw_pause() if habit in clients.PAUSING else 0))
        return arrivals
