import asyncio
import contextlib
import os
from types import SimpleNamespace

import pytest

from box_app.config import settings
from box_app.config.home import Home
from box_app.daemon import service
from box_app.daemon.platform import Platform
from box_app.facade.statuses import Endpoints
from box_app.identity.callers import SYSTEM
from box_app.power.power import Power
from box_app.replication import fill
from box_app.replication.stored_disks import StoredDisk
from box_client.types import CreateBox
from box_images import mirrors
from box_images.builder import Artifact
from box_storage.archive import leases
from box_storage.buckets.folder import FolderBucket
from box_storage.buckets.location import Location
from tests.fake.driver import Controls, FakeDriver
from tests.fake.images import FakeBuilder
from tests.support.disks import IMAGE, ZFS_DATASET, write_image


@pytest.fixture
async def open_bucket(s3, monkeypatch):
    opened = []

    def open_bucket(url=None, **overrides):
        variables = {**s3.new_bucket(), **overrides}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        opened.append(Location.parse(url or variables["BOX_BUCKET"]).open())
        return opened[-1]

    yield open_bucket
    for bucket in opened:
        await bucket.close()


@pytest.fixture
def new_service(tmp_path, monkeypatch):
    """The real service, in this process, for tests that follow every byte of a disk.

    Its boxes stay stopped, since any guest, even a fake one, would write a file system there.
    """
    image = Artifact(write_image(tmp_path), "0123")

    class OneImage(FakeBuilder):
        def image(self, name, disk_size):
            return image

    platform = Platform(
        open_driver=lambda settings: FakeDriver(Controls(tmp_path / "fake")),
        new_builder=OneImage,
        discover_mirrors=mirrors.Mirrors,
    )

    async def stay_stopped(self, box):
        await self.make_reachable(box)

    monkeypatch.setattr(Power, "ensure_running", stay_stopped)
    monkeypatch.setattr(leases, "POLL_INTERVAL", 0.02)
    for name in [name for name in os.environ if name.startswith("BOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BOX_ENCRYPTION", "off")

    @contextlib.asynccontextmanager
    async def new_service(name, passphrase, **given):
        monkeypatch.setenv("BOX_HOME", str(tmp_path / name))
        places = {
            "bucket": str(tmp_path / "bucket"),
            "cache": str(tmp_path / "cache"),
            "zfs_dataset": ZFS_DATASET,
        }
        chosen = settings.load({**places, "passphrase": passphrase, "checkpoint_interval": "1d", **given})
        with (home := Home(chosen.home)).locked():
            async with service.running(chosen, home, platform, Endpoints("", 0, False)) as running:
                yield SimpleNamespace(**vars(running.core), facade=running.facade)

    return new_service


@pytest.fixture
def stored_disk(new_service):
    async def store(passphrase):
        async with new_service("home", passphrase) as running:
            box = await running.creator.create(SYSTEM, CreateBox(name="box"))
            await running.checkpointer.create(box, "", memory=False, wait=True)
        return IMAGE

    return store


@pytest.fixture
def gets(monkeypatch):
    """The key of each object that is read from the bucket."""
    keys, get = [], FolderBucket.get
    monkeypatch.setattr(FolderBucket, "get", lambda bucket, key: keys.append(key) or get(bucket, key))
    return keys


@pytest.fixture
def background(monkeypatch):
    """Downloads in the background take one chunk for each release, until `flow` is called."""
    permits, chunk = asyncio.Semaphore(0), StoredDisk.chunk

    async def gated(disk, index):
        await permits.acquire()
        return await chunk(disk, index)

    monkeypatch.setattr(StoredDisk, "chunk", gated)
    monkeypatch.setattr(fill, "START_QUIET", 0)
    permits.flow = lambda: [permits.release() for _ in range(1000)]
    return permits
