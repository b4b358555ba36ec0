"""Holds what a module's clients recorded against the promise. Each check yields what is wrong.

A request is known to have run if it was answered, if a subscriber heard it, or by a gap in a count.
"""

import itertools
import math

from proxying import checks as common
from sharing.callers import SubscriberCaller


def requests_of(ledger, form):
    return [request for request in ledger.round.book.values() if request.form == form]


def subscribers(ledger):
    return [a for a in ledger.accounts if isinstance(a.client, SubscriberCaller)]


def the_count_is_exact(ledger):
    increments = requests_of(ledger, "INCR")
    answered = sorted((int(r.reply[1:]), r.name, r) for r in increments if r.answered_at)
    for (low, _, first), (high, _, second) in itertools.pairwise(answered):
        if low == high or second.answered_at < first.made_at:
            yield f"{first} got {low}, and {second} got {high}"
    excused = {a.client for a in ledger.accounts if a.cut or not a.sound}
    most = len(answered) + sum(r.caller in excused for r in increments if not r.answered_at)
    if answered and answered[-1][0] > most:
        yield f"the count reached {answered[-1][0]}, but only {most} are answered or reported"


def messages_come_once_and_in_order(ledger):
    for account in subscribers(ledger):
        heard = account.client.heard
        for caller in {request.caller for request in heard}:
            places = [caller.requests.index(r) for r in heard if r.caller is caller]
            if places != sorted(set(places)):
                yield f"{account.client} heard {places} from client {caller.number}"
    if ledger.plan.module == "miniredis":
        for one, other in itertools.combinations([a.client.heard for a in subscribers(ledger)], 2):
            if [r for r in one if r in other] != [r for r in other if r in one]:
                yield "two subscribers heard messages in different orders"


def is_refused(request):
    return request.answered_at and request.reply.startswith(b"-ERR")


def only_a_timeout_refuses_a_message(ledger):
    if not any(report["tasks_dropped"] for report in ledger.reports.values()):
        yield from (f"{r} got {r.reply}" for r in requests_of(ledger, "PUBLISH") if is_refused(r))


def is_due(ledger, account, request):
    """Version 1 cannot keep a subscriber through a drain, nor can the first release report it."""
    client = account.client
    if not request.answered_at or request.made_at < (client.subscribed_at or math.inf):
        return False
    if is_refused(request):
        return False
    if ledger.plan.module == "miniredis":
        # With latency, a subscriber learns of its end only after lulld has logged that.
        return request.caller.began_at < min(client.ended_at, account.line.get("read_at", math.inf))
    return request.made_at > ledger.round.released_until and request.answered_at < min(
        [client.ended_at, *(drain.at for drain in account.drains)])


def acknowledged_messages_are_delivered(ledger):
    missed = {request: account.client for account in subscribers(ledger)
              if account.ended_by_lulld and not account.cut
              for request in requests_of(ledger, "PUBLISH")
              if is_due(ledger, account, request) and request not in account.client.heard}
    reported = sum(report["tasks_dropped"] for report in ledger.reports.values())
    if len(missed) > (reported if ledger.plan.module == "fanout" else 0):
        yield from (f"{client} missed {request}" for request, client in missed.items())


FOR_THE_ROUND = [the_count_is_exact, messages_come_once_and_in_order,
                 only_a_timeout_refuses_a_message,
                 acknowledged_messages_are_delivered, *common.FOR_THE_ROUND]


def faults(round_, pulse, tally):
    ledger = common.Ledger(round_, pulse)
    tally["requests heard"] += sum(len(account.client.heard) for account in subscribers(ledger))
    tally["tasks dropped"] += sum(report["tasks_dropped"] for report in ledger.reports.values())
    return common.judge(ledger, FOR_THE_ROUND, tally)
