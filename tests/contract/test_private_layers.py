"""On qcow2, no VM's process can read a fetched layer with data that its box has never had."""

import os
from datetime import timedelta

import pytest

from box_app.identity.callers import SYSTEM
from box_client.types import CreateBox, Fork, Recover
from tests.support.disks import KIB, MIB, ZFS_DATASET
from tests.support.stopped_boxes import can_read, change, noisy_box, saved, settled, woken

pytestmark = pytest.mark.skipif(bool(ZFS_DATASET), reason="A VM cannot see what a zvol is a clone of.")


async def with_a_secret(running, box, content):
    return (await change(running, box, content, lambda disk: disk.write_noise(14 * MIB, MIB)))[14 * MIB :][
        :64
    ]


async def test_a_fork_of_an_old_checkpoint_does_not_rest_on_a_later_one(
    new_service, background, tmp_path, monkeypatch
):
    background.flow()
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        now = type(box.clock).now
        monkeypatch.setattr(type(box.clock), "now", lambda clock: now(clock) - timedelta(minutes=1))
        secret = await with_a_secret(running, box, content)
        await running.creator.fork(SYSTEM, box, Fork(names=["late"]))
        await running.archiver.archive(box)
        await woken(running, "box")
        await settled(running)
        fork = await running.creator.create(SYSTEM, CreateBox(name="fork", source="box@v1"))
        await settled(running)
        assert [can_read(tmp_path / "home", each, secret) for each in (box, fork)] == [True, False]


async def test_a_fork_does_not_rest_on_a_displaced_checkpoint_of_the_same_id(
    new_service, background, tmp_path
):
    background.flow()
    async with new_service("old", None) as old, new_service("new", None) as new:
        box, content = await noisy_box(old, "box")
        await new.recovery.recover(Recover(take_over=True))
        secret = await with_a_secret(old, box, content)
        assert (await old.checkpointer.create(box, "", memory=False, wait=False)).id == "v2"
        await old.uploads.wait_until_idle(box.id)
        heir = await woken(new, "box")
        await change(new, heir, content, lambda disk: disk.write_noise(13 * MIB, 4 * KIB))
        await saved(new, heir)
        await new.archiver.archive(await new.creator.create(SYSTEM, CreateBox(name="fork", source="box@v2")))
        await old.recovery.recover(Recover(name="fork"))
        fork = await woken(old, "fork")
        await settled(old)
        assert [can_read(tmp_path / "old", each, secret) for each in (box, fork)] == [True, False]


@pytest.mark.parametrize("copy_as", [None, "copy"])
async def test_a_box_that_comes_back_from_before_an_origin_loses_it(
    new_service, background, tmp_path, copy_as
):
    background.flow()
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        secret = await with_a_secret(running, box, content)
        await saved(running, box)
        (late,) = await running.creator.fork(SYSTEM, box, Fork(names=["late"]))
        await running.uploads.wait_until_idle(late.id)
        await running.compactor.forget(box, await running.history.find(box, "v2"))
        await running.uploads.wait_until_idle(box.id)
    async with new_service("new", None) as running:
        await running.recovery.recover(Recover(name="late", take_over=True))
        await running.recovery.recover(Recover(name="box", copy_as=copy_as, take_over=not copy_as))
        late = await woken(running, "late")
        await settled(running)
        early = await running.creator.create(SYSTEM, CreateBox(name="early", source=f"{copy_as or 'box'}@v1"))
        await settled(running)
        assert [can_read(tmp_path / "new", each, secret) for each in (late, early)] == [True, False]


async def test_a_box_does_not_rest_on_an_imported_image_that_it_never_had(new_service, background, tmp_path):
    background.flow()
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        await running.archiver.archive(box)
        (images := tmp_path / "home/images").mkdir(exist_ok=True)
        secret = os.urandom(64)
        (images / f"image-{'a' * 32}").write_bytes(content[: -len(secret)] + secret)
        await woken(running, "box")
        await settled(running)
        assert not can_read(tmp_path / "home", box, secret)
