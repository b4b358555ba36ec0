import pytest

from support.certificates import make_certificate
from support.tls import VERSIONS, client_context


@pytest.fixture(scope="session")
def localhost(tmp_path_factory):
    """A certificate that tests share, and so must not change."""
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def secure(lulld, localhost):
    """As `lulld`, but the first service has TLS."""
    def start(service, *others, **settings):
        return lulld({"tls": localhost.setting, **service}, *others, **{"quiet": 0.05, **settings})
    return start


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def context(version, localhost):
    """A client's settings for each version, which trust `localhost`."""
    return client_context(version, trust=localhost)
