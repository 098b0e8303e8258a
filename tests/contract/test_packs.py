"""Recovery points store the chunks that keep being rewritten in packs."""

import pytest

from box_app.boxes import changes
from box_app.identity.callers import SYSTEM
from box_client.types import CreateBox, Fork, Recover
from box_storage.archive import packs
from tests.contract.test_format import Reader
from tests.support.disks import IMAGE, KIB, MIB, Disk
from tests.support.stopped_boxes import change, disk_of, drained, eventually, saved


@pytest.fixture(autouse=True)
def points_of_stopped_boxes(monkeypatch):
    monkeypatch.setattr(changes.AddPoint, "sources", None)


class Busy:
    """A box whose first 12 MiB are stored, and are then rewritten between points."""

    async def start(self, running):
        self.running, self.content = running, IMAGE
        self.box = await running.creator.create(SYSTEM, CreateBox(name="box"))
        await self.write(lambda disk: disk.write_noise(0, 12 * MIB))
        await running.checkpointer.create(self.box, "", memory=False, wait=True)
        return self

    async def write(self, *edits):
        disk = Disk(self.running.volumes, self.box.id).starting_as(self.box.record.head, self.content)
        for edit in edits:
            await edit(disk)
        self.content = bytes(disk.content)
        self.box.mark_disk_changed()

    async def point(self, *edits):
        async def take():
            await self.write(*edits)
            snapshot = await self.running.snapshots._vms.seal_head(self.box)
            await self.box.apply(
                changes.AddPoint(await self.running.snapshots.next_point(self.box, snapshot))
            )

        await self.box.operate("point", take)
        self.running.uploads.request(self.box)
        await self.running.uploads.wait_until_idle(self.box.id)


def touching(*indexes):
    return [lambda disk, index=index: disk.write_noise(index * MIB, 4 * KIB) for index in indexes]


def count(tmp_path, kind, bucket="bucket"):
    return len(list(tmp_path.glob(f"{bucket}/{kind}/*/*")))


async def test_rewritten_chunks_share_objects_until_a_checkpoint_stores_them_singly(
    new_service, tmp_path, monkeypatch
):
    monkeypatch.setattr(packs, "MAX_PACKED", 10)
    async with new_service("home", "secret") as running:
        busy = await Busy().start(running)
        await busy.point(*touching(*range(10)))
        assert (count(tmp_path, "chunks"), count(tmp_path, "packs")) == (12, 2)
        # One is packed again, one is new and one has gone. Then only one more fits under the limit.
        await busy.point(*touching(0, 14), lambda disk: disk.trim(MIB, MIB))
        await busy.point(*touching(10, 11))
        assert (count(tmp_path, "chunks"), count(tmp_path, "packs")) == (14, 4)
        await running.maintenance.prune()
        assert hash(dict(Reader(tmp_path / "bucket", "secret").disks())["box@point-3"]) == hash(busy.content)

        await running.checkpointer.create(busy.box, "", memory=False, wait=True)

        async def has_no_point():
            return len(await running.catalog.checkpoints(busy.box.id)) == 2

        await eventually(has_no_point)
        await running.maintenance.prune()
        assert count(tmp_path, "packs") == 0
        assert hash(dict(Reader(tmp_path / "bucket", "secret").disks())["box@v2"]) == hash(busy.content)


async def test_a_recovered_point_can_be_forked_mended_and_carried_to_another_bucket(new_service, tmp_path):
    async with new_service("home", None) as running:
        busy = await Busy().start(running)
        await busy.point(*touching(*range(10)))
        running.registry.discard(busy.box)  # As if the host were lost.
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(take_over=True))
        (fork,) = await running.creator.fork(SYSTEM, running.registry.get("box"), Fork(names=["fork"]))
        await running.checkpointer.create(fork, "", memory=False, wait=True)
        await running.archiver.archive(fork)
        await running.maintenance.prune()

    async with new_service("new", "secret", bucket=str(tmp_path / "other")) as running:
        await drained(running)
    assert count(tmp_path, "packs", "other") == 2
    (tmp_path / "bucket").rename(tmp_path / "gone")
    async with new_service("third", "secret", bucket=str(tmp_path / "other")) as running:
        await running.recovery.recover(Recover(take_over=True))
        for name, checkpoint in (("box", "auto-1"), ("fork", "auto-1"), ("fork", "v1")):
            assert hash(await disk_of(running, running.registry.get(name), checkpoint)) == hash(busy.content)
        await running.deleter.delete(running.registry.get("fork"), purge=True)
        await running.uploads.wait_for_deletions()

        await running.recovery.recover(Recover(name="box", fetch=True))
        next(tmp_path.glob("other/packs/*/*")).unlink()
        verified = await running.maintenance.verify(read_data=False)
        assert (verified.mended, verified.damaged) == (["box@auto-1"], [])
    assert hash(dict(Reader(tmp_path / "other", "secret").disks())["box@auto-1"]) == hash(busy.content)


async def recovered_at_a_point(new_service, *indexes):
    async with new_service("home", None) as running:
        busy = await Busy().start(running)
        await busy.point(*touching(*indexes))
        running.registry.discard(busy.box)
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(take_over=True))
    return busy.content


@pytest.mark.parametrize(("kind", "holder"), [("chunks", "box@v2"), ("packs", "box@auto-1")])
async def test_verify_tells_a_pack_of_one_chunk_from_that_chunk(new_service, tmp_path, kind, holder):
    content = await recovered_at_a_point(new_service, 3)
    async with new_service("new", None) as running:
        await change(running, box := running.registry.get("box"), content, *touching(9))
        await saved(running, box)
        await running.archiver.archive(box)
        (pack,) = tmp_path.glob("bucket/packs/*/*")
        (tmp_path / "bucket" / kind / pack.parent.name / pack.name).unlink()
        verified = await running.maintenance.verify(read_data=False)
        assert holder in [each.name for each in verified.damaged]


@pytest.mark.parametrize("verifies", [False, True])
async def test_a_lost_pack_does_not_keep_new_work_from_the_bucket(new_service, tmp_path, verifies):
    content = await recovered_at_a_point(new_service, 3, 4)
    (pack,) = tmp_path.glob("bucket/packs/*/*")
    pack.rename(tmp_path / "pack")
    async with new_service("new", None) as running:
        content = await change(running, box := running.registry.get("box"), content, *touching(14))
        if verifies:  # The parent then counts as damaged, so the next upload cannot start from it.
            verified = await running.maintenance.verify(read_data=False)
            assert (verified.mended, [each.name for each in verified.damaged]) == ([], ["box@auto-1"])
        await saved(running, box)
    (tmp_path / "pack").rename(pack)
    async with new_service("new", None) as running:
        later = await change(running, box := running.registry.get("box"), content, *touching(15))
        await saved(running, box)
        await running.compactor.forget(box, await running.history.find(box, "auto-1"))
        await running.uploads.wait_until_idle(box.id)
        await running.maintenance.prune()
    disks = dict(Reader(tmp_path / "bucket", None).disks())
    assert [hash(disks["box@v2"]), hash(disks["box@v3"])] == [hash(content), hash(later)]
