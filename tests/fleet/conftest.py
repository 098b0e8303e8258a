"""Fleets of real services on fake VMs, with a real PostgreSQL and a real S3 server."""

import contextlib
import os

import pytest

from tests.fake.host import FakeHost
from tests.support.fleet import Fleet, Site
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server.start()


@pytest.fixture
def fleet(tmp_path, postgres, s3):
    """With no hosts yet."""
    with contextlib.closing(Fleet(tmp_path, FakeHost, postgres, s3)) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def trio(tmp_path_factory, postgres, s3):
    """The hosts a, b and c, for tests that leave them running. Their leases outlast a busy machine."""
    folder = tmp_path_factory.mktemp("trio")
    with contextlib.closing(Fleet(folder, FakeHost, postgres, s3, BOX_FLEET_LEASE="30s")) as fleet:
        yield fleet.start("a", "b", "c")


@pytest.fixture
def site(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("network namespaces for the hosts need root")
    with contextlib.closing(Site(tmp_path, FakeHost)) as site:
        yield site
