"""What /proc says about a process, its threads and its sockets."""

import contextlib
import itertools
import os
import time
from pathlib import Path


def _stat(pid):
    """The fields of /proc/PID/stat, from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _status(folder):
    lines = Path(folder, "status").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines if ":\t" in line)


def is_stopped(pid):
    """Whether a signal such as SIGSTOP holds it still."""
    return _stat(pid)[0] == "T"


def parent_of(pid):
    return int(_stat(pid)[1])


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def processes(daemon):
    """The pids that are alive in the daemon's process group."""
    alive = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            state, _, group = _stat(pid)[:3]
            if int(group) == daemon.process.pid and state != "Z":
                alive.append(int(pid))
    return alive


def cpu_seconds(daemon):
    return sum(map(int, _stat(daemon.pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def resident_kib(pid, kind="VmRSS"):
    return int(_status(f"/proc/{pid}")[kind].split()[0])


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def for_each_thread(pid, look):
    """What `look` finds in each thread's folder in /proc, without those that end meanwhile."""
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(look(task))
    return found


def threads(daemon):
    """The kernel's status of each thread, as dicts of text."""
    return for_each_thread(daemon.pid, _status)


def batch_threads(pid):
    """The names of the threads that are scheduled as SCHED_BATCH."""
    policies = for_each_thread(pid, lambda task: ((task / "comm").read_text().strip(),
                                                  os.sched_getscheduler(int(task.name))))
    return [name for name, policy in policies if policy == os.SCHED_BATCH]


def wake_ups(daemon, seconds):
    """How often any thread of the daemon was given the CPU in that time."""
    def switches():
        return sum(int(value) for thread in threads(daemon)
                   for key, value in thread.items() if key.endswith("ctxt_switches"))
    before = switches()
    time.sleep(seconds)
    return switches() - before


def is_listening(port):
    """Asks the kernel, since a trial connection would show in the program's logs and counts."""
    with open("/proc/net/tcp") as table:  # Listeners come first. The rest can take seconds to read.
        rows = itertools.takewhile(lambda row: row[3] in ("st", "0A"), map(str.split, table))
        return any(row[1].endswith(f":{port:04X}") for row in rows)
