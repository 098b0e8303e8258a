"""The real service on fake VMs. The fixtures that build on these, such as `box`, follow them."""

from functools import partial

import pytest

from tests.fake.host import FakeHost
from tests.support.host import Host, hosts_in


@pytest.fixture
def driver():
    """What `new_host` runs its VMs on. `also_on_qemu` gives a test "qemu" too."""
    return "fake"


@pytest.fixture
def new_host(tmp_path, driver):
    """Makes hosts that are not started yet. They share a bucket, unless they are given one."""
    kind = {"fake": FakeHost, "qemu": Host}[driver]
    with hosts_in(tmp_path, partial(kind, BOX_BUCKET=tmp_path / "bucket")) as make:
        yield make


@pytest.fixture
def bucket(tmp_path):
    (tmp_path / "bucket").mkdir(exist_ok=True)
    return tmp_path / "bucket"


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """One service for all the tests that leave it running."""
    folder = tmp_path_factory.mktemp("fake")
    host = FakeHost(folder, BOX_BUCKET=folder / "bucket", BOX_HOOK_LIMIT="15s").start()
    yield host
    host.close()


@pytest.fixture(scope="session")
def shared(host):
    """A box for tests that leave it as they found it."""
    return host.create("shared").name


@pytest.fixture(scope="module")
def own_host(tmp_path_factory):
    """For a module that moves the clock, or counts all VMs and files."""
    host = FakeHost(folder := tmp_path_factory.mktemp("own"), BOX_BUCKET=folder / "bucket").start()
    yield host
    host.close()
