"""The release's own code shares a bucket with today's. It knows nothing of a prune's list."""

import asyncio
import os

import pytest

from box_storage.archive import leases
from box_storage.archive.archive import Archive
from box_storage.buckets.folder import FolderBucket

PROGRAM = """
import asyncio, pathlib, sys
from box_storage.archive import leases
from box_storage.archive.archive import Archive
from box_storage.buckets.folder import FolderBucket

async def main():
    archive = await Archive.for_writing(FolderBucket(pathlib.Path(sys.argv[1])), None)
    leases.POLL_INTERVAL, sleep = 0.0123, asyncio.sleep

    async def say_and_sleep(seconds):
        if seconds == leases.POLL_INTERVAL:
            print("waiting", flush=True)
        await sleep(seconds)

    asyncio.sleep = say_and_sleep
    async with getattr(leases, sys.argv[2])(archive):
        print("in", flush=True)

asyncio.run(main())
"""


@pytest.fixture
async def archive(tmp_path):
    return await Archive.for_writing(FolderBucket(tmp_path), None)


async def released(release, bucket, kind):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return await asyncio.create_subprocess_exec(
        release.python, "-c", PROGRAM, bucket, kind, stdout=asyncio.subprocess.PIPE, env=env
    )


@pytest.mark.parametrize("kind", ["shared", "exclusive"])
async def test_the_releases_uploads_and_prunes_wait_for_todays_prune(release, archive, tmp_path, kind):
    async with leases.exclusive(archive) as lock:
        await lock.announce(["chunks/doomed"])
        process = await released(release, tmp_path, kind)
        assert await process.stdout.readline() == b"waiting\n"
    assert (await process.communicate())[0].endswith(b"in\n")


async def test_todays_list_does_not_vouch_for_a_prune_by_the_release(release, archive, tmp_path):
    async with leases.exclusive(archive) as lock:
        await lock.announce([])
    async with leases.shared(archive) as lease:
        assert await lease.admits()
        for lapsed in tmp_path.glob("leases/*"):
            lapsed.unlink()
        assert (await (await released(release, tmp_path, "exclusive")).communicate())[0] == b"in\n"
        assert not await lease.is_undisturbed()
