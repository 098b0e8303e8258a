"""Fetched disks share room again."""

import asyncio
import itertools
import os
import subprocess

import pytest

from box_app.identity.callers import SYSTEM
from box_client.types import Fork, Recover
from box_storage.errors import Damaged
from box_storage.volumes import zfs_calls
from box_storage.volumes.qcow2_merging import MAX_DEPTH
from tests.support.disks import KIB, MIB, ZFS_DATASET
from tests.support.stopped_boxes import can_read, change, disk_of, noisy_box, present, saved, settled, woken


def room_in(home):
    if ZFS_DATASET:
        subprocess.run(["zpool", "sync"], check=True)
        return zfs_calls.numbers(ZFS_DATASET, "used")[0]
    return sum({(s := path.stat()).st_ino: s.st_blocks * 512 for path in home.glob("volumes/*/*")}.values())


@pytest.mark.parametrize(
    "order", [["box a b c stranger"], ["stranger", "b", "a", "c", "box"]], ids=["together", "in turn"]
)
async def test_forks_share_room_again_and_none_rests_on_anothers_work(
    new_service, background, gets, tmp_path, order
):
    async with new_service("home", None) as running:
        box, common = await noisy_box(running, "box")
        contents = {"box": common, "stranger": (await noisy_box(running, "stranger", MIB))[1]}
        work = os.urandom(MIB)  # One user's, which two of the forks have.
        for fork in await running.creator.fork(SYSTEM, box, Fork(names=["a", "b", "c"])):
            async with running.volumes.edit(fork.id, fork.record.head, 0) as editor:
                editor.write(13 * MIB, own := os.urandom(MIB) if fork.name == "c" else work)
            contents[fork.name] = common[: 13 * MIB] + own + common[14 * MIB :]
            await saved(running, fork)
        contents["box"] = await change(running, box, common, lambda disk: disk.write_noise(14 * MIB, MIB))
        await saved(running, box)
        for each in running.registry:
            await running.uploads.wait_until_idle(each.id)
        await running.compactor.forget(box, await running.history.find(box, "v1"))
        await running.maintenance.prune()
    before = room_in(tmp_path / "new")
    gets.clear()
    background.flow()
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(take_over=True))
        for names in order:
            await asyncio.gather(*(woken(running, name) for name in names.split()))
            await settled(running)
        assert (
            len({key for key in gets if key.startswith("chunks/")}) == 1 + 8 + 4
        )  # The image is one chunk, three times.
        assert room_in(tmp_path / "new") - before < 22 * MIB  # Apart, they hold 52.
        for name, content in contents.items():
            box = running.registry.get(name)
            assert hash(await present(running, box)) == hash(content)
            for other, at in itertools.product(contents, (4 * MIB, 13 * MIB, 14 * MIB)):
                secret = contents[other][at : at + 64]
                assert secret in content or not can_read(tmp_path / "new", box, secret), (
                    f"{name} can read the work of {other}"
                )


async def test_a_long_history_that_is_fetched_shares_room_but_is_not_one_chain(new_service, tmp_path):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box", MIB)
        for at in range(0, 15 * MIB, 768 * KIB):
            content = await change(running, box, content, lambda disk, at=at: disk.write_noise(at, 768 * KIB))
            await saved(running, box)
    before = room_in(tmp_path / "new")
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(take_over=True, fetch=True))
        history = await running.catalog.checkpoints(box.id)
        assert max(running.volumes.depth(box.id, each.snapshot) for each in history) <= MAX_DEPTH
        assert hash(await disk_of(running, running.registry.get("box"), "v21")) == hash(content)
        # They took 41 on their first host. On qcow2, the present disk takes 16 beside them.
        assert room_in(tmp_path / "new") - before < 66 * MIB


async def test_checkpoints_that_cannot_be_fetched_keep_no_room(new_service, tmp_path):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        earlier = set(tmp_path.glob("bucket/chunks/*/*"))
        await running.compactor.forget(box, await running.history.find(box, "v1"))
        for at in (14, 4, 4, 14):
            content = await change(running, box, content, lambda d, at=at: d.write_noise(at * MIB, 4 * KIB))
            if await saved(running, box) == "v2":
                (lost,) = set(tmp_path.glob("bucket/chunks/*/*")) - earlier
    lost.unlink()
    before = room_in(tmp_path / "new")
    async with new_service("new", None) as running:
        recovered = await running.recovery.recover(Recover(take_over=True, fetch=True))
        assert sorted(each.name for each in recovered.problems) == ["box@v2", "box@v3", "box@v4"]
        await settled(running)
        assert room_in(tmp_path / "new") - before < 16 * MIB
        box = running.registry.get("box")
        with pytest.raises(Damaged, match="box@v3 cannot be read"):
            await running.restorer.restore(box, "v3", disk_only=True)
        assert hash(await present(running, box)) == hash(content)
