import pytest

from support.restarting import LONG, Web, services


@pytest.fixture
def front(lulld):
    """Starts a proxy in front of those upstreams. Other keys go to the service."""
    def start(*upstreams, workers=2, timeout=LONG, **keys):
        return lulld(*services(*upstreams, **keys), workers=workers, quiet=0.05, timeout=timeout)
    return start


@pytest.fixture
def web(upstream):
    """Starts an Upstream whose script is a Web, which is its `app`."""
    def start(name="", health=200, **where):
        app = Web(name, health)
        server = upstream(app, **where)
        server.app = app
        return server
    return start


@pytest.fixture
def absent(web):
    """An Upstream that has stopped. Another can be started on its `port`."""
    server = web()
    server.close()
    return server
