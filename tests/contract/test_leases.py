import asyncio

import pytest

from box_storage.archive import leases
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Pruning
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import Conflict
from tests.support.stopped_boxes import eventually

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
async def archive(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "POLL_INTERVAL", 0.01)
    return await Archive.for_writing(FolderBucket(tmp_path), None)


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(leases, "_now", lambda: now[0])
    return now


async def take_shared(archive):
    async with leases.shared(archive) as lease:
        return await lease.is_undisturbed()


async def take_lease(archive):
    async with leases.shared(archive):
        pass


async def take_exclusive(archive):
    async with leases.exclusive(archive):
        pass


@pytest.fixture
def polls(monkeypatch):
    """Waits until pruning.json has been read ten more times, or the task has ended."""
    keys, get = [], FolderBucket.get
    monkeypatch.setattr(FolderBucket, "get", lambda bucket, key: keys.append(key) or get(bucket, key))

    async def polls(task):
        async def has_polled():
            return task.done() or keys.count(leases.PRUNING_KEY) >= 10

        keys.clear()
        await eventually(has_polled)

    return polls


async def test_a_prune_waits_for_another_but_an_upload_does_not(archive, polls):
    async with leases.exclusive(archive):
        assert await take_shared(archive)
        await polls(second := asyncio.create_task(take_exclusive(archive)))
        assert not second.done()
    await second


async def test_an_upload_waits_for_a_prune_that_publishes_no_list(archive, polls):
    await archive.write(leases.PRUNING_KEY, Pruning(holder="of version 0.1"))
    await polls(upload := asyncio.create_task(take_shared(archive)))
    assert not upload.done()
    await archive.write(leases.PRUNING_KEY, Pruning(generation=1))
    assert await upload


async def test_a_prune_that_stalls_is_put_out_by_uploads_and_deletes_no_more(archive, clock):
    async with leases.exclusive(archive) as lock:
        await lock.announce([])
        await lock.delete("first")
        for holds in (True, True, True, False):
            await take_lease(archive)
            assert ((await archive.read(leases.PRUNING_KEY, Pruning))[0].holder is not None) == holds
            clock[0] += leases.LIFETIME / 2
        with pytest.raises(Conflict):
            await lock.delete("second")


async def test_a_prune_gives_way_to_a_long_upload_without_disturbing_it(archive, monkeypatch):
    monkeypatch.setattr(leases, "UPLOADS_PATIENCE", 0.1)
    async with leases.shared(archive) as lease:
        with pytest.raises(Conflict, match="long upload"):
            async with leases.exclusive(archive) as lock:
                await lock.outlast_uploads()
        assert await lease.is_undisturbed()
    assert await take_shared(archive)
