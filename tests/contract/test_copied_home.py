"""A BOX_HOME that is copied, restored from a backup, or moved."""

import shutil
import subprocess

import pytest

from box_app.identity.callers import SYSTEM
from box_client.errors import Displaced, Invalid
from box_client.types import CreateBox, NetworkPolicy, Recover
from box_storage.errors import StorageError
from tests.support.disks import ZFS_DATASET
from tests.support.stopped_boxes import checkpointed, contents, drained, mark_of, upload_error, write

on_qcow2 = pytest.mark.skipif(bool(ZFS_DATASET), reason="a copy on ZFS has no disks of its own")


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)


async def start(new_service, name, **flags):
    async with new_service(name, None, **flags):
        pass


async def with_an_archived_box(new_service, **flags):
    async with new_service("home", None, **flags) as running:
        await checkpointed(running, "here", 1)
        await running.archiver.archive(await checkpointed(running, "away", 2))


async def test_a_copy_is_refused_and_changes_nothing_in_the_bucket(new_service, tmp_path):
    await with_an_archived_box(new_service)
    copy(tmp_path / "home", tmp_path / "copy")
    before = contents(tmp_path / "bucket")
    for flags in ({}, {"bucket": None}):  # With no bucket for once, it would pass for the original later.
        with pytest.raises(Invalid, match=f"is a copy of {tmp_path / 'home'}"):
            await start(new_service, "copy", **flags)
    assert contents(tmp_path / "bucket") == before
    async with new_service("home", None) as running:
        assert await mark_of(running, "away") == 2


@on_qcow2
async def test_a_copy_that_is_opened_as_one_has_its_disks_and_cannot_purge_the_originals(
    new_service, tmp_path
):
    await with_an_archived_box(new_service)
    copy(tmp_path / "home", tmp_path / "copy")
    async with new_service("copy", None, as_copy="true") as running:
        assert "here: This BOX_HOME is a copy" in " ".join(
            (await running.facade.host.status(SYSTEM)).warnings
        )
        with pytest.raises(Displaced):
            await running.checkpointer.create(running.registry.get("here"), "", memory=False, wait=True)
        await running.creator.create(SYSTEM, CreateBox(name="rescued", source="here"))
        assert await mark_of(running, "rescued") == 1
        for name in ("here", "away"):
            await running.deleter.delete(running.registry.get(name), purge=True)
        await running.maintenance.prune()
    await start(new_service, "copy")
    async with new_service("home", None, as_copy="true") as running:  # Which the original ignores.
        assert await mark_of(running, "away") == 2
        await running.checkpointer.create(running.registry.get("here"), "", memory=False, wait=True)


@pytest.mark.parametrize("taken", ["while it ran", "while it was stopped"])
async def test_a_restored_backup_does_not_put_an_older_policy_back(new_service, tmp_path, taken):
    await with_an_archived_box(new_service)
    if taken == "while it was stopped":
        copy(tmp_path / "home", tmp_path / "backup")
    async with new_service("home", None) as running:
        box = running.registry.get("here")
        await running.checkpointer.create(box, "", memory=False, wait=True)
        if taken == "while it ran":
            copy(tmp_path / "home", tmp_path / "backup")
        await running.egress.set_policy(SYSTEM, box, NetworkPolicy(mode="off"))
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "backup").rename(tmp_path / "home")
    with pytest.raises(Invalid, match="restored from a backup"):
        await start(new_service, "home")
    async with new_service("new", None) as running:
        done = await running.recovery.recover(Recover(name="here", take_over=True))
        assert done.boxes[0].network.mode == "off"


@on_qcow2
async def test_a_backup_that_starts_while_the_bucket_is_away_writes_nothing_when_it_returns(
    new_service, tmp_path
):
    await with_an_archived_box(new_service)
    copy(tmp_path / "home", tmp_path / "backup")
    await start(new_service, "home")
    shutil.rmtree(tmp_path / "home")
    before = contents(tmp_path / "bucket")
    (tmp_path / "bucket").rename(tmp_path / "away")
    async with new_service("backup", None) as running:
        await running.deleter.delete(running.registry.get("away"), purge=True)
        assert "is missing" in await upload_error(running)
        (tmp_path / "away").rename(tmp_path / "bucket")
        with pytest.raises(StorageError, match="restored from a backup"):
            await running.maintenance.prune()
    assert contents(tmp_path / "bucket") == before


@pytest.mark.parametrize("bucket", ["away", "there"])
async def test_an_old_catalog_that_is_put_back_alone_tidies_no_later_work_away(new_service, tmp_path, bucket):
    await with_an_archived_box(new_service)
    shutil.copy(catalog := tmp_path / "home/catalog.db", tmp_path / "old.db")
    if bucket == "away":
        (tmp_path / "bucket").rename(tmp_path / "away")
    async with new_service("home", None) as running:
        await write(running, box := running.registry.get("here"), 9)
        await running.checkpointer.create(box, "", memory=False, wait=False)
    shutil.copy(catalog, tmp_path / "new.db")
    shutil.copy(tmp_path / "old.db", catalog)
    with pytest.raises(Invalid, match="restored from a backup"):
        await start(new_service, "home", as_copy="true")
    shutil.copy(tmp_path / "new.db", catalog)
    async with new_service("home", None) as running:
        assert await mark_of(running, "here", "v2") == 9


@pytest.mark.parametrize("bucket", ["outside", "inside"])
@pytest.mark.parametrize("how", ["mv", "cp and rm", "cp, keeping the original"])
async def test_a_home_that_was_only_moved_works(new_service, tmp_path, how, bucket):
    flags = {"bucket": None} if bucket == "inside" else {}
    await with_an_archived_box(new_service, **flags)
    if how == "mv":
        (tmp_path / "home").rename(tmp_path / "moved")
    else:
        copy(tmp_path / "home", tmp_path / "moved")
    if how == "cp and rm":
        shutil.rmtree(tmp_path / "home")
    keeps = {"moved": "true"} if how == "cp, keeping the original" else {}
    async with new_service("moved", None, **flags, **keeps) as running:
        assert await mark_of(running, "away") == 2
        await running.checkpointer.create(running.registry.get("here"), "", memory=False, wait=True)
        assert (await running.maintenance.verify(read_data=True)).damaged == []
        await drained(running)
    if keeps and bucket == "outside":
        with pytest.raises(Invalid, match="is a copy"):
            await start(new_service, "home")


@on_qcow2
async def test_a_copy_with_a_bucket_of_its_own_runs_and_says_what_it_is(new_service, tmp_path):
    await with_an_archived_box(new_service, bucket=None)
    copy(tmp_path / "home", tmp_path / "copy")
    before = contents(tmp_path / "home")
    async with new_service("copy", None, bucket=None) as running:
        assert f"is a copy of {tmp_path / 'home'}" in " ".join(
            (await running.facade.host.status(SYSTEM)).warnings
        )
        assert await mark_of(running, "away") == 2
        await running.deleter.delete(running.registry.get("away"), purge=True)
        await running.maintenance.prune()
    assert contents(tmp_path / "home") == before


@on_qcow2
async def test_a_copy_of_a_home_in_use_is_known_on_another_machine(new_service, tmp_path, monkeypatch):
    async with new_service("home", None):
        copy(tmp_path / "home", tmp_path / "copy")
    shutil.rmtree(tmp_path / "home")  # Out of sight, as on another machine.
    (tmp_path / "machine-id").write_text("another")
    monkeypatch.setattr("box_app.host.provenance.MACHINE_ID", tmp_path / "machine-id")
    with pytest.raises(Invalid, match="while it was in use"):
        await start(new_service, "copy")
