"""Config files written from Python values, and the services that many tests use."""

import json
from pathlib import Path

from support.build import module

MIB = 1 << 20

ECHO = {"handler": "echo"}
LINES = {"handler": "echo", "framing": "line"}
OTHER = {"name": "other", "handler": "echo"}
STATUS = {"handler": "status"}
COUNTER = {"module": module("counter")}
UNRULY = {"module": module("unruly")}


def proxy_to(*upstreams, **keys):
    """The service that relays to these: anything with an `address`, or addresses as text."""
    return {"handler": "proxy", "upstreams": [getattr(u, "address", u) for u in upstreams], **keys}


def _render(value):
    """A Python value in libconfig syntax."""
    if isinstance(value, dict):
        return "{ " + "".join(f"{k} = {_render(v)}; " for k, v in value.items()) + "}"
    if isinstance(value, list):
        items = ", ".join(map(_render, value))
        return f"( {items} )" if value and isinstance(value[0], dict) else f"[ {items} ]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def config_text(settings):
    """A whole config file. A setting of None is left out."""
    return "".join(f"{k} = {_render(v)};\n" for k, v in settings.items() if v is not None)
