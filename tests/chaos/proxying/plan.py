"""What a round will do, drawn from its seed."""

from peer import TLS_KINDS
from proxying.http1 import Http1Caller
from proxying.http2 import Http2Caller
from proxying.postgresql import PostgresCaller, PostgresSession
from proxying.redis import RedisCaller, RedisSession
from proxying.web import HttpSession
from proxying.websocket import WebSocketCaller
from story import AMPLE, Drawing

CALLERS = {"http": [Http1Caller, Http1Caller, Http2Caller, WebSocketCaller],
           "redis": [RedisCaller], "postgresql": [PostgresCaller]}
SESSIONS = {"http": HttpSession, "redis": RedisSession, "postgresql": PostgresSession}
EVENTS = ["upgrade"] * 3 + ["restart_upstream"] * 4 + [
    "kill_upstream", "kill_upstream", "drain_service", "reload", "pause", "paused_upgrade",
    "failed_upgrade", "restart_and_upgrade"]


class Plan(Drawing):
    """Times are in seconds. An event's counts from the end of the one before."""

    handler = {"handler": "proxy"}

    def __init__(self, seed):
        super().__init__(seed)
        choice, chance = self.random.choice, self.chance
        self.protocol = choice(["http"] * 4 + ["redis"] * 2 + ["postgresql"])
        self.ample = chance(0.4)  # Then nothing may be cut.
        # In these two, channels are not followed, and may wait for a reply that is not owed.
        self.from_release = not self.ample and chance(0.12)
        self.followed = self.ample or chance(0.9)
        self.tls = not self.from_release and chance(0.25) and (
            self.followed or self.protocol != "postgresql")
        self.workers, self.upstreams = choice([1, 1, 2, 3]), choice([1, 1, 2])
        self.shutdown = {"quiet_period": choice([0, 0.03, 0.1]),
                         "timeout": AMPLE if self.ample else choice([0.2, 0.5, 0.9]),
                         "spread": choice([0, 0, 0, 0.05])}
        self.keys = self._draw_keys()
        self.starts_late = not self.from_release and chance(0.1)  # The upstreams do.
        self.events = [(self.moment(0.1), choice(EVENTS)) for _ in range(choice([0, 1, 1, 2]))]
        if self.from_release:
            self.events.insert(0, (self.moment(0.1), "upgrade_from_release"))
        self.hasty = len(self.events) > self.from_release and chance(0.25)
        self.stop_after = self.moment(choice([0.012, 0.15]) if self.hasty else 0.15)
        self.late_event = self.moment(0.1), choice([None] * 8 + ["pause", "kill_upstream"])
        self.callers = self.random.randint(2, 5)

    @property
    def session_class(self):
        return SESSIONS[self.protocol]

    @property
    def checks_readiness(self):
        return self.followed and self.keys["hold_timeout"] > 0 and (
            self.protocol != "http" or "health_path" in self.keys)

    def _draw_keys(self):
        choice, chance = self.random.choice, self.chance
        keys = {"hold_timeout": AMPLE if self.ample else choice([AMPLE, AMPLE, 0.08, 0]),
                "balance": choice(["round_robin", "least_connections", "source_hash"])}
        if self.followed:
            keys["protocol"] = self.protocol
            if chance(0.4):
                keys["silence"] = choice([0, 0.04, 0.2])
            if self.protocol == "http" and chance(0.3):
                keys["health_path"] = "/health"
        if self.ample or chance(0.3):
            keys["last_call"] = choice([0, 0.05, 0.2] + [0.6] * self.ample)
        return keys

    def draw_caller(self, number, book):
        choice = self.random.choice
        return choice(CALLERS[self.protocol])(number, self.random.getrandbits(32), book,
                                              self.tls and choice(list(TLS_KINDS)), not self.ample)
