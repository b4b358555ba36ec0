"""The system calls and context switches of a proxy, for each unit of work, counted by perf.

strace would slow the server, and so change how much it does in one wake-up.
"""

from contextlib import nullcontext
from pathlib import Path

from harness import loads
from harness.bench import Bench
from harness.loads import BULK, RECONNECT, SMALL, Load
from harness.report import NOT_MEASURED, Table
from harness.subjects import Service, Setup, Subject

LOADS = {"A round trip of 64 B": SMALL, "1 MiB there and back": BULK,
         "A connection with one request": RECONNECT}
# perf takes long over each tracepoint, so the other calls are counted together.
CALLS = ["accept4", "socket", "setsockopt", "getsockopt", "getsockname", "getpeername", "ioctl",
         "fcntl", "connect", "epoll_ctl", "epoll_wait", "epoll_pwait", "read", "recvfrom",
         "recvmsg", "write", "writev", "sendto", "sendmsg", "splice", "shutdown", "close", "futex",
         "clock_gettime"]
ALL, OTHERS, SWITCHES = "**All calls**", "Other calls", "**Context switches**"
EVENTS = ({f"syscalls:sys_enter_{call}": f"`{call}`" for call in CALLS
           if Path(f"/sys/kernel/tracing/events/syscalls/sys_enter_{call}").exists()}
          | {"raw_syscalls:sys_enter": ALL, "context-switches": SWITCHES})
LEAST_SHOWN = 0.035  # opening the first connections comes to less


def _count(bench: Bench, subject: Subject, load: Load) -> dict[str, float]:
    with bench.serve(subject, Setup(Service.PROXY, bulk=load is BULK)) as server:
        output = server.directory / "counts"
        perf = ["perf", "stat", "--field-separator=,", f"--output={output}",
                f"--pid={server.serving_pid()}", f"--event={','.join(EVENTS)}", "--"]
        turn = loads.run_turn(bench.output / "load", server, load, wrapper=perf)
    rows = [line.split(",") for line in output.read_text().splitlines() if line[:1].isdigit()]
    counts = {EVENTS[row[2]]: int(row[0]) / turn.all_round_trips for row in rows}
    totals = {name: counts.pop(name) for name in (ALL, SWITCHES)}
    return counts | {OTHERS: totals[ALL] - sum(counts.values())} | totals


def run(bench: Bench) -> Table:
    subjects = bench.subjects(Service.PROXY)
    table = Table(
        "System calls and wake-ups",
        "What all of a proxy's threads do for one unit of work. In bulk every socket has `reno`.",
        ["For each", "Call", *(subject.name for subject in subjects)],
    )
    for title, load in LOADS.items():
        # The library adds a call to each socket, which matters only under the other loads.
        with (bench.preloading(bench.output / "unpaced.so") if load is BULK
              else nullcontext(bench)) as chosen:
            counts = [_count(chosen, subject, load) for subject in subjects]
        for name in counts[0] if counts else []:
            cells = [f"{each[name]:.2f}" if each[name] >= LEAST_SHOWN or name == SWITCHES
                     else NOT_MEASURED for each in counts]
            if set(cells) != {NOT_MEASURED}:
                table.add(title, name, *cells)
                title = ""
    return table
