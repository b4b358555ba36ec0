"""The shipped drop-in, with which `systemctl restart` of an application costs no request."""

import http.client
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.config import proxy_to
from support.ports import free_port
from support.systemd_unit import DROP_INS, EXAMPLES, run
from support.waiting import wait_until

RECORD = Path("/run/app/requests")
APPLICATION = f"""
import http.server, sys, time

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        with open("{RECORD}", "ab", buffering=0) as record:
            record.write(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(0.2)
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")

http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def install_application(cleanup, port):
    """It runs as an ordinary user, and SIGTERM kills it in the middle of any request."""
    script, service = Path("/run/app.py"), DROP_INS / "app.service"
    script.write_text(APPLICATION)
    service.write_text(f"[Service]\nUser=nobody\nExecStart=python3 {script} {port}\n"
                       "RuntimeDirectory=app\nRuntimeDirectoryPreserve=restart\n")
    folder = DROP_INS / "app.service.d"
    folder.mkdir()
    drop_in = (EXAMPLES / "app.drop-in").read_text()
    (folder / "override.conf").write_text(drop_in.replace(":8080", f":{port}"))
    cleanup.callback(service.unlink)
    cleanup.callback(shutil.rmtree, folder)
    cleanup.callback(run, "systemctl", "stop", "app")
    run("systemctl", "daemon-reload")


def test_restarting_the_application_costs_no_request(unit, cleanup):
    port = free_port()
    unit.start(proxy_to(f"127.0.0.1:{port}", name="app", protocol="http", hold_timeout=120))
    install_application(cleanup, port)
    run("systemctl", "start", "app")
    answered, done = [], threading.Event()

    def post_until_done(client):
        connection = http.client.HTTPConnection("127.0.0.1", unit.port, timeout=120)
        connection.connect()
        connection.auto_open = False  # So it fails if it has to reconnect.
        number = 0
        while not done.is_set():
            body = f"{client}-{(number := number + 1)}\n"
            connection.request("POST", "/", body)
            with connection.getresponse() as response:
                assert (response.status, response.read()) == (200, b"")
            answered.append(body)
        connection.close()

    def wait_for_answers():
        wanted = len(answered) + 10
        wait_until(lambda: len(answered) >= wanted, "answers", timeout=120)

    with ThreadPoolExecutor(5) as pool:
        clients = pool.map(post_until_done, range(5))
        try:
            for _ in range(2):
                wait_for_answers()
                run("systemctl", "restart", "app")
            wait_for_answers()
        finally:
            done.set()
        list(clients)

    assert sorted(RECORD.read_text().splitlines(keepends=True)) == sorted(answered)
    status = unit.ctl_json("status")["services"][0]
    assert (status["channels_accepted"], status["channels_cut"]) == (5, 0)
    assert status["channels_detached"] >= 10
