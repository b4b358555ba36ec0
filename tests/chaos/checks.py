"""Holds a round's ledger against the promise. Each check yields what is wrong.

Bytes, requests and ends are judged exactly. Only upper limits on time get slack.
"""

import math
import re

from counts import count_bounds, counted
from ledger import TICK, Ledger
from support.build import SANITIZE

SLACK = 3 if SANITIZE else 1  # Seconds that a busy machine may add to a deadline.
LINGER = 0.1
LATE = 0.02  # A pause shows only if it lasts this long past the time that a timer was due.
EXPECTED_COMPLAINTS = re.compile(
    r"warning: cut |tasks were dropped|offloaded jobs are still running|upstream down|"
    r"no upstream could be reached|nonsense|reload failed|lulld is stopping|"
    r"closing connections on a guess|handed over too late|"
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
    if account.patient and account.lost_paused_work:  # See the_proxy_is_patient().
        return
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
    elif account.finished and not account.timed_out and client.habit != "trigger":
        due = client.requests_within(account.notice.delivered.get(client, 0))
        if not account.service.framed:  # Only the first exchange is certain, if it is one piece.
            due = min(due, 1) if due and client.reply_ends[1] + client.request_ends[1] < 4096 else 0
        given_up = sum(session.abandoned for session in account.sessions)
        if account.done + given_up < due:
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
        given_up = sum(s.abandoned and s.end == "eof" for s in account.sessions)  # While it lived.
        if len(account.ran) > client.answered + given_up:
            yield "its upstream died owing a reply, but it saw a clean end"


def half_an_upload_never_looks_whole(ledger, account):
    for session in account.sessions:
        if session.end == "eof" and session.inbox and b"\n" not in session.inbox:
            yield f"its upstream saw a clean end {len(session.inbox)} bytes into a request"


def nothing_ends_early(ledger, account):
    client = account.client
    if not account.ended_by_lulld or account.timed_out or was_cut_as_idle(ledger, account):
        return
    if account.called_exit:  # Its handler never returned, so there is nothing to wait for.
        return
    if client.ended_at < account.may_end_at:
        yield "it was closed before any drain"
        return
    if account.cut and account.line["read_at"] < min(d.deadline_at for d in account.drains):
        yield "it was cut before any deadline"
    if account.cut or not account.only_the_stop or ledger.round.forced_at or client.end != "eof":
        return
    silence = account.drains[0].silence
    if client.ended_at < account.last_call_at and longest_silence(account) < silence - TICK:
        yield f"it was closed before last call, with less than {silence} s of silence"


def longest_silence(account):
    """The most that lulld can have seen when it decided to send FIN."""
    client, handled = account.client, account.handled_sends
    pauses = list(zip([client.began_at] + [send.began_at for send in handled],
                      [send.ended_at for send in handled] + [client.ended_at]))
    if account.service.name != "sink":  # Only that handles input after its FIN.
        del pauses[:-1]
    return max(end - start for start, end in pauses if end >= account.may_end_at)


def the_proxy_is_patient(ledger, account):
    """counts.py sees to it that whatever is closed later is reported as a guess."""
    if not account.needed_a_guess:
        return
    ended_at = min(end.ended_at for end in [account.client, *account.sessions])
    if ended_at < account.last_call_at:
        work = " in the middle of its work" * account.lost_paused_work
        yield f"it was closed{work}, {account.last_call_at - ended_at:.3f} s before last call"
    silence = min(drain.silence for drain in account.drains)
    for session in account.sessions:
        if session.abandoned and session.ended_at - session.spoke_at < silence - TICK:
            yield f"its reply was given up after a pause of less than {silence} s"


def refused_from(account):
    """A proxy refuses input after last call, and once silence has made it end the upstream's."""
    return min([account.last_call_at] + [
        max(drain.start_at, account.last_heard_at + drain.silence - TICK)
        for drain in account.drains if not drain.patient])


def was_idle(ledger, account):
    """Whether the client can have left lulld without input for the whole `idle_timeout`."""
    client = account.client
    unhandled = client.sends[len(account.handled_sends):]
    if account.service.name == "proxy":  # What it refuses moves nowhere.
        unhandled = [send for send in unhandled if send.ended_at < refused_from(account)]
    starts = [account.last_heard_at] + [send.began_at for send in unhandled]
    ends = [send.ended_at for send in unhandled] + [client.ended_at]
    gaps = [end - start for start, end in zip(starts, ends)]
    limit = account.service.keys.get("idle_timeout", math.inf)
    for index, send in enumerate(unhandled, 1):
        if account.service.framed and client.requests_within(send.total_bytes) > account.done:
            # It waited for lulld's own work, which a pause holds up.
            gaps[index] -= ledger.lulld.time_paused(starts[index], ends[index], limit + 2 * LATE)
    if account.finished:  # A clean end says that lulld had handled all that it had read.
        del gaps[1:]
    return max(gaps) >= limit - TICK


def was_cut_as_idle(ledger, account):
    return account.cut and was_idle(ledger, account)


def only_the_idle_time_out(ledger, account):
    if account.timed_out and account.sound and not was_idle(ledger, account):
        yield "it was closed as idle, though it was lulld that kept it waiting"


def the_close_lingers(ledger, account):
    client = account.client
    hurried = account.life.report["reason"] != "quiet" or not account.only_the_stop
    if account.finished and client.send_error and client.longest_pause < LINGER - TICK:
        if not hurried:
            yield "its socket was closed while it was still sending"


def cooperative_clients_are_not_cut(ledger, account):
    if account.cut and ledger.plan.ample and not ledger.round.forced_at:
        if not was_cut_as_idle(ledger, account):
            yield "it was cut, though there was ample time"


FOR_EACH_CLIENT = [nothing_is_doubled_or_out_of_order, what_ran_was_answered,
                   what_had_arrived_was_answered, only_a_cut_is_a_reset,
                   half_an_upload_never_looks_whole, nothing_ends_early, the_proxy_is_patient,
                   only_the_idle_time_out, the_close_lingers, cooperative_clients_are_not_cut]


# ---- For each process ----

def the_report_matches(ledger, life):
    for key, (least, most) in count_bounds(ledger, life).items():
        if not least <= life.report.get(key, 0) <= most:
            yield f"{key}={life.report.get(key)}, but the ledger has {least} to {most}"
    inherited = ledger.lives[life.earlier[-1]].report["tasks_dropped"] if life.earlier else 0
    if life.report["reason"] == "quiet" and life.report["tasks_dropped"] > inherited:
        yield "tasks were dropped in a quiet ending"
    if not life.log[-1].startswith("stopped "):
        yield "the report is not the last line"


def guesses_are_warned_of(ledger, life):
    own = [a for a in ledger.accounts if a.line and a.life is life and a.service.name == "proxy"]
    warnings = sum("closing connections on a guess" in text for text in life.log)
    least = any(account.needed_a_guess for account in own)
    most = len({drain.notice for account in own for drain in account.drains if drain.patient})
    if not least <= warnings <= most:
        yield f"it warned {warnings} times of closing on a guess"


def leftovers_are_answered_for(ledger, life):
    certain, _ = counted(ledger, life)
    reset = [account for account in certain if account.sound and account.client.end == "reset"]
    leftovers = [account for account in reset if account.life is not life]
    if leftovers and (life.report["channels_cut"] < len(reset) or life.status == 0):
        yield (f"{len(reset)} clients were reset, {len(leftovers)} of them by an earlier process, "
               f"but it says channels_cut={life.report['channels_cut']} and status {life.status}")
    for earlier in {account.life for account in certain} - {life}:
        if life.report["tasks_dropped"] < earlier.report["tasks_dropped"]:
            yield f"it leaves out tasks that process {earlier.pid} dropped"


def paused_is_not_stuck(ledger, life):
    if life.stuck and ledger.lulld.time_paused(life.asked_at, life.ended_at):
        yield "it was paused, and claimed to be stuck"


def nothing_outlives_the_stop(ledger, life):
    if (late := ledger.time_running(ledger.last.ended_at, life.ended_at)) > SLACK:
        yield f"it was gone {late:.3f} s after the last process"


def lullctl_tells_the_same(ledger, life):
    if life.is_last and ledger.round.lullctl:
        if (answer := ledger.round.lullctl.result()) != (life.status, life.log[-1]):
            yield f"lullctl stop gave {answer}"


def the_status_tells_of_loss(ledger, life):
    due = [75 if life.report["channels_cut"] or life.report["tasks_dropped"] else 0]
    if ledger.plan.stop == "exit 3":
        if life.stopping["cause"] == "exit":
            due = [3]
        elif any(a.called_exit and a.life is life for a in ledger.accounts):
            due.append(3)  # It was stopping already, so the request may have been refused.
    if life.stays:
        due = [status or life.successor.status for status in due]
    if life.status not in due:
        yield f"the exit status is {life.status}, not {due[0]}"


def the_deadline_holds(ledger, life):
    stopping, report = life.stopping, life.report
    times = [(shutdown["quiet_period"], ledger.plan.own_timeout or shutdown["timeout"])
             for shutdown in ledger.round.shutdowns[-1 - ledger.plan.hasty:]]
    if life.is_last and not any((life.quiet_period, life.timeout) == (min(quiet, timeout), timeout)
                                for quiet, timeout in times):
        yield "the stop did not use the config's quiet period and timeout"
    least_ms = {"quiet": stopping["quiet_period_ms"], "timeout": stopping["timeout_ms"],
                "forced": 0 if ledger.round.forced_at else math.inf,
                "handover": math.inf if life.is_last else 0}[report["reason"]]
    if report["elapsed_ms"] < least_ms:
        yield f"reason={report['reason']} after {report['elapsed_ms']} ms"
    if life.overrun > (0.5 if life.stuck else 0.1) + SLACK:
        yield f"the process was gone {life.overrun:.3f} s after the deadline"


FOR_EACH_PROCESS = [the_report_matches, guesses_are_warned_of, leftovers_are_answered_for,
                    paused_is_not_stuck, nothing_outlives_the_stop, lullctl_tells_the_same,
                    the_status_tells_of_loss, the_deadline_holds]


# ---- For the round ----

def tally_up(tally, ledger):
    for account in ledger.accounts:
        tally[f"clients {account.service.name}"] += 1
        tally[f"channels {account.reason or 'not_accepted'}"] += 1
        tally["requests done"] += account.done
        if account.client.pause and account.finished:
            tally["pausing " + ("guessed" if account.lost_paused_work else "finished")] += 1
    for account in counted(ledger, ledger.last)[0]:
        if account.life is not ledger.last:
            tally[f"leftovers {account.reason}"] += 1
    for life in ledger.lives.values():
        tally["ending with_its_successor"] += life.stays
        tally["gone " + ("in_time" if life.overrun <= 0.1 else "within_slack")] += 1
        for key, (least, most) in count_bounds(ledger, life).items():
            tally[f"pinned {key}"] += least == most


def faults(round_, pulse, tally):
    ledger = Ledger(round_, pulse)
    tally_up(tally, ledger)
    yield from (f"surprises_in_the_log: {text}"
                for text in ledger.lulld.complaints(but_for=EXPECTED_COMPLAINTS))
    for life in ledger.lives.values():
        for check in FOR_EACH_PROCESS:
            yield from (f"{check.__name__}: process {life.pid}: {fault}"
                        for fault in check(ledger, life))
    for account in ledger.accounts:
        for check in FOR_EACH_CLIENT:
            yield from (f"{check.__name__}: {account.client}: {fault}"
                        for fault in check(ledger, account))
