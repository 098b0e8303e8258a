"""The service's own uploads, while another host's prune is held in its scan or its deletion."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

import pytest

from box_app.catalog.records import ImageRecord
from box_app.identity.callers import SYSTEM
from box_app.replication.transfers import Transfers
from box_client.types import Fork, Recover
from box_storage.archive import leases, pruning
from box_storage.archive.archive import Archive, owner_key
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import Damaged
from tests.support.disks import IMAGE, MIB
from tests.support.shared_bucket import Hold, running
from tests.support.stopped_boxes import change, checkpointed, drained, eventually, mark_of, saved, write

pytestmark = pytest.mark.timeout(120)

SCANNING, DELETING = ("get", "owner.json"), ("delete", "chunks/")


@pytest.fixture
def pruning_until(tmp_path):
    @contextlib.asynccontextmanager
    async def pruning_until(verb, part):
        bucket, hold = FolderBucket(tmp_path / "bucket"), Hold(verb, part)
        archive, ask = await Archive.for_writing(bucket, None), getattr(bucket, verb)

        async def held(key):
            await hold(verb, key)
            return await ask(key)

        setattr(bucket, verb, held)
        async with running(pruning.prune(archive), hold) as prune:
            yield prune

    return pruning_until


@pytest.fixture
def a_wait(monkeypatch):
    """Waits until this host has begun to wait for a prune."""
    waits, wait_while = [], leases._wait_while

    async def noted(archive, condition):
        if condition(await leases._pruning(archive)):
            waits.append(archive)
        await wait_while(archive, condition)

    monkeypatch.setattr(leases, "_wait_while", noted)
    return lambda: eventually(lambda: asyncio.sleep(0, waits))


async def leave_garbage(home, mark):
    """The chunk that begins with that mark."""
    box = await checkpointed(home, "gone", mark)
    await home.uploads.wait_until_idle(box.id)
    await home.deleter.delete(box, purge=True)
    await home.uploads.wait_for_deletions()


async def add_image(home, name, data):
    async def fetch(path):
        path.write_bytes(data)

    await home.images.adopt(ImageRecord(name, "", "a test", MIB, len(data), {}, datetime.now(UTC)), fetch)


async def assert_whole(new_service):
    """As a host sees it that can mend nothing."""
    async with new_service("auditor", None) as auditor:
        assert (await auditor.maintenance.verify(read_data=True)).damaged == []


@pytest.mark.parametrize("step", [SCANNING, DELETING], ids=["scanning", "deleting"])
async def test_checkpoints_forks_copies_and_images_become_durable_during_a_prune(
    new_service, pruning_until, step
):
    async with new_service("home", None) as home:
        box = await checkpointed(home, "box", 1)
        await leave_garbage(home, 9)
        async with pruning_until(*step) as prune:
            await write(home, box, 2)
            assert await saved(home, box) == "v2"
            await home.creator.fork(SYSTEM, box, Fork(names=["fork"], checkpoint="v2"))
            assert (await home.recovery.recover(Recover(name="box", copy_as="copy"))).problems == []
            for name in ("first", "second"):
                await add_image(home, name, name.encode() * MIB)
                await drained(home)
            await home.image_backup.publish()
        assert prune.result().boxes == 1
    await assert_whole(new_service)
    async with new_service("heir", None) as heir:
        recovered = await heir.recovery.recover(Recover(take_over=True))
        assert (recovered.problems, sorted(recovered.images)) == ([], ["first", "second"])
        assert [await mark_of(heir, name) for name in ("box", "fork", "copy")] == [2, 2, 2]


async def test_a_checkpoint_that_needs_a_doomed_chunk_is_listed_only_after_the_prune(
    new_service, pruning_until, a_wait
):
    async with new_service("home", None) as home:
        box = await checkpointed(home, "box", 1)
        await leave_garbage(home, 9)
        async with pruning_until(*DELETING):
            await write(home, box, 9)
            saving = asyncio.create_task(saved(home, box))
            await a_wait()
            assert list((await (await home.archives.current()).owner(box.id)).checkpoints) == ["v1"]
        assert await saving == "v2"
    await assert_whole(new_service)


async def test_an_image_that_needs_a_doomed_chunk_is_stored_after_the_prune(
    new_service, pruning_until, a_wait
):
    async with new_service("home", None) as home:
        await leave_garbage(home, 9)
        async with pruning_until(*DELETING):
            await add_image(home, "image", IMAGE[: 2 * MIB])
            await a_wait()
            assert home.image_backup.backlog == 1
        await drained(home)
    await assert_whole(new_service)


async def test_what_a_move_to_another_bucket_found_there_during_a_deletion_is_looked_for_again(
    new_service, pruning_until, a_wait, tmp_path
):
    async with new_service("mover", None, bucket=str(tmp_path / "earlier")) as mover:
        await mover.archiver.archive(await checkpointed(mover, "box", 9))
    async with new_service("home", None) as home:
        await leave_garbage(home, 9)
    async with contextlib.AsyncExitStack() as services:
        async with pruning_until(*DELETING):
            mover = await services.enter_async_context(new_service("mover", None))
            await a_wait()
        await drained(mover)
    await assert_whole(new_service)


async def test_a_doomed_manifest_that_its_box_lists_again_does_not_outlast_its_chunks(
    new_service, pruning_until, tmp_path, monkeypatch
):
    async with new_service("home", None) as home:
        box = await checkpointed(home, "box", 1)
        await home.uploads.wait_until_idle(box.id)
        record = tmp_path / "bucket" / owner_key(box.id)
        record.write_text(json.dumps(json.loads(record.read_text()) | {"checkpoints": {}, "current": None}))
        archive, has_read = await home.archives.current(), Hold("read", "")
        read = archive.manifest

        async def read_and_stall(*which):
            manifest = await read(*which)
            await has_read("read", "")
            return manifest

        async with pruning_until("delete", "/manifests/"):
            monkeypatch.setattr(archive, "manifest", read_and_stall)
            home.uploads.request(box)
            await has_read.reached()
        assert not list(record.parent.glob("manifests/*"))
        has_read.release()
        await home.uploads.wait_until_idle(box.id)
    await assert_whole(new_service)


async def test_what_a_prune_takes_from_under_an_upload_is_not_called_damage(
    new_service, pruning_until, a_wait, monkeypatch
):
    async with new_service("home", None) as home:
        box, store = await checkpointed(home, "box", 1), Transfers.store
        await leave_garbage(home, 9)

        async def lose_a_page(*arguments):
            monkeypatch.setattr(Transfers, "store", store)
            raise Damaged("A page that it had just found is missing.")

        async with pruning_until(*DELETING):
            monkeypatch.setattr(Transfers, "store", lose_a_page)
            await write(home, box, 2)
            saving = asyncio.create_task(saved(home, box))
            await a_wait()
        assert await saving == "v2"


async def test_an_origin_whose_page_is_doomed_is_stored_with_a_later_upload(
    new_service, pruning_until, tmp_path
):
    async with new_service("home", None) as home:
        await leave_garbage(home, 9)
        async with pruning_until("delete", "pages/"):
            box = await checkpointed(home, "box")
            await change(home, box, IMAGE, lambda disk: disk.write_noise(0, 3 * MIB))
            await saved(home, box)
            await home.uploads.wait_until_idle(box.id)
        await write(home, box, 2)
        await saved(home, box)
        await home.uploads.wait_until_idle(box.id)
    (origin,) = tmp_path.glob("bucket/origins/*")
    (page,) = json.loads(origin.read_text())["disk"]["pages"].values()
    assert list(tmp_path.glob(f"bucket/pages/*/{page}"))


async def test_verify_waits_for_a_prune_to_end(new_service, pruning_until, a_wait):
    async with new_service("home", None) as home:
        await checkpointed(home, "box", 1)
        async with pruning_until(*SCANNING):
            verifying = asyncio.create_task(home.maintenance.verify(read_data=True))
            await a_wait()
            assert not verifying.done()
        assert (await verifying).damaged == []
