"""Notices when the test itself runs late, as it does on a busy machine."""

import asyncio
from time import monotonic

from wire import Watched

BEAT = 0.01
STEADY_BEATS = 2


class Pulse(Watched):
    def __init__(self):
        super().__init__()
        self._loop, self._stalls, self._punctual = asyncio.get_running_loop(), [], 0
        self._schedule()

    def _schedule(self):
        self._due_at = monotonic() + BEAT
        self._loop.call_later(BEAT, self._beat)

    def _beat(self):
        self._punctual += 1
        if monotonic() > self._due_at + BEAT:
            self._stalls.append((self._due_at, monotonic()))
            self._punctual = 0
        self._schedule()
        self.changed()

    @property
    def is_steady(self):
        return self._punctual >= STEADY_BEATS

    def _stalls_within(self, since, until):
        for start, end in reversed(self._stalls):
            if end < since:
                break
            yield max(min(end, until) - max(start, since), 0)

    def longest_stall(self, since, until):
        """Within that time, the longest stretch in which the test may have seen nothing."""
        return max(self._stalls_within(since, until), default=0)

    def time_stalled(self, since, until):
        return sum(self._stalls_within(since, until))
