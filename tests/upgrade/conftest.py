import shutil
from functools import partial

import pytest

from tests.support.host import hosts_in
from tests.upgrade.release import Release, UpgradedHost
from tests.upgrade.secret_site import SecretSite


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    yield Release(folder := tmp_path_factory.mktemp("release"))
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    site = SecretSite(tmp_path_factory.mktemp("site"))
    yield site
    site.server.shutdown()


@pytest.fixture
def new_host(tmp_path, site):
    """Makes hosts that are not started yet, and have no setting that the release lacks."""
    with hosts_in(tmp_path, partial(UpgradedHost, SSL_CERT_FILE=site.authorities)) as make:
        yield make
