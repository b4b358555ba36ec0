"""Redis, nginx, HAProxy, PostgreSQL and http.server on loopback, while a `with` lasts."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.ports import free_port
from support.procfs import is_listening
from support.waiting import PATIENCE, wait_until


def find(name):
    """A program's path, also where Debian keeps it off an ordinary user's PATH."""
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    assert path, f"{name} is not installed"
    return path


def make_certificate(directory):
    """Returns the paths of a certificate for localhost and 127.0.0.1, and of its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=localhost",
                    "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1",
                    "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class Program:
    """A server with a `port`, an `address` for `upstreams`, and a scratch `directory`."""

    def __init__(self):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._cleanup = contextlib.ExitStack()
        self.directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory("-lulld")))
        self._as_user = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.wait(PATIENCE)

    def start_again(self):
        """After stop(): on the same port, and with the same files."""
        self._start()

    def _write(self, name, text):
        (self.directory / name).write_text(text)
        return self.directory / name

    def _run(self, name, *arguments):
        result = subprocess.run([find(name), *arguments], capture_output=True, text=True,
                                cwd=self.directory, timeout=3 * PATIENCE, **self._as_user)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def _spawn(self, name, *arguments, stop_signal=signal.SIGKILL, is_ready=is_listening):
        output = self.directory / "output"
        with output.open("w") as log:
            self.process = subprocess.Popen(
                [find(name), *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                cwd=self.directory, **self._as_user)
        self._cleanup.callback(self.process.wait, PATIENCE)
        self._cleanup.callback(self.process.send_signal, stop_signal)
        wait_until(lambda: self.process.poll() is not None or is_ready(self.port), name)
        assert self.process.poll() is None, output.read_text()


class WebApp(Program):
    """Python's http.server. It answers every POST with "ok", and keeps its own record of them."""

    def _start(self):
        self._spawn(sys.executable, Path(__file__).with_name("web_app.py"), str(self.port))

    def paths(self):
        return (self.directory / "requests").read_text().splitlines()


class Redis(Program):
    """`options` go on its command line, and may be changed before start_again()."""

    def __init__(self, *options):
        super().__init__()
        self.options = options

    def _start(self):
        self._spawn("redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "",
                    *self.options)

    def command(self, *words):
        """Runs one command, not through lulld, and returns the answer as text."""
        return self._run("redis-cli", "-h", "127.0.0.1", "-p", str(self.port), *words)


class Nginx(Program):
    """Serves the files in `root`, or with stream=True whatever `directives` say.

    `directives` go into the server block and `listen` after the address. With tls=True,
    `certificate` is one for localhost and 127.0.0.1 that a client can be told to trust.
    """

    def __init__(self, directives="", listen="", tls=False, stream=False):
        super().__init__()
        self.root, self.certificate = self.directory / "www", self.directory / "certificate.pem"
        self.root.mkdir()
        self._directives, self._listen, self._tls, self._stream = directives, listen, tls, stream

    def _start(self):
        if self._tls:
            make_certificate(self.directory)
            self._listen += " ssl"
            self._directives += f" ssl_certificate {self.certificate}; ssl_certificate_key key.pem;"
        scratch = "".join(f"{kind}_temp_path {self.directory};\n"
                          for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        block = "stream {" if self._stream else (
            f"http {{ {scratch} access_log off; keepalive_requests 1000000000; root {self.root};")
        config = self._write("nginx.conf", f"""
            load_module /usr/lib/nginx/modules/ngx_stream_module.so;
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 1024; }}
            {block} server {{ listen {self.address} {self._listen}; {self._directives} }} }}""")
        self._spawn("nginx", "-e", "stderr", "-p", self.directory, "-c", config)


class RecordingNginx(Nginx):
    """Answers every request with "ok", and keeps its own record of them."""

    def __init__(self, listen=""):
        super().__init__("access_log requests; return 200 ok;", listen)

    def paths(self):
        """The path of each request that it has run."""
        return [line.split()[6] for line in (self.directory / "requests").read_text().splitlines()]


class Haproxy(Program):
    """One TCP `listen` section. `directives` go into it and `bind` after the address."""

    def __init__(self, directives, bind=""):
        super().__init__()
        self._directives, self._bind = directives, bind

    def _start(self):
        self._spawn("haproxy", "-db", "-f", self._write("haproxy.cfg", f"""
            global
                maxconn 256
                nbthread 1
            listen test
                mode tcp
                timeout connect {PATIENCE}s
                timeout client {PATIENCE}s
                timeout server {PATIENCE}s
                bind {self.address} {self._bind}
                {self._directives}\n"""))


class Postgres(Program):
    """An empty cluster. Its `postgres` role needs no password. With tls=True it offers TLS."""

    def __init__(self, tls=False):
        super().__init__()
        self._tls = tls

    def _start(self):
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.directory, "postgres")
            self._as_user = {"user": "postgres", "group": "postgres", "extra_groups": []}
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync",
                  "--no-locale")
        self.start_again()

    def start_again(self, recovering=False):
        """With recovering=True it listens, but lets nobody in until end_recovery()."""
        if recovering:
            self._write("data/standby.signal", "")
        self._spawn("postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "",
                    "-F", "--hot_standby=off", *self._tls_options(), stop_signal=signal.SIGQUIT,
                    is_ready=is_listening if recovering else self._answers)

    def end_recovery(self):
        self._run("pg_ctl", "promote", "-D", "data")

    def _tls_options(self):
        if not self._tls:
            return []
        certificate, key = make_certificate(self.directory)
        if self._as_user:
            shutil.chown(key, "postgres")
        return ["-l", f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}"]

    def _answers(self, port):
        return subprocess.run(self.client("pg_isready", "-q", port=port)).returncode == 0

    def client(self, name, *arguments, port=None):
        """The command line of psql or pgbench, aimed at the server or at another `port`."""
        return [find(name), "-h", "127.0.0.1", "-p", str(port or self.port), "-U", "postgres",
                *arguments]

    def query(self, sql):
        return self._run(*self.client("psql", "-XAtc", sql))
