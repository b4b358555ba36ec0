"""A call fails, or a stop arrives, at each site of an allocation or a system call in turn.

support/fault_scenario.py says what a failure may cost. LULLD_FAULT_STRIDE=N tries one site in N;
`make faults` tries them all. The default is 3, or 6 for the longest scenario.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
import traceback
import zlib

import pytest

from support.build import BUILD
from support.certificates import make_certificate
from support.daemon import Daemon
from support.fault_protocols import ProtocolScenario
from support.fault_scenario import FaultScenario, plain_services, under_shim
from support.ports import release_ports
from support.procfs import processes
from support.sockets import read_to_end
from support.upstreams import Upstream, echo
from support.waiting import wait_until

STRIDE = int(os.environ.get("LULLD_FAULT_STRIDE", 0))
LANES = 4  # So that pytest -n can share the work.
pytestmark = [pytest.mark.plain, pytest.mark.timeout(1800),
              pytest.mark.parametrize("lane", range(LANES))]


@contextlib.contextmanager
def fresh_daemon():
    """Each has its own files and ports, and gives them back at once."""
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(release_ports)
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lulld-"))
        daemon = Daemon(directory, quiet=0, timeout=5)
        cleanup.callback(daemon.close)
        yield daemon, cleanup


def describe(site):
    function, *offsets = site.split()
    lines = subprocess.run(["addr2line", "-psfie", BUILD / "lulld", *offsets],
                           capture_output=True, text=True).stdout
    return f"{function}() in {lines}"


def sites_of(scenario):
    with fresh_daemon() as (daemon, cleanup):
        scenario(daemon, cleanup)
        return set((daemon.directory / "faults").read_text().splitlines())


def try_each_site(scenario, lane, but_for=frozenset(), stride=3):
    """Runs the scenario once to find its sites, then once for each of this lane's."""
    sites = sorted(sites_of(scenario) - but_for)
    period = LANES * (STRIDE or stride)
    sites = [site for site in sites if zlib.crc32(site.encode()) % period == lane]
    reached, failures = 0, []
    for site in sites:
        with fresh_daemon() as (daemon, cleanup):
            try:
                scenario(daemon, cleanup, FAULT_SITE=site)
            except (AssertionError, OSError):
                failures.append(f"{describe(site)}{traceback.format_exc()}{daemon.log}\n")
            reached += (daemon.directory / "faults").is_symlink()
    print(f"{len(sites)} sites, {reached} reached", *failures, sep="\n")
    assert len(failures) == 0
    assert reached > len(sites) / 2  # Timing decides whether some are reached.


def plain_scenario(daemon, cleanup, **fault):
    services = plain_services(daemon, cleanup.enter_context(Upstream(echo)))
    FaultScenario(daemon, cleanup, services).run(**fault)


def test_a_failed_call_costs_at_most_one_connection_or_one_command(lane):
    try_each_site(plain_scenario, lane)


def test_and_no_more_with_protocols_tls_holding_and_module_state(lane, tmp_path):
    certificate = make_certificate(tmp_path)

    def scenario(daemon, cleanup, **fault):
        ProtocolScenario(daemon, cleanup, certificate).run(**fault)
    try_each_site(scenario, lane, but_for=sites_of(plain_scenario), stride=6)


def test_sigterm_at_any_moment_of_a_start_a_reload_or_an_upgrade_is_a_clean_stop(lane):
    def scenario(daemon, cleanup, **fault):
        daemon.start(prefix=under_shim(daemon, FAULT_SIGNAL=int(signal.SIGTERM), **fault),
                     ready=False).wait_log(r"^(ready|stopped) ")
        client = None
        with contextlib.suppress(ConnectionError):
            sock = cleanup.enter_context(daemon.connect())
            sock.sendall(b"?")
            client = sock if sock.recv(1) == b"?" else None
        daemon.ctl("reload")
        upgraded = daemon.ctl("upgrade").returncode == 0
        if not upgraded:  # A signal to the successor alone stops only the successor.
            assert (daemon.directory / "faults").is_symlink()
            daemon.wait_log(r"^stopping cause=SIGTERM |upgrade failed: .* called it off")

        with contextlib.suppress(ProcessLookupError):
            os.killpg(daemon.pid, signal.SIGTERM)
        assert not client or read_to_end(client) == (b"", "eof")
        assert daemon.wait() == 0
        wait_until(lambda: not processes(daemon), "every process to end")
        assert daemon.report["channels_cut"] == 0
        assert not daemon.pid_file.exists() and not daemon.control.exists()
    try_each_site(scenario, lane)
