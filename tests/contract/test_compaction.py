"""Giving back room through the real lifecycle, when a step on the way fails."""

import errno

import pytest

from box_app.vms.control import Vms
from box_hypervisor.errors import HypervisorError
from box_storage.volumes.qcow2 import Qcow2Volumes
from tests.support.disks import ZFS_DATASET
from tests.support.stopped_boxes import checkpointed, mark_of


@pytest.mark.skipif(bool(ZFS_DATASET), reason="only qcow2 merges layers")
@pytest.mark.parametrize(
    ("owner", "step", "error"),
    [
        (Vms, "use_head", HypervisorError("QEMU failed at blockdev-add: Disconnected")),
        (Qcow2Volumes, "compact", OSError(errno.ENOSPC, "No space left on device")),
    ],
    ids=["the VM dies", "the disk is full"],
)
async def test_a_forgotten_checkpoint_gives_its_room_back_though_merging_fails(
    new_service, tmp_path, monkeypatch, owner, step, error
):
    async def fail(*arguments):
        failures.append(error)
        raise error

    failures = []

    async with new_service("home", None) as running:
        box = await checkpointed(running, "box", 1, 2)
        _, undo = await running.restorer.restore(box, "v1", disk_only=True)
        unwanted = await running.history.find(box, undo)
        layer = tmp_path / "home/volumes" / box.id / unwanted.snapshot
        assert layer.exists()

        await box.end_chores(grace=30)
        monkeypatch.setattr(owner, step, fail)
        await running.compactor.forget(box, unwanted)

        assert failures and not layer.exists()
        assert await mark_of(running, "box") == 1
