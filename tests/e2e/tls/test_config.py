"""Certificate files: what is wrong with them, reloading them, and their expiry."""

import datetime
import os
import shutil
import subprocess
import time

import pytest

from support.certificates import make_certificate
from support.commands import check_config
from support.config import ECHO, STATUS
from support.sockets import exchange
from support.status import http_get, metric
from support.tls import connect_tls

EXPIRY = "tls_certificate_expiry_timestamp_seconds"


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True).stdout


def make_unreadable(path):
    """Root can read a file of any mode, but not a folder."""
    if os.geteuid() != 0:
        path.chmod(0)
    else:
        path.unlink()
        path.mkdir()


def shorten_key(files):
    openssl("req", "-x509", "-newkey", "rsa:512", "-nodes", "-subj", "/CN=localhost",
            "-keyout", files.key, "-out", files.certificate)


def to_der(command, path):
    path.write_bytes(openssl(command, "-in", path, "-outform", "DER"))


def drop_a_line(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:2] + lines[3:]))


# What spoils the files, the one that must be named, and the cause.
FAULTS = {
    "no certificate": (lambda f: f.certificate.unlink(), "certificate", "No such file"),
    "no key": (lambda f: f.key.unlink(), "key", "No such file"),
    "unreadable certificate": (lambda f: make_unreadable(f.certificate), "certificate",
                               "cannot read it"),
    "unreadable key": (lambda f: make_unreadable(f.key), "key", "cannot read it"),
    "mismatch": (lambda f: shutil.copy(make_certificate(f.key.parent, "other").key, f.key), "key",
                 "does not match"),
    "passphrase": (lambda f: f.key.write_bytes(
        openssl("pkey", "-in", f.key, "-aes128", "-passout", "pass:secret")), "key", "passphrase"),
    "certificate in DER": (lambda f: to_der("x509", f.certificate), "certificate",
                           "no certificate in PEM format"),
    "key in DER": (lambda f: to_der("pkey", f.key), "key", "no private key in PEM format"),
    "key for certificate": (lambda f: shutil.copy(f.key, f.certificate), "certificate",
                            "no certificate in PEM format"),
    "empty key": (lambda f: f.key.write_text(""), "key", "no private key in PEM format"),
    "damaged certificate": (lambda f: drop_a_line(f.certificate), "certificate", "damaged"),
    "short key": (shorten_key, "certificate", "key too small"),
}


def key_lines(files):
    if not (files.key.is_file() and os.access(files.key, os.R_OK)):
        return []
    return [line for line in files.key.read_text("latin-1").splitlines() if len(line) == 64]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_explained_and_the_old_certificate_stays(lulld, tmp_path, fault):
    spoil, culprit, cause = FAULTS[fault]
    files = make_certificate(tmp_path)
    daemon = lulld({**ECHO, "tls": files.setting}, quiet=0)
    client, secrets = connect_tls(daemon), key_lines(files)
    spoil(files)

    check, reload = check_config(daemon.config), daemon.ctl("reload")

    for result in check, reload:
        assert result.returncode != 0
        assert cause in result.stderr and files.setting[culprit] in result.stderr
    daemon.wait_log(cause)
    newcomer = exchange(connect_tls(daemon))
    assert newcomer.tls.getpeercert(True) == exchange(client).tls.getpeercert(True)
    said = daemon.log + check.stdout + check.stderr + reload.stdout + reload.stderr
    assert secrets and not [line for line in secrets + key_lines(files) if line[:24] in said]


@pytest.mark.parametrize("rewrite", [lambda text: text.replace(b"\n", b"\r\n"),
                                     lambda text: b"\xef\xbb\xbf" + text], ids=["CRLF", "BOM"])
def test_files_from_windows_work(lulld, tmp_path, rewrite):
    files = make_certificate(tmp_path)
    for path in files.certificate, files.key:
        path.write_bytes(rewrite(path.read_bytes()))
    exchange(connect_tls(lulld({**ECHO, "tls": files.setting})))


def test_one_file_may_hold_the_certificate_its_chain_and_the_key(lulld, tmp_path, localhost,
                                                                 context):
    middle = make_certificate(tmp_path, "middle", issuer=localhost)
    leaf, bundle = make_certificate(tmp_path, "leaf.test", issuer=middle), tmp_path / "bundle"
    bundle.write_text("".join(path.read_text()
                              for path in (leaf.certificate, middle.certificate, leaf.key)))
    daemon = lulld({**ECHO, "tls": {"certificate": bundle, "key": bundle}})
    exchange(connect_tls(daemon, context, name="leaf.test"))


def test_settings_of_the_wrong_shape_are_named(prepare, localhost, tmp_path):
    tls = localhost.setting
    for keys, message in [({"tls": "on"}, "must be a group"),
                          ({"tls": {"certificate": tls["certificate"]}}, "missing"),
                          ({"tls": {**tls, "alpn": ["h2"]}}, "go beside tls"),
                          ({"tls": [tls, tls]}, "in the list twice"),
                          ({"tls": tls, "alpn": ["h2,http/1.1"]}, "must be a list"),
                          ({"tls": tls, "client_ca": tmp_path / "absent"}, "No such file"),
                          ({"alpn": ["h2"]}, "needs tls"),
                          ({"client_ca": tls["certificate"]}, "needs tls")]:
        result = check_config(prepare({**ECHO, **keys}).config)
        assert result.returncode != 0 and message in result.stderr, keys


@pytest.mark.quick
def test_a_reload_takes_a_renewed_certificate_and_disturbs_no_connection(lulld, tmp_path):
    files = make_certificate(tmp_path)
    daemon = lulld({**ECHO, "tls": files.setting})
    client = exchange(connect_tls(daemon))
    record = client.seal(b"across")
    client.sock.sendall(record[:10])
    make_certificate(tmp_path)
    assert not connect_tls(daemon).was_shown(files)

    daemon.reload()

    assert exchange(connect_tls(daemon)).was_shown(files)
    client.sock.sendall(record[10:])
    assert client.recv(100) == b"across"


def test_adding_or_removing_tls_applies_to_new_connections(lulld, localhost):
    daemon = lulld(ECHO)
    clear = exchange(daemon.connect())
    daemon.reload({**ECHO, "tls": localhost.setting})
    encrypted = exchange(connect_tls(daemon))
    exchange(clear)
    daemon.reload(ECHO)
    for client in clear, encrypted, daemon.connect():
        exchange(client)


def backdate(files, until):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    old = x509.load_pem_x509_certificate(files.certificate.read_bytes())
    key = serialization.load_pem_private_key(files.key.read_bytes(), None)
    new = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 1,
                                  until - datetime.timedelta(days=1), until)
    files.certificate.write_bytes(
        new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def test_an_expired_certificate_is_used_with_a_warning_and_shows_in_the_metrics(lulld, tmp_path):
    files = make_certificate(tmp_path)
    backdate(files, datetime.datetime(2020, 1, 1))
    warning = f"{files.certificate} expired on 2020-01-01 00:00:00 UTC"

    daemon = lulld({**ECHO, "tls": files.setting}, STATUS)

    daemon.wait_log(warning)
    check = check_config(daemon.config)
    assert check.returncode == 0 and warning in check.stderr
    assert exchange(connect_tls(daemon)).was_shown(files)
    assert metric(daemon, EXPIRY, service="echo", certificate=files.certificate) == 1577836800

    make_certificate(tmp_path)
    daemon.reload()
    assert metric(daemon, EXPIRY, service="echo", certificate=files.certificate) == pytest.approx(
        time.time() + 30 * 86400, abs=3600)
    assert len(daemon.grep("expired")) == 1


@pytest.mark.plain
def test_promtool_accepts_the_metrics_whatever_the_path(lulld, tmp_path, localhost):
    odd = make_certificate(tmp_path / 'a "b" \\c')
    daemon = lulld({**ECHO, "tls": [localhost.setting, odd.setting]}, STATUS)
    text = http_get(daemon.ports["status"], "/metrics")[1]
    assert text.count(f"\nlulld_{EXPIRY}{{") == 2
    check = subprocess.run(["promtool", "check", "metrics"], capture_output=True, text=True,
                           input=text)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
