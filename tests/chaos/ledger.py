"""What is known once a round has ended, sorted by client and by process."""

import collections
import math
from signal import SIGQUIT

from clients import client_number
from harness import fields
from protocol import read_journals

TICK = 0.002  # lulld's clock counts whole milliseconds.


class Account:
    """Everything that is known about one client."""

    def __init__(self, ledger, client):
        round_, self.client, self.service = ledger.round, client, client.service
        self.lines = ledger.connection_lines[client.number]
        self.line = self.lines[0] if self.lines else {}
        self.reason = self.line.get("reason")
        self.cut = self.reason == "cut"
        self.called_exit = client.habit == "trigger" and ledger.plan.cause == "exit"
        self.cut_waiting_for = ledger.cuts.get(client.number)  # None if the log summed it up.
        self.life = ledger.lives[self.line.get("pid", ledger.lulld.pids[-1])]  # Where it ended.
        self.notices = [n for n in round_.notices if n.concerns(client, self.line.get("pid"))]
        self.notice = self.notices[0]
        self.only_the_stop = self.notice is round_.stop
        self.retired = any(notice.service for notice in self.notices)
        self.last_call = self.service.keys.get("last_call", self.life.timeout / 2)
        self.may_end_at = min(self._allowed_from(round_, notice) for notice in self.notices)
        self.sessions = [session for upstream in round_.upstreams for session in upstream.sessions
                         if session.client == client.number]
        self.lost_upstream = self.service.name == "proxy" and bool(
            self.line["upstream"] in round_.deaths if "upstream" in self.line else round_.deaths)
        # Its own reset and the death of its upstream are outside the promise.
        self.sound = client.end != "aborted" and not self.lost_upstream
        self.finished = self.sound and bool(self.line) and not self.cut
        # A FIN cannot be recalled, so a cut may find only the last acknowledgement missing.
        self.looks_whole = self.finished or self.sound and self.cut and client.end == "eof"

        if self.service.name == "proxy":
            self.ran = [line for session in self.sessions for line in session.ran]
        else:
            self.ran = ledger.journals[client.number] if self.service.keeps_journal else None

    def _allowed_from(self, round_, notice):
        if notice is round_.stop:
            return min(notice.at + self.life.delay - TICK, round_.forced_at or math.inf)
        if notice.giver and self.service.name != "unruly":  # That module cannot save a channel.
            return notice.at + max(self.last_call, self.life.timeout / 2) - TICK  # Slow work.
        return notice.at

    def entry(self, number):
        """What running a request leaves in the journal or with the upstream."""
        if self.service.name == "clerk":
            return b"%d %d\n" % (self.client.number, number)
        return self.client.messages[number] + b"\n"

    @property
    def done(self):
        """How many requests are known to have been dealt with."""
        return len(self.ran) if self.service.name == "sink" else self.client.answered

    @property
    def handled_bytes(self):
        """Exact for a channel that finished, and otherwise the least that it can be."""
        if self.called_exit:  # There is no reply to tell by.
            return 0
        if self.service.name == "raw":
            return self.client.received
        if self.service.name == "proxy":
            return sum(session.received for session in self.sessions)
        return self.client.request_ends[self.done]


class Life:
    """Everything that is known about one process, and its stop."""

    def __init__(self, ledger, pid):
        lulld, round_ = ledger.lulld, ledger.round
        stops, reports = ledger.parsed("stopping ", pid), ledger.parsed("stopped ", pid)
        assert len(stops) == len(reports) == 1, f"process {pid} did not report exactly one stop"
        self.pid, self.stopping, self.report = pid, stops[0], reports[0]
        self.quiet_period, self.timeout, self.delay = (
            self.stopping[f"{key}_ms"] / 1000 for key in ("quiet_period", "timeout", "delay"))
        self.status, self.is_last = lulld.statuses[pid], pid == lulld.pids[-1]
        self.log = [line.text for line in lulld.lines if line.pid == pid]
        self.stuck = any(text.startswith("error: stuck") for text in self.log)
        self.asked_at = min(n.at for n in round_.notices if n is round_.stop or n.giver == pid)

        begun_at = self.stopping["read_at"]
        forced = [max(s.at, begun_at) for s in lulld.signals if (s.number, s.pid) == (SIGQUIT, pid)]
        deadline = min([begun_at + self.delay + self.timeout, *forced])
        ended_at = lulld.ended_at[pid]  # As the test saw it, which may be late.
        self.overrun = ended_at - deadline - ledger.pulse.longest_stall(deadline, ended_at)


class Ledger:
    def __init__(self, round_, pulse):
        self.round, self.plan, self.lulld, self.pulse = round_, round_.plan, round_.lulld, pulse
        self.journals = read_journals(round_.directory)
        self.connection_lines = collections.defaultdict(list)
        for line in self.parsed("connection "):
            self.connection_lines[client_number(line["peer"])].append(line)
        self.cuts = {client_number(line["peer"]): line["waiting_for"]
                     for line in self.parsed("warning: cut ")}
        self.lives = {pid: Life(self, pid) for pid in self.lulld.pids}
        self.accounts = [Account(self, client) for client in round_.clients if client.began_at]

    def parsed(self, beginning, pid=None):
        return [{**fields(line.text), "read_at": line.read_at, "pid": line.pid}
                for line in self.lulld.grep(beginning) if pid in (None, line.pid)]
