"""What a process's final report may say.

A count is held between the channels that certainly ended inside the drain and those that may have,
which are mostly the same.
"""

import math


def most_tasks(ledger):
    """A deferred reply is one task, a spooled message two at most, and a module's on_stop one."""
    tasks = sum(bool(n.service) and n.service.has_on_stop for n in ledger.round.notices)
    for account in ledger.accounts:
        if account.service.name == "clerk":
            tasks += sum(map(bool, account.client.delays_ms[:len(account.ran)]))
        elif account.service.keeps_journal:
            tasks += 2 * len(account.client.messages)
    return tasks


def count_bounds(ledger, life):
    """For each count in the report, the least and the most that the ledger allows."""
    begun_at = life.stopping["read_at"] if not life.delay else math.inf
    possible = [a for a in ledger.accounts
                if a.line and a.life is life and a.line["read_at"] > life.asked_at]
    certain = [a for a in possible if not a.retired and not a.called_exit and (
        a.reason in ("drain", "cut") or a.sound and (a.client.left_at or math.inf) > begun_at)]
    cut = [a for a in possible if a.cut]
    return {
        "channels_closed": (sum(not a.cut for a in certain), len(possible) - len(cut)),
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
