"""What a recovery brings back, what it pins, and what it says is missing."""

import asyncio
import contextlib
import errno
from datetime import UTC, datetime, timedelta

import pytest

from box_app.daemon import upkeep
from box_app.host.capacity import Capacity
from box_app.identity.callers import SYSTEM
from box_app.replication.uploads import Uploads
from box_client.errors import Displaced, NotFound
from box_client.types import Recover
from box_storage.buckets.folder import FolderBucket
from tests.support.stopped_boxes import checkpointed, drained, eventually, mark_of, upload_error, write


@contextlib.contextmanager
def chunks_held_up(monkeypatch):
    put, go_on, came = FolderBucket.put, asyncio.Event(), asyncio.Event()

    async def put_later(self, key, data):
        if key.startswith("chunks/"):
            came.set()
            await go_on.wait()
        await put(self, key, data)

    monkeypatch.setattr(FolderBucket, "put", put_later)
    try:
        yield came
    finally:
        go_on.set()


async def test_a_copy_keeps_its_history_when_the_original_is_purged_at_once(new_service, monkeypatch):
    async with new_service("home", None) as home, new_service("other", None) as other:
        original = await checkpointed(home, "c", 1, 2, 3)
        monkeypatch.setattr(Uploads, "request", lambda self, box: None)  # It has not had its turn yet.
        await other.recovery.recover(Recover(name="c", copy_as="c2"))
        await home.deleter.delete(original, purge=True)
        await home.maintenance.prune()
        assert [await mark_of(other, "c2", each) for each in ("v1", "v2", "v3")] == [1, 2, 3]
        assert (await other.maintenance.verify(read_data=True)).checkpoints == 3


async def test_the_undo_of_an_archived_box_outlasts_the_checkpoint_that_it_repeats(new_service, monkeypatch):
    async with new_service("home", None) as running:
        await running.archiver.archive(box := await checkpointed(running, "box", 1, 2))
        monkeypatch.setattr(Uploads, "request", lambda self, box: None)
        _, undo = await running.restorer.restore(box, "v1", disk_only=False)
        await running.compactor.forget(box, await running.history.find(box, "v2"))
        await running.maintenance.prune()
        assert await mark_of(running, "box", undo) == 2


@pytest.mark.parametrize("room_runs_out", ["before", "after"])
async def test_a_deleted_boxs_only_copy_outlasts_a_shortage_of_room(new_service, monkeypatch, room_runs_out):
    looks = []

    def no_room(self, joining=None):
        return looks.append(1) or -1

    async def has_looked_often():
        return len(looks) > 3

    async with new_service("home", None) as running:
        box = await checkpointed(running, "box", 1)
        with chunks_held_up(monkeypatch), monkeypatch.context() as patch:
            await write(running, box, 2)
            await running.checkpointer.create(box, "", memory=False, wait=False)
            await write(running, box, 3)
            if room_runs_out == "before":
                patch.setattr(Capacity, "disk_left", no_room)
            await running.deleter.delete(box, purge=False)
            patch.setattr(Capacity, "disk_left", no_room)
            await eventually(has_looked_often)
            warnings = (await running.facade.host.status(SYSTEM)).warnings
        done = await running.recovery.recover(Recover(name="box"))
        assert [await mark_of(running, "box", each) for each in ("v2", None)] == [2, 3]
        assert (done.problems, done.boxes[0].notice) == ([], None)
        assert "box delete box --purge" in " ".join(warnings)


async def test_a_deleted_box_whose_disk_cannot_be_sealed_can_still_be_purged(new_service, monkeypatch):
    async def no_room(self, volume, head):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with new_service("home", None) as running:
        await write(running, box := await checkpointed(running, "box", 1), 2)
        monkeypatch.setattr(type(running.volumes), "seal", no_room)
        await running.deleter.delete(box, purge=False)
    async with new_service("home", None) as running:
        assert "disk is full" in await upload_error(running)
        assert await running.deleter.purge_lingering("box")
        assert box.id not in await running.volumes.names()


async def test_a_recovery_that_is_behind_says_by_how_much(new_service, monkeypatch):
    async with new_service("lost", None) as lost, new_service("new", None) as new:
        box = await checkpointed(lost, "box", 1)
        with chunks_held_up(monkeypatch) as is_held:
            await write(lost, box, 2)
            await lost.checkpointer.create(box, "", memory=False, wait=False)
            await is_held.wait()
            done = await new.recovery.recover(Recover(take_over=True))
        assert [(each.name, each.message[:49]) for each in done.problems] == [
            ("box", "v2 had not reached the bucket, so it is at least ")
        ]
        assert "UTC (v1), " in done.boxes[0].notice and "before the recovery" in done.boxes[0].notice
        assert "no tokens, secrets, audit trails or SSH host key" in " ".join(done.notes)


async def test_a_name_that_is_not_there_is_answered_with_all_that_can_be_recovered(new_service):
    async with new_service("home", None) as running:
        await checkpointed(running, "live", 1)
        for name in ("pa", "purged"):
            await running.deleter.delete(await checkpointed(running, name, 1), purge=name == "purged")
        with pytest.raises(NotFound, match=r"It holds: live, pa \(deleted\)\.$"):
            await running.recovery.recover(Recover(name="nope"))


async def test_a_trail_follows_its_box_from_host_to_host_and_goes_with_a_purge(new_service, tmp_path):
    async def comments(running):
        events = await running.registry.get("box").trail.read(0, ["checkpoint"], 100, oldest=True)
        return [event.details.get("comment") for event in events]

    async with new_service("here", "secret") as here, new_service("there", "secret") as there:
        await checkpointed(here, "box")
        for number, (source, target) in enumerate([(here, there), (there, here), (here, there)]):
            box = source.registry.get("box")
            await source.checkpointer.create(box, f"stop {number}", memory=False, wait=True)
            await source.archiver.archive(box)
            await target.recovery.recover(Recover(name="box"))
        assert await comments(there) == ["stop 0", "stop 1", "stop 2"]
        assert list(tmp_path.glob("bucket/trails/*/*"))
        await there.deleter.delete(there.registry.get("box"), purge=True)
        await there.maintenance.prune()
    assert not list(tmp_path.glob("bucket/trails/*/*"))


async def test_retention_spares_what_is_in_the_bucket_until_something_newer_is(new_service, monkeypatch):
    async def automatic_checkpoint(mark):
        await write(running, box, mark)
        return await box.operate("checkpoint", lambda: running.snapshots.take(box, "automatic", ""))

    async def kept_a_year_later():
        with monkeypatch.context() as patch:
            patch.setattr(box.clock, "now", lambda: datetime.now(UTC) + timedelta(days=365))
            await running.compactor.apply_retention(box)
        return [each.id for each in await running.history.list_all(box)]

    async with new_service("home", None) as running:
        box = await checkpointed(running, "box")
        await running.uploads.wait_until_durable(box, old := await automatic_checkpoint(1))
        await drained(running)
        with chunks_held_up(monkeypatch):
            new = await automatic_checkpoint(2)
            assert await kept_a_year_later() == [old.id, new.id]
        await running.uploads.wait_until_durable(box, new)
        assert await kept_a_year_later() == [new.id]


@pytest.mark.parametrize("attempt", ["checkpoint", "delete", "purge"])
async def test_a_host_that_has_not_heard_of_a_take_over_writes_nothing(new_service, tmp_path, attempt):
    """The new owner has made no checkpoint yet, so only the name in the record shows whose the box is."""
    async with new_service("old", None) as old, new_service("new", None) as new:
        box = await checkpointed(old, "box", 1)
        await old.uploads.wait_until_idle(box.id)
        await new.recovery.recover(Recover(take_over=True))
        await new.uploads.wait_until_idle(box.id)
        before = (owner := tmp_path / f"bucket/boxes/{box.id}/owner.json").read_bytes()
        assert not box.record.displaced_by
        if attempt == "checkpoint":
            with pytest.raises(Displaced, match="taken it over"):
                await old.checkpointer.create(box, "", memory=False, wait=True)
        else:
            await old.deleter.delete(box, purge=attempt == "purge")
            await old.uploads.wait_for_deletions()
        assert owner.read_bytes() == before


async def test_what_recovery_points_leave_in_the_bucket_brings_a_prune_forward(new_service, monkeypatch):
    async with new_service("home", None) as running:
        prunes = []
        monkeypatch.setattr(running.maintenance, "prune", lambda: asyncio.sleep(0, prunes.append(1)))
        monkeypatch.setattr(upkeep, "LOCAL_CHURN", (1000, 0))
        timers = upkeep.Upkeep(None, running, running.clock)
        for churn in (999, 1, 999):
            running.points.churn += churn
            await timers._prune_after_churn()
        assert (prunes, running.points.churn) == ([1], 999)
