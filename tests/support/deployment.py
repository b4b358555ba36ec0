"""A lulld installed in a folder of its own, and each way to put a new process in its place."""

import os
import shutil
import signal

from support.build import BUILD, shim
from support.daemon import fields
from support.handover_format import MESSAGES
from support.procfs import is_stopped, processes
from support.waiting import wait_until

NOBODY = 65534
# Root skips the kernel's limit on descriptors in flight, so root also tries as someone else.
RESTARTS = ["restart"] + ["restart_unprivileged"] * (os.geteuid() == 0)
WAYS = ["upgrade", *RESTARTS]


class Deployment:
    """Starts `daemon` from a copy of the binary, under `manager` if there is one."""

    def __init__(self, daemon, manager, way, prefix=(), binary=BUILD / "lulld"):
        self.daemon, self.manager, self.way = daemon, manager, way
        self.binary = daemon.directory / "lulld"
        self.install(binary)
        options = self._give_away() if way == "restart_unprivileged" else {}
        (manager or daemon).start(binary=self.binary, cwd=daemon.directory, prefix=prefix,
                                  **options)

    def _give_away(self):
        for service in self.daemon.services:
            if "module" in service:
                service["module"] = shutil.copy(service["module"], self.daemon.directory)
        self.daemon.configure()
        os.chown(self.daemon.directory, NOBODY, NOBODY)
        return {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def install(self, binary=BUILD / "lulld"):
        """Puts a new copy of the binary in place, as a package does."""
        os.rename(shutil.copy(binary, self.binary.with_suffix(".new")), self.binary)

    def install_wrapper(self, commands):
        """Puts a shell script there instead, which runs `commands` and then the real binary."""
        self.binary.unlink()
        self.binary.write_text(f'#!/bin/sh\n{commands}\nexec {BUILD}/lulld "$@"\n')
        self.binary.chmod(0o755)

    def install_tripwire(self, step, number, fd=3):
        """Has the next process send itself that signal at a step, such as "before taken"."""
        when, message = step.split()
        self.install_wrapper(f"export LD_PRELOAD=$LD_PRELOAD:{shim('steps')} STEP_FD={fd} "
                             f"STEP='{when} {MESSAGES[message]}' STEP_SIGNAL={number:d}")

    def wait_for_halt(self, count=1):
        """Returns the pid of the new process, once it has halted itself for the count-th time."""
        def halted():
            return [pid for pid in processes(self.daemon) if is_stopped(pid)]
        self.daemon.wait_log("^reached the step", count)
        return wait_until(halted, "the new process to halt")[0]

    def upgrade_until(self, step):
        """Returns the old pid. `daemon.pid` becomes the new one, which is halted."""
        self.install_tripwire(step, signal.SIGSTOP)
        self.daemon.signal(signal.SIGUSR2)
        old_pid, self.daemon.pid = self.daemon.pid, self.wait_for_halt()
        return old_pid

    def begin(self):
        """Starts a hand-over. An upgrade has a new process serving when this returns."""
        self.old_pid, self._reports = self.daemon.pid, len(self.daemon.grep(r"^stopped "))
        if self.way in RESTARTS:
            self.daemon.signal(signal.SIGRTMIN)
            self.daemon.wait_log(r"^stopping ")
            return
        readies = len(self.daemon.grep(r"^ready "))
        self.daemon.signal(signal.SIGUSR2)
        self.daemon.wait_log(r"^ready ", readies + 1)
        self.daemon.pid = int(self.daemon.pid_file.read_text())
        assert self.daemon.pid != self.old_pid

    def finish(self):
        """Waits for the old process, and returns its status. Its report goes to `report`."""
        if self.way in RESTARTS:
            status, self.report = self.daemon.wait(), self.daemon.report
            print(self.daemon.log)
            self.manager.start()
        else:
            status = self.daemon.reap(self.old_pid)
            self.report = fields(self.daemon.wait_log(r"^stopped ", self._reports + 1))
        return status

    def hand_over(self):
        """A whole hand-over, in which nothing may be cut."""
        self.begin()
        assert self.finish() == 0, self.daemon.log
        assert self.report["reason"] == "handover"
