"""Questions that a test asks a running lulld, as a client or as its administrator."""

import http.client

from harness import PATIENCE, wait_until


def peer_name(client):
    return "%s:%d" % client.getsockname()


def settled_status(daemon):
    """A worker counts bytes just after it sends them. `channels` waits for it; `status` never."""
    daemon.ctl_json("channels")
    return daemon.ctl_json("status")


def service_status(daemon, name):
    """The service's entry in `lullctl status`; None if there is none."""
    return next((s for s in settled_status(daemon)["services"] if s["name"] == name), None)


def channel_status(daemon, client):
    """The client's entry in `lullctl channels`; {} if there is none."""
    channels = daemon.ctl_json("channels")["channels"]
    return next((channel for channel in channels if channel["peer"] == peer_name(client)), {})


def wait_for_channel(daemon, client, waiting_for):
    """Waits until `lullctl channels` gives that reason for the client, and returns its entry."""
    def entry():
        channel = channel_status(daemon, client)
        return channel.get("waiting_for") == waiting_for and channel
    return wait_until(entry, f"a channel that waits for {waiting_for}")


def http_get(port, path, method="GET"):
    """The status and the body."""
    client = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        client.request(method, path)
        response = client.getresponse()
        return response.status, response.read().decode()
    finally:
        client.close()


def metric(daemon, name, **labels):
    """A value from the daemon's "status" service; None if there is no such series."""
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    start = f"lulld_{name}{{{selector}}} " if labels else f"lulld_{name} "
    lines = http_get(daemon.ports["status"], "/metrics")[1].splitlines()
    return next((int(line.removeprefix(start)) for line in lines if line.startswith(start)), None)
