"""Holds a round's ledger against the promise. Each check yields what is wrong.

Bytes, requests and ends are judged exactly. Only upper limits on time get slack.
"""

import math
import re

from counts import count_bounds
from harness import SANITIZE
from ledger import TICK

SLACK = 3 if SANITIZE else 1  # Seconds that a busy machine may add to a deadline.
LINGER = 0.1
EXPECTED_COMPLAINTS = re.compile(
    r"warning: cut |tasks were dropped|offloaded jobs are still running|upstream down|"
    r"no upstream could be reached|nonsense|reload failed|lulld is stopping|"
    r"a stop called it off|cannot take over: the other process went away")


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
    fin_may_be_out = account.cut_waiting_for in ("output", None) or account.service.name == "sink"
    if account.cut and account.looks_whole and not fin_may_be_out:
        yield "it was cut, but saw a clean end"
    if account.looks_whole and client.end == "eof":
        if account.line["bytes_sent"] != client.received:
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
    client, life = account.client, account.life
    if not account.sound or not account.line or (client.left_at or math.inf) < client.ended_at:
        return
    if account.called_exit:  # Its handler never returned, so there is nothing to wait for.
        return
    if client.ended_at < account.may_end_at:
        yield "it was closed before any drain"
        return
    if account.cut or not account.only_the_stop or ledger.round.forced_at or client.end != "eof":
        return
    least = 0.5 if account.service.name == "proxy" else 0
    silence = account.service.keys.get("silence",
                                       min(max(life.quiet_period, least), life.timeout / 4))
    before_last_call = client.ended_at < account.may_end_at + account.last_call - TICK
    if before_last_call and longest_silence(account) < silence - TICK:
        yield f"it was closed before last call, with less than {silence} s of silence"


def longest_silence(account):
    """The most that lulld can have seen when it decided to send FIN."""
    client = account.client
    handled = [send for send in client.sends if send.total_bytes <= account.handled_bytes]
    pauses = list(zip([client.began_at] + [send.began_at for send in handled],
                      [send.ended_at for send in handled] + [client.ended_at]))
    if account.service.name != "sink":  # Only that handles input after its FIN.
        del pauses[:-1]
    return max(end - start for start, end in pauses if end >= account.may_end_at)


def the_close_lingers(ledger, account):
    client = account.client
    hurried = account.life.report["reason"] != "quiet" or not account.only_the_stop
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


# ---- For each process ----

def the_report_matches(ledger, life):
    for key, (least, most) in count_bounds(ledger, life).items():
        if not least <= life.report[key] <= most:
            yield f"{key}={life.report[key]}, but the ledger has {least} to {most}"
    if life.report["reason"] == "quiet" and life.report["tasks_dropped"]:
        yield "tasks were dropped in a quiet ending"
    if not life.log[-1].startswith("stopped "):
        yield "the report is not the last line"


def the_status_tells_of_loss(ledger, life):
    due = [75 if life.report["channels_cut"] or life.report["tasks_dropped"] else 0]
    if ledger.plan.stop == "exit 3":
        if life.stopping["cause"] == "exit":
            due = [3]
        elif any(a.called_exit and a.life is life for a in ledger.accounts):
            due.append(3)  # It was stopping already, so the request may have been refused.
    if life.status not in due:
        yield f"the exit status is {life.status}, not {due[0]}"


def the_deadline_holds(ledger, life):
    stopping, report = life.stopping, life.report
    configs = ledger.round.shutdowns[-1 - ledger.plan.hasty:]
    if life.is_last and not any((life.quiet_period, life.timeout) == (
            shutdown["quiet_period"], shutdown["timeout"]) for shutdown in configs):
        yield "the stop did not use the config's quiet period and timeout"
    least_ms = {"quiet": stopping["quiet_period_ms"], "timeout": stopping["timeout_ms"],
                "forced": 0 if ledger.round.forced_at else math.inf,
                "handover": math.inf if life.is_last else 0}[report["reason"]]
    if report["elapsed_ms"] < least_ms:
        yield f"reason={report['reason']} after {report['elapsed_ms']} ms"
    if life.overrun > (0.5 if life.stuck else 0.1) + SLACK:
        yield f"the process was gone {life.overrun:.3f} s after the deadline"


FOR_EACH_PROCESS = [the_report_matches, the_status_tells_of_loss, the_deadline_holds]


# ---- For the round ----

def surprises_in_the_log(ledger):
    for line in ledger.lulld.lines:
        if re.match(r"error|warning|.*(Sanitizer|runtime error)", line.text):
            if not EXPECTED_COMPLAINTS.search(line.text):
                yield line.text


def faults(ledger):
    yield from (f"surprises_in_the_log: {text}" for text in surprises_in_the_log(ledger))
    for life in ledger.lives.values():
        for check in FOR_EACH_PROCESS:
            yield from (f"{check.__name__}: process {life.pid}: {fault}"
                        for fault in check(ledger, life))
    for account in ledger.accounts:
        for check in FOR_EACH_CLIENT:
            yield from (f"{check.__name__}: {account.client}: {fault}"
                        for fault in check(ledger, account))
