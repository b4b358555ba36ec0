"""What a running lulld reports of itself, through lullctl and its status service."""

import http.client

from support.sockets import peer_name
from support.waiting import PATIENCE, wait_until


def settled_status(daemon):
    """A worker counts bytes just after it sends them. `channels` waits for it; `status` never."""
    daemon.ctl_json("channels")
    return daemon.ctl_json("status")


def service_status(daemon, name):
    """The service's entry in `lullctl status`; None if there is none."""
    return next((s for s in settled_status(daemon)["services"] if s["name"] == name), None)


def upstream_states(daemon):
    """The state of each upstream of the service called "proxy"."""
    return [upstream["state"] for upstream in service_status(daemon, "proxy")["upstreams"]]


def buffered_bytes(daemon):
    return daemon.ctl_json("status")["buffered_bytes"]


def open_channels(daemon):
    """The entries of `lullctl channels`."""
    return daemon.ctl_json("channels")["channels"]


def channel_status(daemon, client):
    """The client's entry in `lullctl channels`; {} if there is none."""
    return next((c for c in open_channels(daemon) if c["peer"] == peer_name(client)), {})


def wait_for_channel(daemon, client, waiting_for):
    """Waits until `lullctl channels` gives that reason for the client, and returns its entry."""
    def entry():
        channel = channel_status(daemon, client)
        return channel.get("waiting_for") == waiting_for and channel
    return wait_until(entry, f"a channel that waits for {waiting_for}")


def wait_for_channels(daemon, *reasons):
    """Waits until the open channels are waiting for just these things, and returns them."""
    def matching():
        channels = open_channels(daemon)
        return sorted(c["waiting_for"] for c in channels) == sorted(reasons) and [channels]
    return wait_until(matching, f"channels waiting for {reasons}")[0]


def http_get(port, path, method="GET"):
    """The status and the body."""
    client = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        client.request(method, path)
        response = client.getresponse()
        return response.status, response.read().decode()
    finally:
        client.close()


def metrics(daemon):
    """Every series of the daemon's "status" service, by its name with its labels."""
    status, text = http_get(daemon.ports["status"], "/metrics")
    assert status == 200
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def metric(daemon, name, **labels):
    """The value of one series; None if there is no such series."""
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return metrics(daemon).get(f"lulld_{name}{{{selector}}}" if labels else f"lulld_{name}")
