"""TLS in the sandboxed unit, with certbot's files set up as docs/tls.md says."""

import shutil
import ssl
from pathlib import Path

from support.certificates import make_certificate
from support.sockets import exchange
from support.systemd_unit import DROP_INS, EXAMPLES, run

NAME = "example.org"
LETSENCRYPT = Path("/etc/letsencrypt")
LINEAGE = LETSENCRYPT / "live" / NAME
HOOK = LETSENCRYPT / "renewal-hooks/deploy/lulld"
COPIES = Path("/etc/lulld/tls") / NAME


def issue(number):
    """Lays a new certificate out as certbot does, for root alone. Returns it in DER."""
    made = make_certificate(LETSENCRYPT / "archive" / NAME / str(number), NAME)
    LINEAGE.mkdir(parents=True, exist_ok=True)
    for link, target in ("fullchain.pem", made.certificate), ("privkey.pem", made.key):
        (LINEAGE / link).unlink(missing_ok=True)
        (LINEAGE / link).symlink_to(target)
    for folder in "archive", "live":
        (LETSENCRYPT / folder).chmod(0o700)
    return ssl.PEM_cert_to_DER_cert(made.certificate.read_text())


def run_hook(check=True):
    return run("env", f"RENEWED_LINEAGE={LINEAGE}", HOOK, check=check)


def service(folder):
    return {"handler": "echo",
            "tls": {"certificate": folder / "fullchain.pem", "key": folder / "privkey.pem"}}


def follow_the_manual(unit, cleanup):
    cleanup.callback(run, "rm", "-rf", LETSENCRYPT, COPIES.parent)
    run("groupadd", "--system", "--force", "lulld-tls")
    run("install", "-D", "-m", "644", EXAMPLES / "tls.drop-in",
        DROP_INS / "lulld.service.d/tls.conf")
    run("install", "-D", EXAMPLES / "certbot.hook", HOOK)
    run("systemctl", "daemon-reload")
    unit.configure({"handler": "echo"})
    unit.systemctl("restart")
    certificate = issue(1)
    run_hook()
    unit.configure(service(COPIES))
    unit.systemctl("reload")
    return certificate


def client_context(version=ssl.TLSVersion.TLSv1_3, suite="DEFAULT"):
    context = ssl.create_default_context(cafile=LINEAGE / "fullchain.pem")
    context.maximum_version = version
    context.set_ciphers(suite)
    return context


def connect(unit, context, session=None):
    client = context.wrap_socket(unit.connect(), server_hostname=NAME, session=session)
    return exchange(client, b"hello\n")


def test_a_renewal_reaches_the_unit_and_disturbs_no_connection(unit, cleanup):
    first = follow_the_manual(unit, cleanup)
    with connect(unit, client_context()) as early:
        second = issue(2)
        run_hook()

        with connect(unit, context := client_context()) as late:
            assert [each.getpeercert(True) for each in (early, late)] == [first, second]
        exchange(early, b"still here\n")

    shutil.copy(LETSENCRYPT / "archive" / NAME / "1" / f"{NAME}.key", LINEAGE / "privkey.pem")
    assert run_hook(check=False).returncode != 0
    unit.wait_log("does not match the first certificate")
    connect(unit, context).close()

    unit.configure(service(LINEAGE))
    assert unit.systemctl("reload", check=False).returncode != 0
    unit.wait_log("cannot read it: Permission denied")


def test_tls_connections_and_tickets_outlast_restarts_and_upgrades(unit, cleanup):
    follow_the_manual(unit, cleanup)
    contexts = [client_context()] + [
        client_context(ssl.TLSVersion.TLSv1_2, f"ECDHE-ECDSA-{suite}")
        for suite in ("AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305")]
    clients = [cleanup.enter_context(connect(unit, context)) for context in contexts]

    for command in [["systemctl", "restart", "lulld"], ["lullctl", "upgrade"]] * 2:
        old_pid = unit["MainPID"]
        run(*command)
        assert unit["MainPID"] != old_pid
        for client in clients:
            exchange(client, old_pid.encode() * 5000)

    for context, client in zip(contexts, clients):
        with connect(unit, context, client.session) as again:
            assert again.session_reused
    processes = Path("/sys/fs/cgroup/system.slice/lulld.service/cgroup.procs").read_text()
    assert processes.split() == [unit["MainPID"]]
