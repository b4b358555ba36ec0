"""What a round will do, drawn from its seed."""

from peer import TLS_KINDS
from sharing.callers import PublisherCaller, StoreCaller, SubscriberCaller
from story import AMPLE, Drawing
from support.build import BUILD, module

MODULES = {"miniredis": module("miniredis"), "fanout": str(BUILD / "chaos" / "fanout.so")}
EVENTS = ["upgrade"] * 5 + ["paused_upgrade", "failed_upgrade", "reload", "pause", "drain_service"]


class Plan(Drawing):
    followed, upstreams, starts_late = True, 0, False

    def __init__(self, seed):
        super().__init__(seed)
        choice, chance = self.random.choice, self.chance
        self.module = choice(["miniredis", "miniredis", "fanout"])
        self.ample = chance(0.5)  # Then nothing may be cut.
        self.from_release = self.module == "fanout" and chance(0.25)
        self.tls = not self.from_release and chance(0.15)
        self.workers = choice([1, 2, 3, 3])
        self.shutdown = {"quiet_period": choice([0, 0.03, 0.1]),
                         "timeout": AMPLE if self.ample else choice([0.2, 0.5]),
                         "spread": choice([0, 0, 0, 0.05])}
        self.keys = {"last_call": choice([0, 0.05, 0.15])} if self.ample or chance(0.3) else {}
        self.events = [(self.moment(0.08), choice(EVENTS)) for _ in range(choice([0, 1, 1, 2]))]
        if self.from_release:
            self.events.insert(0, (self.moment(0.08), "upgrade_from_release"))
        self.hasty = len(self.events) > self.from_release and chance(0.25)
        self.stop_after = self.moment(0.012 if self.hasty else 0.08)
        self.late_event = self.moment(0.1), choice([None] * 9 + ["pause"])
        self.callers = self.random.randint(3, 5)

    @property
    def handler(self):
        return {"module": MODULES[self.module]}

    def draw_caller(self, number, book):
        talker = StoreCaller if self.module == "miniredis" else PublisherCaller
        kind = SubscriberCaller if number == 0 or self.chance(0.25) else talker
        return kind(number, self.random.getrandbits(32), book,
                    self.tls and self.random.choice(list(TLS_KINDS)), not self.ample)
