"""The spool's acknowledged messages a second, with one writer and with many."""

from statistics import median

from harness.bench import Bench
from harness.loads import Load
from harness.machine import BenchError
from harness.report import Table
from harness.rounds import Ratio, take_turns
from harness.subjects import Service, Setup

ROUNDS = 5
ONE = Load(connections=1, spool=True)
MANY = Load(connections=64, spool=True)


def run(bench: Bench) -> Table:
    table = Table(
        "Spool",
        f"Acknowledged lines of {ONE.request_bytes} B a second. Each writer waits for its `ok` "
        "before it sends the next.",
        ["Subject", "1 writer", f"{MANY.connections} writers", "Ratio"],
    )
    for build in bench.builds():
        with bench.serve(build, Setup(Service.SPOOL)) as server:
            turns = take_turns(
                [ONE, MANY], lambda load: bench.turn(server, load), bench.rounds(ROUNDS)
            )
            stored = (server.directory / "spool").read_bytes().count(b"\n")
        acknowledged = sum(turn.all_round_trips for turn in turns[ONE] + turns[MANY])
        if stored != acknowledged:
            raise BenchError(f"{build.name} acknowledged {acknowledged} lines but stored {stored}")
        one, many = ([turn.per_wall_s for turn in turns[load]] for load in (ONE, MANY))
        table.add(build.name, f"{median(one):,.0f}", f"{median(many):,.0f}", Ratio(many, one))
    return table
