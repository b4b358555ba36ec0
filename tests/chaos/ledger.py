"""What is known once a round has ended, sorted by client and by process."""

import math
from signal import SIGQUIT

from clients import client_number
from protocol import read_journals
from support.daemon import fields

TICK = 0.002  # lulld's clock counts whole milliseconds.


class Drain:
    """What one notice means for one channel. Each moment is the earliest that it can be."""

    def __init__(self, ledger, notice, service, life):
        self.notice, self.timeout, self.start_at = notice, notice.timeout, notice.at - TICK
        forced_at = math.inf
        if notice is ledger.round.stop:
            forced_at = ledger.round.forced_at or math.inf
            self.start_at = min(self.start_at + life.delay, forced_at)
            self.timeout = min(other.timeout for other in ledger.lives.values()
                               if other.is_last or other.stopping["cause"] != "handover")
        self.deadline_at = min(self.start_at + self.timeout, forced_at)

        silence = service.setting("silence", self.timeout)
        self.patient = service.name == "proxy" and silence is None
        usual = max(life.quiet_period, 0.5 if service.name == "proxy" else 0)
        self.silence = service.setting("silence", self.timeout,
                                       min(usual, self.timeout / (10 if self.patient else 4)))
        last_call = service.setting("last_call", self.timeout,
                                    self.timeout * (0.8 if self.patient else 0.5))
        self.last_call_at = min(self.start_at + last_call - TICK, self.deadline_at)

        self.may_end_at = self.start_at
        if notice.senders and not notice.service and service.name != "unruly":  # That cannot save.
            self.may_end_at += max(last_call, self.timeout / 2)  # Only slow work stays behind.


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
        self.life = ledger.lives[self.line.get("pid", ledger.last.pid)]  # Where it ended.
        self.notices = [n for n in round_.notices if n.concerns(client, self.line.get("pid"))]
        self.notice = self.notices[0]
        self.only_the_stop = self.notice is round_.stop
        self.retired = any(notice.service and not notice.senders for notice in self.notices)
        self.drains = [Drain(ledger, notice, self.service, self.life) for notice in self.notices]
        self.may_end_at = min(drain.may_end_at for drain in self.drains)
        self.last_call_at = min(drain.last_call_at for drain in self.drains)
        self.patient = all(drain.patient for drain in self.drains)
        self.sessions = [session for upstream in round_.upstreams for session in upstream.sessions
                         if session.client == client.number]
        self.lost_upstream = self.service.name == "proxy" and bool(
            self.line["upstream"] in round_.deaths if "upstream" in self.line else round_.deaths)
        # Its own reset and the death of its upstream are outside the promise.
        self.sound = client.end != "aborted" and not self.lost_upstream
        self.timed_out = self.reason == "idle"
        reset_as_idle = self.timed_out and client.end == "reset"
        self.finished = self.sound and bool(self.line) and not self.cut and not reset_as_idle
        # A FIN cannot be recalled, so a cut may find only the last acknowledgement missing.
        self.looks_whole = self.finished or self.sound and self.cut and client.end == "eof"

        if self.service.name == "proxy":
            self.ran = [line for session in self.sessions for line in session.ran]
        else:
            self.ran = ledger.journals[client.number] if self.service.keeps_journal else None

    @property
    def ended_by_lulld(self):
        return self.sound and bool(self.line) and (
            self.client.ended_at <= (self.client.left_at or math.inf))

    @property
    def lost_paused_work(self):
        return self.client.in_transaction or any(session.abandoned for session in self.sessions)

    @property
    def needed_a_guess(self):
        """Nothing else lets a patient proxy end a channel that neither peer has ended."""
        return self.patient and self.finished and not self.timed_out and (
            self.ended_by_lulld or self.lost_paused_work)

    @property
    def handled_sends(self):
        return [send for send in self.client.sends if send.total_bytes <= self.handled_bytes]

    @property
    def last_heard_at(self):
        """The channel was open until then at least."""
        return max([self.client.began_at, *(send.began_at for send in self.handled_sends)])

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
        self.asked_at = min(n.at for n in round_.notices if n is round_.stop or pid in n.senders)
        self.ended_at = lulld.ended_at[pid]  # As the test saw it, which may be late.
        self.earlier = lulld.pids[:lulld.pids.index(pid)]
        self.successor = None if self.is_last else ledger.lives[lulld.pids[len(self.earlier) + 1]]
        # A stop that was too late to call the upgrade off keeps it until its successor has exited.
        self.stays = not self.is_last and self.stopping["cause"] != "handover"

        begun_at = self.stopping["read_at"]
        forced = [max(s.at, begun_at) for s in lulld.signals if (s.number, s.pid) == (SIGQUIT, pid)]
        self.deadline_at = min([begun_at + self.delay + self.timeout, *forced])
        if self.successor:
            self.deadline_at = min(self.deadline_at, max(self.successor.deadline_at, begun_at))
        due_at = max(self.deadline_at, self.successor.ended_at if self.stays else 0)
        self.overrun = ledger.time_running(due_at, self.ended_at)


class Ledger:
    def __init__(self, round_, pulse):
        self.round, self.plan, self.lulld, self.pulse = round_, round_.plan, round_.lulld, pulse
        self.journals = read_journals(round_.directory)
        self.connection_lines = self.lulld.connection_lines(client_number)
        self.cuts = {client_number(line["peer"]): line["waiting_for"]
                     for line in self.parsed("warning: cut ")}
        self.lives = {}
        for pid in reversed(self.lulld.pids):  # Each needs its successor.
            self.lives[pid] = Life(self, pid)
        self.last = self.lives[self.lulld.pids[-1]]
        self.accounts = [Account(self, client) for client in round_.clients if client.began_at]

    def time_running(self, since, until):
        """Less the time for which the daemon was paused or the test saw nothing."""
        return (until - since - self.lulld.time_paused(since, until)
                - self.pulse.longest_stall(since, until))

    def parsed(self, beginning, pid=None):
        return [{**fields(line.text), "read_at": line.read_at, "pid": line.pid}
                for line in self.lulld.grep(beginning) if pid in (None, line.pid)]
