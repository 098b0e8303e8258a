import shutil

import pytest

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
    hosts = []

    def make(release=None, **variables):
        folder = tmp_path / f"host-{len(hosts)}"
        hosts.append(UpgradedHost(folder, release, SSL_CERT_FILE=site.authorities, **variables))
        return hosts[-1]

    yield make
    for host in hosts:
        host.lose()
    for host in hosts:
        host.close()
    shutil.rmtree(tmp_path, ignore_errors=True)
