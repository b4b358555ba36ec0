"""Measure lulld beside Netty, HAProxy, nginx and the floor, and print Markdown tables.

docs/benchmark.md gives the method. Each table is followed by lulld's targets, which are printed but
never published. The exit status is 1 if a section could not be measured; a missed target is only
reported.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import machine, report
from harness.bench import Bench
from harness.machine import BenchError
from harness.report import Table
from harness.subjects import Floor, Haproxy, Lulld, Netty, Nginx, Subject
from sections import (calls, depth, errors, http, latency, memory, scale, services, spool, stop,
                      throughput, tls, unpaced, upgrade, workers)

ROOT = Path(__file__).resolve().parents[2]

Section = Callable[[Bench], Table]
SECTIONS: dict[str, Section] = {
    "errors": errors.run,
    "unpaced": unpaced.run,
    "throughput": partial(throughput.run, cases=list(throughput.CASES.values())),
    "http": http.run,
    "tls": tls.run,
    "memory": memory.run,
    "latency": latency.run,
    "workers": workers.run,
    "spool": spool.run,
    "scale": scale.run,
    "services": services.run,
    "depth": depth.run,
    "upgrade": upgrade.run,
    "stop": stop.run,
    "calls": calls.run,
}
ON_REQUEST = {"calls"}  # it needs the right to trace the kernel


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION",
                        help=f"any of {', '.join(SECTIONS)} (default: all but calls), or single "
                             f"loads of throughput: {', '.join(throughput.CASES)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="rounds in each section")
    parser.add_argument("--subjects", default="floor,lulld,netty,haproxy,nginx", metavar="A,B",
                        help="default: %(default)s")
    parser.add_argument("--extra", action="append", default=[], metavar="NAME=PATH",
                        help="another build of lulld; may be repeated")
    parser.add_argument("--warm-up", type=float, default=20, metavar="SECONDS",
                        help="Netty's warm-up (default: %(default)s)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIRECTORY")
    parser.add_argument("--publish", action="store_true",
                        help="put the results into docs/ and the README")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.publish and set(arguments.sections) & set(throughput.CASES):
        parser.error("--publish replaces whole tables, so it takes no single loads")
    if arguments.publish and arguments.subjects != parser.get_default("subjects"):
        parser.error("--publish needs every subject, so it takes no --subjects")
    return arguments


def choose_subjects(build: Path, names: list[str], extras: list[str]) -> list[Subject]:
    known = [Floor(build), Lulld(build, "lulld", build / "lulld"),
             Netty(build), Haproxy(build), Nginx(build)]
    if unknown := set(names) - {subject.name.lower() for subject in known}:
        raise BenchError(f"no such subject: {', '.join(sorted(unknown))}")
    subjects = [subject for subject in known if subject.name.lower() in names]
    for extra in extras:
        name, _, path = extra.partition("=")
        if not name or "/" in name or not Path(path).is_file():
            raise BenchError(f"--extra {extra}: expected NAME=PATH, with the path of a program")
        subjects.append(Lulld(build, name, Path(path).resolve()))
    return subjects


def choose_sections(names: list[str]) -> dict[str, Section]:
    if unknown := set(names) - set(SECTIONS) - set(throughput.CASES):
        raise BenchError(f"no such section: {', '.join(sorted(unknown))}")
    chosen: dict[str, Section] = {}
    if cases := [case for name, case in throughput.CASES.items() if name in names]:
        chosen["throughput"] = partial(throughput.run, cases=cases)
    wanted = names or set(SECTIONS) - ON_REQUEST
    return chosen | {name: run for name, run in SECTIONS.items() if name in wanted}


def describe_run() -> str:
    versions = subprocess.run(
        ["dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}\n",
         "libnetty-java", "haproxy", "nginx"],
        capture_output=True, text=True,
    ).stdout.splitlines()
    return f"Measured on {machine.describe()}, with {', '.join(versions)}.\n"


def run_sections(bench: Bench, sections: dict[str, Section]) -> tuple[list[Table], bool]:
    """Print each table as it is finished. Return them, and whether none failed."""
    tables = []
    print(describe_run(), flush=True)
    complete = True
    for name, section in sections.items():
        began = time.monotonic()
        try:
            table = section(bench)
        except (BenchError, OSError, AssertionError) as error:  # tests/support asserts
            print(f"{name} failed: {error}\n", file=sys.stderr)
            complete = False
            continue
        if table.rows:
            tables.append(table)
            print(table, *table.targets, sep="\n", flush=True)
            print(f"({name} took {time.monotonic() - began:.0f} s)\n", file=sys.stderr)
    return tables, complete


def main() -> int:
    arguments = parse_arguments()
    build = arguments.build.resolve()
    subjects = choose_subjects(build, arguments.subjects.lower().split(","), arguments.extra)
    sections = choose_sections(arguments.sections)
    machine.prepare()
    # The servers are in process groups of their own, so only unwinding ends them.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    with Bench(build, subjects, arguments.rounds, arguments.warm_up) as bench:
        tables, complete = run_sections(bench, sections)
    results = "\n".join([describe_run(), *map(str, tables)])
    (bench.output / "results.md").write_text(results)
    if arguments.publish and not complete:
        print(f"Nothing was published. The rest is in {bench.output}/results.md.", file=sys.stderr)
    elif arguments.publish:
        report.publish(ROOT / "docs/benchmark.md", results, keep_others=bool(arguments.sections))
        if headline := "\n".join(table.headline for table in tables if table.headline):
            report.publish_headline(ROOT / "README.md", headline)
        if "unpaced" in sections:
            shutil.copy(bench.output / unpaced.CHART, ROOT / "docs")
    return 0 if complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as failure:
        sys.exit(str(failure))
