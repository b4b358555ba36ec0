"""Holds a round's ledger against the promise. Each check yields what is wrong.

Bytes, requests and ends are judged exactly. A count in the report is held between the channels that
certainly ended inside the drain and those that may have, which are mostly the same. Only upper
limits on time get slack.
"""

import collections
import math
import re

from clients import client_number
from harness import SANITIZE, fields
from protocol import read_journals

SLACK = 3 if SANITIZE else 1  # Seconds that a busy machine may add to a deadline.
TICK = 0.002  # lulld's clock counts whole milliseconds.
LINGER = 0.1
EXPECTED_COMPLAINTS = re.compile(
    r"warning: cut |tasks were dropped|offloaded jobs are still running|upstream down|"
    r"no upstream could be reached|nonsense|reload failed|upgrade failed|lulld is stopping")


class Account:
    """Everything that is known about one client."""

    def __init__(self, ledger, client):
        round_, self.client, self.service = ledger.round, client, client.service
        self.lines = ledger.connection_lines[client.number]
        self.line = self.lines[0] if self.lines else {}
        self.reason = self.line.get("reason")
        self.cut = self.reason == "cut"
        self.cut_waiting_for = ledger.cuts.get(client.number)
        self.notices = [notice for notice in round_.notices if notice.concerns(client)]
        self.notice = self.notices[0]
        self.only_the_stop = self.notice is round_.stop
        self.may_end_at = ledger.drain_may_begin_at if self.only_the_stop else self.notice.at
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
        if self.service.name == "raw":
            return self.client.received
        if self.service.name == "proxy":
            return sum(session.received for session in self.sessions)
        return self.client.request_ends[self.done]


class Ledger:
    def __init__(self, round_):
        self.round, self.plan, self.lulld = round_, round_.plan, round_.lulld
        self.journals = read_journals(round_.directory)
        self.connection_lines = collections.defaultdict(list)
        for line in self.parsed("connection "):
            self.connection_lines[client_number(line["peer"])].append(line)
        self.cuts = {client_number(line["peer"]): line["waiting_for"]
                     for line in self.parsed("warning: cut ")}
        self.reports = self.parsed("stopped ")
        stops = [line for line in self.parsed("stopping ") if line["cause"] != "handover"]
        assert stops and len(self.reports) == len(self.lulld.pids), "a process gave no report"
        self.stopping = stops[-1]
        self.report = [r for r in self.reports if r["reason"] != "handover"][-1]
        self.delay, self.timeout = (self.stopping[key] / 1000 for key in ("delay_ms", "timeout_ms"))
        self.drain_may_begin_at = min(round_.stop.at + self.delay - TICK,
                                      round_.forced_at or math.inf)
        self.accounts = [Account(self, client) for client in round_.clients if client.began_at]

    def parsed(self, beginning):
        return [{**fields(line.text), "read_at": line.read_at}
                for line in self.lulld.grep(beginning)]


# ---- For each client ----

def nothing_is_doubled_or_out_of_order(ledger, account):
    client = account.client
    if client.garbled:
        yield client.garbled
    if account.ran is not None:
        sent = client.requests_within(client.sent)
        if account.ran != [account.entry(number) for number in range(min(len(account.ran), sent))]:
            yield f"what ran is not the start of what was sent: {[x[:12] for x in account.ran]}"
        if account.service.name != "sink" and client.answered > len(account.ran):
            yield f"only {len(account.ran)} requests ran"
    if len(account.lines) > 1 or len(account.sessions) > 1:
        yield "it was served twice"


def what_ran_was_answered(ledger, account):
    client = account.client
    covered = account.service.framed or account.service.name == "proxy" and not client.pipelined
    if not (account.looks_whole and covered) or account.cut and account.service.name == "sink":
        return
    if account.ran is not None and account.done != len(account.ran):
        yield f"{len(account.ran)} requests ran"
    if client.received != client.reply_ends[client.answered]:
        yield "a reply was left unfinished"


def what_had_arrived_was_answered(ledger, account):
    client = account.client
    if not account.line:
        if account.ran or client.received:
            yield "it was served, but the log does not account for it"
        if client.began_at and client.connected_at is None:
            if client.ended_at < account.may_end_at:
                yield "it was refused before any drain"
        elif client in account.notice.delivered and account.sound:
            yield "it had connected before the drain, but was never accepted"
    elif account.finished and client.habit != "trigger":
        due = client.requests_within(account.notice.delivered.get(client, 0))
        if not account.service.framed:  # Only the first exchange is certain, if it is one piece.
            due = min(due, 1) if due and client.reply_ends[1] + client.request_ends[1] < 4096 else 0
        if account.done < due:
            yield f"{due} requests had arrived before the drain"


def only_a_cut_is_a_reset(ledger, account):
    client = account.client
    if account.finished and client.end != "eof":
        yield f"it was not cut, and the log says reason={account.reason}"
    # A one-way service sends its FIN at last call, and goes on reading.
    fin_may_be_out = account.cut_waiting_for == "output" or account.service.name == "sink"
    if account.cut and account.looks_whole and not fin_may_be_out:
        yield "it was cut, but saw a clean end"
    if account.looks_whole and client.end == "eof" and account.line["bytes_sent"] != client.received:
        yield f"the log says bytes_sent={account.line['bytes_sent']}"
    if account.line.get("bytes_received", 0) > client.sent:
        yield f"the log says bytes_received={account.line['bytes_received']}"
    if account.lost_upstream and client.end == "eof" and not client.pipelined:
        if len(account.ran) > client.answered:
            yield "its upstream died owing a reply, but it saw a clean end"


def half_an_upload_never_looks_whole(ledger, account):
    for session in account.sessions:
        if session.end == "eof" and session.inbox and b"\n" not in session.inbox:
            yield f"its upstream saw a clean end {len(session.inbox)} bytes into a request"


def nothing_ends_early(ledger, account):
    client = account.client
    if not account.sound or not account.line or (client.left_at or math.inf) < client.ended_at:
        return
    if client.ended_at < account.may_end_at:
        yield "it was closed before any drain"
    if account.cut or not account.only_the_stop or ledger.round.forced_at or client.end != "eof":
        return
    if client.habit == "trigger" and ledger.plan.cause == "exit":
        return  # Its handler never returned, so there is nothing to wait for.
    keys, quiet = account.service.keys, ledger.stopping["quiet_period_ms"] / 1000
    silence = keys.get("silence", min(max(quiet, 0.5 * (account.service.name == "proxy")),
                                      ledger.timeout / 4))
    last_call_at = account.may_end_at + keys.get("last_call", ledger.timeout / 2)
    handled = [at for end, at in client.sent_at if end <= account.handled_bytes]
    if client.ended_at < min(max(handled, default=client.began_at) + silence, last_call_at) - TICK:
        yield f"it was closed before last call, with less than {silence} s of silence"


def the_close_lingers(ledger, account):
    client = account.client
    hurried = ledger.report["reason"] != "quiet" or not account.only_the_stop
    if account.finished and client.send_error and client.longest_pause < LINGER - TICK:
        if not hurried:
            yield "its socket was closed while it was still sending"


def cooperative_clients_are_not_cut(ledger, account):
    if account.cut and ledger.plan.ample and not ledger.round.forced_at:
        yield "it was cut, though there was ample time"


FOR_EACH_CLIENT = [nothing_is_doubled_or_out_of_order, what_ran_was_answered,
                   what_had_arrived_was_answered, only_a_cut_is_a_reset,
                   half_an_upload_never_looks_whole, nothing_ends_early, the_close_lingers,
                   cooperative_clients_are_not_cut]


# ---- For the round ----

def count_bounds(ledger):
    """For each count in the report, the least and the most that the ledger allows."""
    begun_at = ledger.stopping["read_at"] if not ledger.delay else math.inf
    possible = [a for a in ledger.accounts if a.line and a.line["read_at"] > ledger.round.stop.at]
    certain = [a for a in possible if a.only_the_stop and (
        a.reason in ("drain", "cut") or a.sound and (a.client.left_at or math.inf) > begun_at)]
    cut = [a for a in possible if a.cut]
    deferred = [a.client.delays_ms[:len(a.ran)] for a in ledger.accounts
                if a.service.name == "clerk"]
    return {
        "channels_closed": (sum(not a.cut for a in certain), len(possible) - len(cut)),
        "channels_cut": (sum(a.cut for a in certain), len(cut)),
        "closed_on_silence": (0, sum(a.reason == "drain" for a in possible)),
        "bytes_refused": (
            sum(a.line["bytes_received"] - a.handled_bytes for a in certain
                if a.finished and a.client.habit != "trigger"),
            sum(a.client.sent - a.handled_bytes for a in possible)),
        "bytes_unsent": (
            sum(a.line["bytes_sent"] - a.client.received for a in certain if a.cut and a.sound),
            sum(a.client.reply_ends[-1] + a.client.sent * (a.service.name == "proxy")
                for a in cut)),
        "tasks_run": (0, sum(sum(map(bool, delays)) for delays in deferred) + sum(
            len(a.client.messages) + 1 for a in ledger.accounts
            if a.service.name in ("spool", "sink"))),
    }


def the_report_matches(ledger):
    for key, (least, most) in count_bounds(ledger).items():
        if not least <= ledger.report[key] <= most:
            yield f"{key}={ledger.report[key]}, but the ledger has {least} to {most}"
    if ledger.report["reason"] == "quiet" and ledger.report["tasks_dropped"]:
        yield "tasks were dropped in a quiet ending"
    if not ledger.lulld.lines[-1].text.startswith("stopped "):
        yield "the report is not the last line"


def the_status_tells_of_loss(ledger):
    due = [75 if r["channels_cut"] or r["tasks_dropped"] else 0 for r in ledger.reports]
    statuses = list(ledger.lulld.statuses.values())
    if ledger.plan.stop == "exit 3":
        due[ledger.reports.index(ledger.report)] = 3
    if sorted(statuses) != sorted(due):
        yield f"the exit statuses are {statuses}, not {due}"


def the_deadline_holds(ledger):
    stopping, report, forced_at = ledger.stopping, ledger.report, ledger.round.forced_at
    keys = "quiet_period", "timeout"
    if not any(all(stopping[f"{key}_ms"] == round(shutdown[key] * 1000) for key in keys)
               for shutdown in ledger.round.shutdowns[-1 - ledger.plan.hasty:]):
        yield "the stop did not use the config's quiet period and timeout"
    least_ms = {"quiet": stopping["quiet_period_ms"], "timeout": stopping["timeout_ms"],
                "forced": 0 if forced_at else math.inf}[report["reason"]]
    if report["elapsed_ms"] < least_ms:
        yield f"reason={report['reason']} after {report['elapsed_ms']} ms"
    if overrun(ledger) > (0.5 if ledger.lulld.grep("error: stuck") else 0.1) + SLACK:
        yield f"the process was gone {overrun(ledger):.3f} s after the deadline"


def overrun(ledger):
    begun_at = ledger.stopping["read_at"]
    forced_at = max(ledger.round.forced_at or math.inf, begun_at)
    return ledger.lulld.gone_at - min(begun_at + ledger.delay + ledger.timeout, forced_at)


def the_log_holds_no_surprise(ledger):
    for line in ledger.lulld.lines:
        if re.match(r"error|warning|.*(Sanitizer|runtime error)", line.text):
            if not EXPECTED_COMPLAINTS.search(line.text):
                yield line.text


FOR_THE_ROUND = [the_report_matches, the_status_tells_of_loss, the_deadline_holds,
                 the_log_holds_no_surprise]


def faults(ledger):
    for check in FOR_THE_ROUND:
        yield from (f"{check.__name__}: {fault}" for fault in check(ledger))
    for account in ledger.accounts:
        for check in FOR_EACH_CLIENT:
            yield from (f"{check.__name__}: {account.client}: {fault}"
                        for fault in check(ledger, account))
