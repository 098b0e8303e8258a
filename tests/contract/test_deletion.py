"""Deleting through the real lifecycle, held up where a test chooses."""

import asyncio

import pytest

from box_app.host.vm_files import VmFiles
from box_app.identity.callers import SYSTEM
from box_client.errors import NotFound
from box_client.types import CreateBox, Recover


async def test_a_purge_that_meets_the_deletion_leaves_nothing_to_recover(new_service, monkeypatch):
    is_held, go_on, remove = asyncio.Event(), asyncio.Event(), VmFiles.remove

    async def remove_later(self, folder):
        is_held.set()
        await go_on.wait()
        await remove(self, folder)

    async with new_service("home", None) as running:

        async def purge():
            return await running.deleter.purge_lingering("box") or await running.maintenance.purge_deleted(
                "box"
            )

        box = await running.creator.create(SYSTEM, CreateBox(name="box"))
        await running.checkpointer.create(box, "", memory=False, wait=True)
        monkeypatch.setattr(VmFiles, "remove", remove_later)
        deleting = asyncio.create_task(running.deleter.delete(box, purge=False))
        await is_held.wait()
        purging = asyncio.create_task(purge())
        await asyncio.wait([purging], timeout=1)  # Time to get ahead of the deletion, if it would.
        go_on.set()
        await deleting
        assert await purging
        await running.maintenance.prune()
        with pytest.raises(NotFound):
            await running.recovery.recover(Recover(name="box"))
