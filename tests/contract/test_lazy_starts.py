"""Disks that are used while they are still in the bucket, followed byte for byte."""

import shutil

import pytest

from box_app.identity.callers import SYSTEM
from box_app.operations.recovery import recovery
from box_client.types import CreateBox, Fork, Recover
from box_storage.errors import VolumeError
from tests.support.disks import KIB, MIB, ZFS_DATASET
from tests.support.stopped_boxes import change, disk_of, eventually, noisy_box, present, saved, settled, woken


def chunks(keys):
    return [key for key in keys if key.startswith("chunks/")]


async def test_checkpoints_refer_to_chunks_that_were_never_fetched(new_service, background, gets):
    async with new_service("home", "secret") as running:
        box, content = await noisy_box(running, "box")
        await running.archiver.archive(box)
        gets.clear()
        content = await change(running, box, content, lambda disk: disk.write(5 * MIB, 4 * KIB, 1))
        await running.compactor.forget(
            box, await running.history.find(box, "v1")
        )  # So all of it is uploaded.
        await saved(running, box)
        assert len(chunks(gets)) == 1
        assert (await running.facade.boxes.inspect(SYSTEM, "box")).fetched < 1
    async with new_service("other", "secret") as other:
        await other.recovery.recover(Recover(take_over=True))
        assert hash(await disk_of(other, other.registry.get("box"), "v2")) == hash(content)


async def test_another_hosts_prune_spares_a_disk_that_only_a_download_still_needs(new_service, background):
    async with new_service("home", None) as running, new_service("janitor", None) as janitor:
        box, content = await noisy_box(running, "box")
        await running.archiver.archive(box)
        content = await change(running, box, content, lambda disk: disk.trim(4 * MIB, 4 * MIB))
        await saved(running, box)
        await running.compactor.forget(box, await running.history.find(box, "v1"))
        await running.uploads.wait_until_idle(box.id)
        assert (await janitor.maintenance.prune()).size < MIB
        background.flow()
        await settled(running)
        assert hash(await present(running, box)) == hash(content)
        await running.uploads.wait_until_idle("pins")
        assert (await janitor.maintenance.prune()).size > 4 * MIB


async def test_what_is_done_during_a_download_is_all_there_on_an_ordinary_volume(
    new_service, background, tmp_path
):
    async with new_service("home", None) as running:
        box, first = await noisy_box(running, "box")
        await running.archiver.archive(box)
        contents = {"v1": (content := first)}
        for number in range(12):  # Enough for layers to be merged.
            content = await change(running, box, content, lambda d, n=number: d.write(n * MIB, 68 * KIB, n))
            contents[await saved(running, box)] = content
        (fork,) = await running.creator.fork(SYSTEM, box, Fork(names=["fork"]))
        forked = await change(running, fork, content, lambda disk: disk.trim(6 * MIB, 2 * MIB))
        await running.restorer.restore(box, "v3", disk_only=False)
        content = await change(running, box, contents["v3"], lambda disk: disk.write(9 * MIB, 4 * KIB, 99))
        with pytest.raises(VolumeError, match="still in the bucket"):
            async with running.volumes.peek(box.id, box.record.head) as reader:
                reader.read(10 * MIB, MIB)
        background.flow()
        await settled(running)

        (tmp_path / "bucket/chunks").rename(tmp_path / "chunks")
        for name, expected in contents.items():
            assert hash(await disk_of(running, box, name)) == hash(expected), name
        (tmp_path / "chunks").rename(tmp_path / "bucket/chunks")
        assert hash(await present(running, box)) == hash(content)
        assert hash(await present(running, fork)) == hash(forked)
        assert (await running.volumes.device(box.id, box.record.head))[1:] == (
            "raw" if ZFS_DATASET else "qcow2",
            None,
        )
        assert sorted(await running.volumes.names()) == sorted([box.id, fork.id])
        assert not any((tmp_path / "home/fills").iterdir())


async def test_a_download_carries_on_where_the_last_service_left_it(new_service, background, gets):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        await running.archiver.archive(box)
        gets.clear()
        await woken(running, "box")
        for _ in range(5):
            background.release()

        async def has_five_more_than_the_image():
            return box.fetching.fetched >= 0.72

        await eventually(has_five_more_than_the_image, 300)
    background.flow()
    async with new_service("home", None) as running:
        await settled(running)
        assert len(chunks(gets)) == 8
        assert hash(await present(running, running.registry.get("box"))) == hash(content)


async def test_a_chunk_that_another_box_has_anywhere_is_not_downloaded(new_service, background, gets):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box", 4 * MIB)
        await running.archiver.archive(box)
        other = await running.creator.create(SYSTEM, CreateBox(name="other"))
        async with running.volumes.edit(other.id, other.record.head, 0) as editor:
            editor.write(10 * MIB, content[4 * MIB : 8 * MIB])
        await saved(running, other)
        gets.clear()
        background.flow()
        await woken(running, "box")
        await settled(running)
        assert chunks(gets) == []
        assert hash(await present(running, box)) == hash(content)


async def test_a_recovery_fetches_nothing_until_it_is_told_to_fetch_everything(new_service, gets, tmp_path):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        contents = {"v1": content}
        for number in range(3):
            content = await change(running, box, content, lambda d, n=number: d.write_noise(n * MIB, MIB))
            contents[await saved(running, box)] = content
    gets.clear()
    async with new_service("new", None) as running:
        (listed,) = (await running.recovery.recover(Recover(take_over=True))).boxes
        assert (listed.state, listed.fetched, listed.checkpoint) == ("archived", 0, "v4")
        assert sum("/manifests/" in key for key in gets) == 1
        assert not [key for key in gets if key.startswith(("chunks/", "pages/"))]
        async with new_service("third", None) as third:
            assert "has not released" in (await third.recovery.recover(Recover())).problems[0].message

        assert (await running.recovery.recover(Recover(fetch=True))).problems == []
        assert len(chunks(gets)) <= 8 + 3 + 3
        shutil.rmtree(tmp_path / "bucket/chunks")
        for name, expected in contents.items():
            assert hash(await disk_of(running, running.registry.get("box"), name)) == hash(expected)


async def test_a_fetch_waits_for_the_present_disk_though_its_checkpoint_is_forgotten(new_service, background):
    async with new_service("home", None) as running:
        box, _ = await noisy_box(running, "box")
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(take_over=True))
        box = await woken(running, "box")
        await running.compactor.forget(box, await running.history.find(box, "v1"))
        background.flow()
        assert (await running.recovery.recover(Recover(name="box", fetch=True))).problems == []
        assert running.fills.under(box.id, box.record.head) is None


async def test_the_trails_of_many_boxes_follow_their_recovery_and_lose_nothing(new_service, monkeypatch):
    async def kinds(running):
        return [each.kind for each in await running.registry.get("box").trail.read(0, (), 100, oldest=True)]

    monkeypatch.setattr(recovery, "MOST_WITH_TRAILS", 0)
    async with new_service("home", "secret") as running:
        await noisy_box(running, "box", MIB)
    for count, name in enumerate(["second", "third"], 1):
        async with new_service(name, "secret") as running:
            await running.recovery.recover(Recover(take_over=True))
            assert await kinds(running) == ["recovered"]
            running.uploads.request_trails(running.registry.noted)
            await running.uploads.wait_until_idle("trails")
            assert await kinds(running) == ["created", "checkpoint", *["recovered"] * count]
