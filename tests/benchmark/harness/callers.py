"""Real clients beside an event, and what they saw, checked against the backends' own records."""

import json
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from .backends import PROGRAMS
from .machine import BenchError
from .proxies import Proxy
from .server import PATIENCE_S

LEAD_S, TAIL_S = 0.5, 0.3


@dataclass(frozen=True)
class Seen:
    errors: list[str]
    errors_that_ran: int
    run_twice: int
    longest_wait_s: float
    took_s: float | None  # None if the old process was still there


def watch(proxy: Proxy, event: Callable[[Proxy], float | None], may_refuse: bool) -> Seen:
    """`event` returns the time that it took. With `may_refuse`, a refused connect is no error."""
    prefix = uuid.uuid4().hex[:8]
    command = [sys.executable, str(PROGRAMS / "callers.py"), proxy.plan.traffic.name,
               str(proxy.port), prefix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as callers:
        assert callers.stdout is not None
        try:
            if (line := callers.stdout.readline()) != "calling\n":
                raise BenchError(f"the clients could not begin: {line}\n{proxy.log()[-2000:]}")
            time.sleep(LEAD_S)
            began = time.monotonic()
            took_s = event(proxy)
            time.sleep(TAIL_S)
            record = json.loads(callers.communicate(timeout=2 * PATIENCE_S)[0])
        except (subprocess.TimeoutExpired, json.JSONDecodeError) as error:
            raise BenchError(f"the clients did not finish: {error}") from error
        finally:
            callers.kill()

    answered, failed = record["answered"], record["failed"]
    runs = Counter(name for backend in proxy.plan.backends for name in backend.requests_run()
                   if name.startswith(prefix))
    if early := [request for request in failed if request["ended"] < began]:
        raise BenchError(f"a request failed before the event: {early[0]['text']}")
    if missing := [request for request in answered if request["name"] not in runs]:
        raise BenchError(f"{len(missing)} answered requests are not in the backend's record")
    errors = [request for request in failed
              if not (may_refuse and request["refused"] and request["name"] not in runs)]
    return Seen(
        errors=[request["text"] for request in errors],
        errors_that_ran=sum(request["name"] in runs for request in errors),
        run_twice=sum(count > 1 for count in runs.values()),
        longest_wait_s=max(request["ended"] - request["began"] for request in answered + errors
                           if request["ended"] >= began),
        took_s=took_s,
    )
