import asyncio

import pytest

from box_storage.archive import leases
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Pruning
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import Conflict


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


async def test_an_upload_waits_for_a_prune(archive):
    async with leases.exclusive(archive):
        upload = asyncio.create_task(take_shared(archive))
        assert not (await asyncio.wait([upload], timeout=0.3))[0]
    assert await upload


async def test_a_prune_that_stalls_is_put_out_and_deletes_no_more(archive, clock):
    async with leases.exclusive(archive) as require_held:
        require_held()
        upload = asyncio.create_task(take_shared(archive))
        while not (await asyncio.wait([upload], timeout=0.05))[0]:
            clock[0] += leases.LIFETIME / 2
        assert clock[0] > leases.LIFETIME
        with pytest.raises(Conflict):
            require_held()
    assert (await archive.read(leases.PRUNING_KEY, Pruning))[0].holder is None


async def test_a_prune_gives_way_to_a_long_upload_without_disturbing_it(archive, monkeypatch):
    monkeypatch.setattr(leases, "UPLOADS_PATIENCE", 0.1)
    async with leases.shared(archive) as lease:
        with pytest.raises(Conflict, match="long upload"):
            async with leases.exclusive(archive):
                pass
        assert await lease.is_undisturbed()
    assert await take_shared(archive)
