"""What a process's final report may say.

A count is held between the channels that certainly ended inside the drain and those that may have,
which are mostly the same.
"""

import math


def most_tasks(ledger):
    """A deferred reply, an on_stop and an on_reload are one task each; a spooled message, two."""
    tasks = sum(bool(n.service) and n.service.has_on_stop for n in ledger.round.notices)
    if ledger.lulld.grep("reloaded "):
        tasks += sum(service.has_on_reload for service in ledger.plan.services)
    for account in ledger.accounts:
        if account.service.name == "clerk":
            tasks += sum(map(bool, account.client.delays_ms[:len(account.ran)]))
        elif account.service.keeps_journal:
            tasks += 2 * len(account.client.messages)
    return tasks


def may_count(ledger, life, account):
    """An earlier process's counts come late, and so may include what ended before the drain."""
    if not account.line or account.line["read_at"] <= account.life.asked_at:
        return False
    return account.life is life or account.life.pid in life.earlier and (
        ledger.round.heard_out.get(account.life.pid, math.inf) > life.asked_at)


def must_count(ledger, life, account):
    """For an account that may count."""
    begun_at = life.stopping["read_at"] if not life.delay else math.inf
    if account.called_exit or account.timed_out:
        return False
    if account.reason not in ("drain", "cut"):
        return account.sound and (account.client.left_at or math.inf) > begun_at and (
            account.life is life and not account.retired or account.reason == "peer")
    if account.life is life and not account.retired:
        return True
    return ended_no_sooner_than(ledger, life, account) > min(begun_at, account.line["read_at"])


def ended_no_sooner_than(ledger, life, account):
    """Unless it was this process's drain that ended it."""
    # A hasty stop that finds the hand-over complete concerns the old process alone.
    astray = ledger.plan.hasty and not any(other.stays for other in ledger.lives.values())
    earlier = [drain for drain in account.drains if drain.notice.at < life.asked_at
               or astray and drain.notice is ledger.round.stop]
    if account.cut and "idle_timeout" not in account.service.keys:
        moments = [drain.deadline_at for drain in earlier]
    else:
        moments = [drain.last_call_at if drain.patient and not account.cut else drain.start_at
                   for drain in earlier]
    return max(account.last_heard_at, min(moments, default=math.inf))


def counted(ledger, life):
    """The accounts that this process's report must count, and those that it may."""
    possible = [account for account in ledger.accounts if may_count(ledger, life, account)]
    return [account for account in possible if must_count(ledger, life, account)], possible


def may_be_a_guess(account):
    """Under several drains the earliest last call holds. What `idle_timeout` closes while a
    patient drain waits is a guess too."""
    last_call_at = -math.inf if account.timed_out else account.last_call_at
    return any(max(drain.start_at, last_call_at) < account.line["read_at"]
               for drain in account.drains if drain.patient)


def count_bounds(ledger, life):
    """For each count in the report, the least and the most that the ledger allows."""
    certain, possible = counted(ledger, life)
    unserved = [a for a in possible if a.lost_upstream and "upstream" not in a.line and not a.cut]
    cut = [a for a in possible if a.cut]
    return {
        "channels_closed": (sum(not a.cut for a in certain),
                            len(possible) - len(cut) - len(unserved)),
        "channels_no_upstream": (
            sum(a.life is life and a.client.began_at > life.stopping["read_at"] for a in unserved
                if not life.delay),
            len(unserved)),
        "closed_on_guess": (
            sum(a.needed_a_guess for a in certain),
            sum(may_be_a_guess(a) for a in possible if not a.cut)),
        "channels_cut": (sum(a.cut for a in certain), len(cut)),
        "closed_on_silence": (0, sum(a.reason == "drain" or not a.sound for a in possible)),
        "bytes_refused": (
            sum(a.line["bytes_received"] - a.handled_bytes for a in certain
                if a.finished),
            sum(a.client.sent - a.handled_bytes for a in possible)),
        "bytes_unsent": (
            sum(a.line["bytes_sent"] - a.client.received for a in certain if a.cut and a.sound),
            sum(a.client.reply_ends[-1] + a.client.sent * (a.service.name == "proxy")
                for a in cut)),
        "tasks_run": (0, most_tasks(ledger)),
    }
