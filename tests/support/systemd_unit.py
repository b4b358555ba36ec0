"""The packaged lulld.service, driven as an administrator would, with the journal as its log."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

from support.daemon import Daemon
from support.sockets import connect, exchange
from support.waiting import wait_until

FIRST_PACKAGE, LATER_PACKAGE = "/opt/first.deb", "/opt/later.deb"
COUNTER_PATH, UNRULY_PATH = "/opt/modules/counter.so", "/opt/modules/unruly.so"
EXAMPLES = Path("/usr/share/doc/lulld/examples")
CONFIG = Path("/etc/lulld/lulld.conf")
DROP_INS = Path("/run/systemd/system")


def run(*command, check=True):
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0 or not check, f"{command}: {result.stdout}{result.stderr}"
    return result


def is_echoing(port):
    with connect(port) as client:
        exchange(client, b"hello\n")
    return True


class Unit(Daemon):
    def __init__(self):
        if not CONFIG.exists():
            run("dpkg", "--install", FIRST_PACKAGE)
        self._shipped_config = CONFIG.read_text()
        super().__init__(CONFIG.parent, pid_file=None, control_socket="/run/lulld/control",
                         timeout=20)
        CONFIG.write_text(self._shipped_config)
        self.control = self.settings["control_socket"]

        self.priorities = {}
        cursor = json.loads(run("journalctl", "-n1", "-ojson").stdout)["__CURSOR"]
        self._journal = subprocess.Popen(
            ["journalctl", "--follow", "--no-tail", "-ojson", "--cursor", cursor],
            stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._follow_journal, args=(cursor,), daemon=True)
        self._reader.start()

    def _follow_journal(self, cursor):
        for entry in map(json.loads, self._journal.stdout):
            ours = entry.get("SYSLOG_IDENTIFIER") in ("lulld", "lullctl")
            if (ours or entry.get("UNIT") == "lulld.service") and entry["__CURSOR"] != cursor:
                line = entry["MESSAGE"] if ours else f"systemd: {entry['MESSAGE']}"
                with self._logged:
                    self.priorities[line] = int(entry["PRIORITY"])
                    self.lines.append(line)
                    self._logged.notify_all()

    def systemctl(self, *words, check=True):
        return run("systemctl", *words, "lulld.service", check=check)

    def start(self, *services, **settings):
        if services or settings:
            self.configure(*services, **settings)
        self.systemctl("start")
        return self

    def __getitem__(self, name):
        """A property, as `systemctl show` has it."""
        return self.systemctl("show", "--value", "-p", name).stdout.strip()

    def wait_for(self, name, value):
        wait_until(lambda: self[name] == value, f"{name}={value}")

    def edit(self, *lines, name="lulld.service"):
        """Adds a drop-in, as `systemctl edit` does."""
        folder = DROP_INS / f"{name}.d"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "test.conf").write_text("\n".join([*lines, ""]))
        run("systemctl", "daemon-reload")

    def close(self):
        self.systemctl("kill", "--signal=QUIT", check=False)
        run("systemctl", "stop", "lulld.socket", "lulld.service", check=False)
        run("systemctl", "reset-failed")
        for folder in DROP_INS.glob("lulld.*.d"):
            shutil.rmtree(folder)
            run("systemctl", "daemon-reload")
        shutil.rmtree("/var/lib/private/lulld", ignore_errors=True)
        if CONFIG.exists():
            CONFIG.write_text(self._shipped_config)
        self._journal.terminate()
        self._journal.wait()
        self._reader.join()
