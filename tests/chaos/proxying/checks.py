"""Holds what clients and upstreams recorded against the promise. Each check yields what is wrong.

Of lulld, only its reports are read: never where it takes a request to begin or end.
"""

import collections
import re

from checks import SLACK
from clients import client_number
from ledger import TICK
from proxying.http1 import Http1Caller
from proxying.http2 import Http2Caller
from proxying.postgresql import PostgresCaller
from proxying.redis import RedisCaller
from proxying.websocket import WebSocketCaller
from support.daemon import fields

NOTICE = 0.1 * SLACK  # For the workers to learn of a stop that has been logged.
EXPECTED_COMPLAINTS = re.compile(
    r"warning: cut |upstream down|no upstream could be reached|nonsense|lulld is stopping|"
    r"closing connections on a guess|handed over too late|cannot follow the connection|"
    r"a task came too late|tasks were dropped|"
    r"a stop called it off|cannot take over: the other process went away|upgrade failed")
BROKEN_OFF = re.compile(r"closing (\S+): (.* handshake failed: the client left|a TLS record was)")


class Account:
    """Everything that is known about one client."""

    def __init__(self, ledger, client):
        round_, plan, self.client = ledger.round, ledger.plan, client
        self.lines = ledger.connection_lines[client.number]
        self.line = self.lines[0] if self.lines else {}
        self.cut = self.line.get("reason") == "cut"
        self.turned_away = client.number in ledger.turned_away
        self.sessions = [session for session in ledger.sessions if session.caller is client]
        self.ran = [request for request in client.requests if request.runs]
        self.followed = (plan.followed and client.can_be_followed
                         and client.began_at > round_.released_until)
        self.may_be_guessed = client.may_be_guessed or not self.followed
        self.drains = [drain for drain in round_.drains if self._is_under(drain)]
        self.lost_upstream = any(self._may_have_used(backend, at) for at, backend in round_.kills)
        # Its own reset and the death of its upstream are outside the promise.
        self.sound = client.end != "aborted" and not self.lost_upstream
        self.ended_by_lulld = self.sound and bool(self.line) and not client.has_left

    def _is_under(self, drain):
        return drain.at < self.client.ended_at and self.client.began_at < drain.until

    def _may_have_used(self, backend, at):
        open_then = [s for s in self.sessions if s.began_at <= at and (
            s.was_killed and s.backend is backend or s.ended_at > at)]
        if open_then:
            return any(session.backend is backend for session in open_then)
        # It may have been connecting, or have sent nothing yet; but not if it was served later.
        return self.client.began_at <= at <= self.client.ended_at and not self.turned_away and (
            not any(session.began_at > at for session in self.sessions))

    @property
    def losses(self):
        """Work that began, and whose end the client never saw."""
        lost = [f"{request} ran, and was not answered" for request in self.ran
                if request.needs_answer and not request.answered_at]
        if self.client.in_message:
            lost.append("a message to it was left unfinished")
        for session in self.sessions:
            if session.in_message or session.in_transaction:
                lost.append("its upstream was left in a message or a transaction")
        return lost

    @property
    def lost_on_a_guess(self):
        return self.sound and not self.cut and not self.turned_away and bool(self.losses)


class Ledger:
    def __init__(self, round_, pulse):
        self.round, self.plan, self.lulld, self.pulse = round_, round_.plan, round_.lulld, pulse
        self.sessions = [session for backend in round_.backends for session in backend.sessions]
        self.connection_lines = self.lulld.connection_lines(client_number)
        self.turned_away = {client_number(line.text.split(" for ")[1])
                            for line in self.lulld.grep("warning: app: no upstream could")}
        self.reports = {line.pid: fields(line.text) for line in self.lulld.grep("stopped ")}
        self.stopping = {line.pid: line for line in self.lulld.grep("stopping ")}
        self.last = self.lulld.pids[-1]
        self.accounts = [Account(self, client) for client in round_.clients if client.connected_at]

    def time_running(self, since, until):
        return (until - since - self.lulld.time_paused(since, until)
                - self.pulse.time_stalled(since, until))

    def may_be_detaching_elsewhere(self, account, moment):
        """A client that is leaving a drained upstream does so in the process that has it, and only
        then moves to the last one."""
        return any(drain.backend for drain in account.drains) and any(
            account.client.began_at < self.stopping[pid].read_at and moment < ended_at
            for pid, ended_at in self.lulld.ended_at.items() if pid != self.last)

    def drain_times(self, account):
        """When each drain that can have ended that channel began. Only slow work misses a move."""
        times = [drain.at for drain in account.drains]
        return times + [at for at in self.round.upgrades
                        if account.line["pid"] != self.last and at < account.client.ended_at]


# ---- For each client ----

def nothing_runs_twice(ledger, account):
    for request in account.client.requests:
        if len(request.runs) > 1:
            yield f"{request} ran {len(request.runs)} times"
        if request.answered_at and not request.runs:
            yield f"{request} was answered, but never ran"
    if len(account.lines) > 1:
        yield "it was served twice"


def no_byte_is_changed(ledger, account):
    if account.client.garbled:
        yield account.client.garbled


def what_was_disowned_never_ran(ledger, account):
    """A client may send such a request again."""
    for request in account.ran:
        if request.disowned:
            yield f"{request} ran in spite of {request.disowned}"


def what_began_was_finished(ledger, account):
    if account.lost_on_a_guess and not account.may_be_guessed:
        yield from account.losses
    if account.turned_away and account.sound:
        yield from account.losses


def the_first_request_is_served(ledger, account):
    client = account.client
    if not account.line and client.received:
        yield "it was served, but the log does not account for it"
    first = next((drain for drain in account.drains if not drain.backend), None)
    if not (first and account.sound and client in first.delivered):
        return
    if not account.line:
        yield "it had connected before the drain, but was never accepted"
    elif (first.delivered[client] >= client.first_request_bytes
          and first.at <= min(ledger.drain_times(account))):
        if not (account.ran or account.cut or account.turned_away or account.may_be_guessed):
            yield "its first request had arrived before the drain"


def nobody_vanishes(ledger, account):
    """Only a listener that is closing may reset a client without a word."""
    if not account.line and account.client.end != "aborted" and all(
            drain.backend for drain in account.drains):
        yield "it was dropped outside any drain, and the log has no line for it"


def only_a_cut_is_a_reset(ledger, account):
    client = account.client
    if client.end == "truncated" and "tls" in account.line:  # Or its handshake was not over.
        yield "it got a FIN without close_notify"
    if account.sound and account.line and client.end == "reset":
        if not (account.cut or account.turned_away or client.has_left or client.tls
                and not client.is_secure):
            yield f"it was reset, and the log says reason={account.line['reason']}"


def half_an_upload_never_looks_whole(ledger, account):
    if account.client.end != "aborted" and account.followed:
        for session in account.sessions:
            if session.end == "eof" and session.in_message:
                yield "its upstream saw a clean end inside a message"


def cut_at(account):
    """A client that has had its FIN can still be cut later, if its last ACK is delayed."""
    has_fin = account.client.end == "eof" and "read_at" in account.line
    return account.line["read_at"] if has_fin else account.client.ended_at


def nothing_ends_early(ledger, account):
    client, plan = account.client, ledger.plan
    if not account.ended_by_lulld or account.turned_away:
        return
    timeout = plan.shutdown["timeout"]
    if not (times := ledger.drain_times(account)):
        yield "it was closed before any drain"
    elif account.cut and cut_at(account) < min(times) + timeout - TICK:
        yield "it was cut before any deadline"
    elif not account.drains and client.ended_at < min(times) + timeout / 2 - TICK:
        yield "it was closed in an upgrade"


def guesses_wait_for_last_call(ledger, account):
    if account.lost_on_a_guess and account.may_be_guessed and account.line:
        share = 0.5 if account.followed or not account.client.can_be_followed else 0.8
        last_call = ledger.plan.keys.get("last_call", share * ledger.plan.shutdown["timeout"])
        if share == 0.5:  # Where it is not a guess for every channel, last call is spread too.
            last_call -= ledger.plan.shutdown["spread"]
        times = ledger.drain_times(account)
        if not is_documented_loss(account) and times and (
                account.line["read_at"] < min(times) + last_call - TICK):
            yield f"before last call, {account.losses[0]}"


def is_documented_loss(account):
    """Once a message has been pushed, a WebSocket client's requests pass for answers."""
    return account.followed and isinstance(account.client, WebSocketCaller) and any(
        request.form == "pushing" and request.answered_at for request in account.ran)


def a_restart_keeps_its_clients(ledger, account):
    client, plan = account.client, ledger.plan
    if not (account.ended_by_lulld and account.followed and client.can_be_detached):
        return
    if isinstance(client, RedisCaller) and (plan.upstreams > 1 or not plan.keys["hold_timeout"]):
        return
    if account.drains and all(drain.backend for drain in account.drains):
        if not (account.cut or account.turned_away or account.line["pid"] != ledger.last):
            yield "it was closed, though only its upstream was drained"


def a_client_is_held(ledger, account):
    client = account.client
    if "503" in client.goodbyes and not account.turned_away:
        yield "it got a 503 that the log does not account for"
    if account.turned_away and client.began_at > ledger.round.released_until:
        waiting = [r.made_at for r in client.requests if not r.runs]
        since = waiting[0] if account.ran and waiting else client.began_at
        if account.line["read_at"] - since < ledger.plan.keys["hold_timeout"] - TICK:
            yield f"it was turned away after {account.line['read_at'] - since:.3f} s"


def cooperative_clients_are_not_cut(ledger, account):
    if account.cut and ledger.plan.ample:
        yield "it was cut, though there was ample time"


def goodbye_is_said(ledger, account):
    client = account.client
    if not (account.ended_by_lulld and account.followed) or account.cut or account.turned_away:
        return
    heard = account.sessions[-1].goodbyes if account.sessions else None
    if isinstance(client, Http2Caller) and account.ran:
        last_run = max(stream for stream, request in client.streams.items() if request.runs)
        if client.goodbyes[-1:] != [last_run]:
            yield f"no GOAWAY named stream {last_run}, the last that ran"
    if isinstance(client, WebSocketCaller) and client.is_upgraded:
        if client.goodbyes != [1012] or heard not in (None, [1012]):
            yield f"no Close with code 1012 came: its upstream got {heard}"
    if isinstance(client, PostgresCaller) and client.is_logged_in:
        if not client.goodbyes or heard == []:
            yield f"no 57P01 or no Terminate came: its upstream got {heard}"


def goodbye_is_said_at_once(ledger, account):
    """For the protocols in which it lets a client leave with no error."""
    client, stopping = account.client, ledger.stopping[ledger.last]
    if not account.followed or account.line.get("pid") != ledger.last or not account.sound:
        return

    def is_late(moment):
        return not ledger.may_be_detaching_elsewhere(account, moment) and (
            ledger.time_running(stopping.read_at, moment) > NOTICE + ledger.plan.shutdown["spread"])

    if isinstance(client, Http1Caller):
        for request in client.kept_alive:
            if is_late(request.ran_at + request.delay * (request.form != "events")):
                yield f"the response to {request} had no Connection: close"
    if isinstance(client, Http2Caller):
        for request in client.unwarned:
            if is_late(request.ran_at + request.delay):
                yield f"no GOAWAY had come by the response to {request}"


FOR_EACH_CLIENT = [
    nothing_runs_twice, no_byte_is_changed, what_was_disowned_never_ran, what_began_was_finished,
    the_first_request_is_served, nobody_vanishes, only_a_cut_is_a_reset,
    half_an_upload_never_looks_whole, nothing_ends_early, guesses_wait_for_last_call,
    a_restart_keeps_its_clients, a_client_is_held, cooperative_clients_are_not_cut, goodbye_is_said,
    goodbye_is_said_at_once]


# ---- For the round ----

def upstreams_get_what_was_sent(ledger):
    yield from (session.garbled for session in ledger.sessions if session.garbled)


def a_drained_upstream_is_unused(ledger):
    for session in ledger.round.still_used:
        yield f"`drain --wait` returned while it served {session.caller}"


def losses_are_counted(ledger):
    """Each is in the report of the process that was stopping, or in the result of a drain."""
    lost = {"channels_cut": [a for a in ledger.accounts if a.cut],
            "channels_no_upstream": [a for a in ledger.accounts if a.turned_away and not a.cut],
            "closed_on_guess": [a for a in ledger.accounts if a.lost_on_a_guess and a.line
                                and not is_documented_loss(a)]}
    results = [drain.result for drain in ledger.round.drains if drain is not ledger.round.stop]
    for key, accounts in lost.items():
        accounts = [a for a in accounts if not ledger.round.is_released(a.line["pid"])]
        for pid, report in ledger.reports.items():
            since = ledger.stopping[pid].read_at + NOTICE * (key != "channels_cut")
            count = sum(a.line["pid"] == pid and a.client.ended_at > since and
                        a.line["read_at"] > since for a in accounts)
            if report.get(key, 0) < count:
                yield f"process {pid} says {key}={report[key]}, but the ledger has {count}"
        if all(results) and key != "channels_no_upstream":
            count = sum(report.get(key, 0) for report in [*results, *ledger.reports.values()])
            if count < len(accounts):
                yield f"{key} adds up to {count}, but these lost work: " + ", ".join(
                    f"{a.client} {a.losses}" for a in accounts)


def the_status_tells_of_loss(ledger):
    status, report = ledger.lulld.statuses[ledger.last], ledger.reports[ledger.last]
    if status != (75 if report["channels_cut"] or report["tasks_dropped"] else 0):
        yield f"the exit status is {status}"
    if report["channels_cut"] > sum(account.cut for account in ledger.accounts):
        yield f"it says channels_cut={report['channels_cut']}"
    for drain in ledger.round.drains:
        if drain.result and drain.result["status"] != 75 * bool(drain.result["channels_cut"]):
            yield f"`drain --wait` gave {drain.result}"


def surprises_in_the_log(ledger):
    for text in ledger.lulld.complaints(but_for=EXPECTED_COMPLAINTS):
        if "reload failed" in text and ledger.lulld.grep("error: lulld is stopping"):
            continue
        broken = BROKEN_OFF.search(text)
        if not (broken and ledger.round.clients[client_number(broken[1])].broke_off):
            yield text


FOR_THE_ROUND = [upstreams_get_what_was_sent, a_drained_upstream_is_unused, losses_are_counted,
                 the_status_tells_of_loss, surprises_in_the_log]


def tally_up(tally, ledger):
    for account in ledger.accounts:
        client = account.client
        tally[f"clients {type(client).__name__.removesuffix('Caller').lower()}"] += 1
        tally[f"channels {account.line.get('reason', 'not_accepted')}"] += 1
        tally.update(f"goodbye {'GOAWAY' if isinstance(client, Http2Caller) else goodbye}"
                     for goodbye in client.goodbyes[:1])
        tally.update({"proxied over_tls": client.is_secure,
                      "proxied detached": len(account.sessions) > 1,
                      "proxied turned_away": account.turned_away,
                      "proxied lost_on_a_guess": account.lost_on_a_guess,
                      "proxied lost_after_a_push": account.lost_on_a_guess
                      and is_documented_loss(account)})
        tally.update(collections.Counter(
            "requests " + ("done" if r.answered_at else "unanswered" if r.runs else "never_run")
            for r in client.requests))


def faults(round_, pulse, tally):
    return judge(Ledger(round_, pulse), FOR_THE_ROUND, tally)


def judge(ledger, for_the_round, tally):
    tally_up(tally, ledger)
    for check in for_the_round:
        yield from (f"{check.__name__}: {fault}" for fault in check(ledger))
    for account in ledger.accounts:
        for check in FOR_EACH_CLIENT:
            yield from (f"{check.__name__}: {account.client}: {fault}"
                        for fault in check(ledger, account))
