"""What the unit must still be able to do from inside its sandbox, and what it must not."""

import os
import shutil
import subprocess
from pathlib import Path

from support.config import proxy_to
from support.daemon import fields
from support.procfs import batch_threads
from support.sockets import exchange
from support.systemd_unit import CONFIG, COUNTER_PATH, EXAMPLES, is_echoing, run
from support.upstreams import Upstream, echo
from support.waiting import wait_until

CAP_NET_BIND_SERVICE = 10


def test_it_is_unprivileged_but_binds_port_443(unit):
    unit.start({"handler": "echo", "listen": "127.0.0.1:443"})
    assert is_echoing(443)
    status = fields(Path(f"/proc/{unit['MainPID']}/status").read_text().replace(":\t", "="))
    assert status["Uid"] != 0
    assert int(str(status["CapEff"]), 16) == 1 << CAP_NET_BIND_SERVICE


def test_the_boss_may_become_a_batch_thread(unit):
    assert batch_threads(unit.start()["MainPID"]) == ["boss"]


def test_a_successor_can_bind_a_low_port_too(unit):
    unit.start({"handler": "echo"})
    unit.configure({"handler": "echo", "listen": "127.0.0.1:443"})
    run("lullctl", "upgrade")
    assert is_echoing(443)


def test_it_loads_a_module(unit):
    with unit.start({"module": shutil.copy(COUNTER_PATH, "/usr/lib/lulld")}).connect() as client:
        exchange(client, b"one\ntwo\n", b"1\n2\n")
    os.remove("/usr/lib/lulld/counter.so")


def test_a_spool_goes_under_var_lib_and_nowhere_else(unit):
    unit.configure({"handler": "spool", "path": "/srv/events"})
    os.chmod("/srv", 0o777)
    assert unit.systemctl("start", check=False).returncode != 0
    unit.wait_log(r"/srv/events.*Read-only file system")
    unit.systemctl("stop")
    run("systemctl", "reset-failed")

    with unit.start({"handler": "spool", "path": "/var/lib/lulld/events"}).connect() as client:
        exchange(client, b"first\n", b"ok\n")
    assert Path("/var/lib/lulld/events").read_text() == "first\n"


def test_it_reaches_a_name_and_a_unix_socket_of_another_group(unit, cleanup):
    path = Path("/run/upstream.sock")
    by_path = cleanup.enter_context(Upstream(echo, path=path))
    by_name = cleanup.enter_context(Upstream(echo))
    cleanup.callback(path.unlink)
    shutil.chown(path, group="mail")
    path.chmod(0o660)
    unit.edit("[Service]", "SupplementaryGroups=mail")

    unit.start(proxy_to(by_path, name="path"), proxy_to(f"localhost:{by_name.port}", name="name"))
    assert is_echoing(unit.ports["path"]) and is_echoing(unit.ports["name"])


def test_another_user_cannot_use_lullctl(unit):
    unit.start()
    result = subprocess.run(["lullctl", "stop"], user="nobody", capture_output=True, text=True)
    assert result.returncode == 1 and "Permission denied" in result.stderr
    assert is_echoing(7007)


def test_only_its_mode_keeps_another_user_from_a_socket_in_run_lulld(unit):
    unit.start()
    os.chmod(unit.control, 0o666)
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{unit.control}')"
    assert subprocess.run(["python3", "-c", connect], user="nobody").returncode == 0


def test_the_syslog_example_with_its_logrotate_file(unit):
    def log(message, *options):
        run("logger", "--tcp", "--server", "127.0.0.1", *options, message)

    plain = Path("/var/lib/lulld/syslog.log")
    shutil.copy(EXAMPLES / "syslog.conf", CONFIG)
    unit.start()
    log("before", "--port", "5140")
    wait_until(lambda: plain.read_text().endswith(" before\n"))
    log("two\nlines", "--port", "5140", "--octet-count")
    wait_until(lambda: plain.read_text().endswith(" two\\nlines\n"))

    run("logrotate", "--force", EXAMPLES / "syslog.logrotate")
    log("after", "--port", "5140")
    wait_until(lambda: plain.read_text().endswith(" after\n"))
    assert plain.with_suffix(".log.1").read_text().endswith(" two\\nlines\n")
