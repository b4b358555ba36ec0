import contextlib
import resource
import tempfile

import pytest

from support.build import BUILD, SANITIZE
from support.config import proxy_to
from support.daemon import Daemon
from support.deployment import RESTARTS, Deployment
from support.fake_systemd import Manager
from support.ports import release_ports
from support.upstreams import Upstream, echo

_, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))


def pytest_collection_modifyitems(items):
    if SANITIZE:
        items[:] = [item for item in items if not item.get_closest_marker("plain")]


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(release_ports)
        yield stack


@pytest.fixture
def prepare(cleanup):
    """Makes a Daemon, not yet started, in a directory short enough for a socket's path."""
    def make(*services, **settings):
        directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lulld-"))
        daemon = Daemon(directory, *services, **settings)
        cleanup.callback(lambda: print(daemon.log))
        cleanup.callback(daemon.close)
        return daemon
    return make


@pytest.fixture
def lulld(prepare):
    """Makes a Daemon and waits until it is ready."""
    return lambda *services, **settings: prepare(*services, **settings).start()


@pytest.fixture
def upstream(cleanup):
    """Starts a scripted Upstream."""
    return lambda *script, **where: cleanup.enter_context(Upstream(*script, **where))


@pytest.fixture(params=["echo", "proxy"])
def echoing(request, upstream):
    """A service that echoes: the handler itself, and the proxy in front of an upstream.

    A drain closes either kind of channel once it has fallen silent.
    """
    if request.param == "echo":
        return {"handler": "echo"}
    return proxy_to(upstream(echo), silence=0.5)


@pytest.fixture
def managed(prepare, cleanup):
    """Makes a Daemon and returns its Manager, which has not started it yet."""
    def make(*services, watchdog=None, store_max=512, **settings):
        return cleanup.enter_context(Manager(prepare(*services, **settings), watchdog, store_max))
    return make


@pytest.fixture
def deploy(prepare, managed):
    """Starts a Deployment: under a manager for a restart, or to have a watchdog."""
    def make(way, *services, binary=BUILD / "lulld", **settings):
        settings.setdefault("quiet", 0.05)
        if way in RESTARTS or "watchdog" in settings:
            manager = managed(*services, **settings)
            return Deployment(manager.daemon, manager, way, binary=binary)
        return Deployment(prepare(*services, **settings), None, way, binary=binary)
    return make
