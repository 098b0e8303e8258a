import itertools
import os
import shutil
import subprocess
from functools import partial

import pytest

from tests.support.clerk import Clerk
from tests.support.faulty_proxy import FaultyProxy
from tests.support.host import Host, hosts_in
from tests.support.office import Office
from tests.support.s3 import MINIO, S3Server

pytest_plugins = ["tests.shares"]


def pytest_report_header():
    return f"S3 server: {'MinIO' if MINIO else 'moto, since MinIO is not on PATH'}"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3")).start()
    yield server
    server.stop()


@pytest.fixture
def decoy(tmp_path_factory):
    """A second S3 server, to stand in for the first."""
    server = S3Server(tmp_path_factory.mktemp("decoy")).start()
    yield server
    server.stop()


@pytest.fixture
def proxy(s3):
    proxy = FaultyProxy(s3.url)
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def common_bucket(tmp_path_factory):
    """Hosts that do not test the bucket share one, so that the image is stored only once."""
    folder = tmp_path_factory.mktemp("bucket")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def bucket(tmp_path, common_bucket):
    """A folder bucket of the test's own, spared the upload of the image where possible."""
    (tmp_path / "bucket").mkdir()
    if (common_bucket / "chunks").exists():
        subprocess.run(["cp", "-al", common_bucket / "chunks", tmp_path / "bucket"])
    return tmp_path / "bucket"


@pytest.fixture
def new_host(tmp_path, common_bucket):
    """Makes hosts that are not started yet."""
    with hosts_in(tmp_path, partial(Host, BOX_BUCKET=common_bucket)) as make:
        yield make


@pytest.fixture(scope="session")
def host(tmp_path_factory, common_bucket):
    """One service for all the tests that leave it running."""
    host = Host(tmp_path_factory.mktemp("shared"), BOX_BUCKET=common_bucket, BOX_HOOK_LIMIT="15s").start()
    yield host
    host.close()


@pytest.fixture(scope="session")
def shared(host):
    """A box for tests that leave it as they found it."""
    return host.create("shared").name


_numbers = itertools.count(1)


@pytest.fixture
def new_box(host):
    names = []

    def make(**settings):
        names.append(host.create(f"box-{next(_numbers)}", **settings).name)
        return names[-1]

    yield make
    for box in host.api.boxes():
        if box.name in names:
            host.api.delete(box.name, purge=True)


@pytest.fixture
def box(new_box):
    return new_box()


@pytest.fixture(scope="session")
def office(tmp_path_factory, shared):
    """`shared` has had the images built, which a service in here could not do."""
    if os.geteuid() != 0:
        pytest.skip("making network namespaces with addresses needs root")
    office = Office(tmp_path_factory.mktemp("office"))
    yield office
    office.close()


@pytest.fixture(scope="session")
def office_host(office, common_bucket):
    host = office.new_host(BOX_BUCKET=common_bucket).start()
    host.create("clerk")
    return host


@pytest.fixture
def clerk(office, office_host):
    """The office's box, open and with no secrets."""
    clerk = Clerk(office_host, "clerk")
    clerk.allow(mode="open")
    for secret in office_host.api.secrets(clerk.name):
        office_host.api.remove_secret(clerk.name, secret.name)
    office.sites.forget()
    return clerk
