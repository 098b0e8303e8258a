"""Seeded random lives of boxes, through the real lifecycle, volumes and bucket, against a plain model.

No VM runs: the boxes stay stopped, and qemu-io makes their writes.
"""

import asyncio
import contextlib
import random

import pytest

from box_app.identity.callers import SYSTEM
from box_client.errors import Busy
from box_client.types import CreateBox, Fork, Recover
from tests.support.disks import IMAGE, KIB, ZFS_DATASET, Disk
from tests.support.marks import heavy
from tests.support.stopped_boxes import disk_of

SEEDS, STEPS = (range(1), 45) if ZFS_DATASET else ([1, *heavy(0, 2, 3, seconds=10)], 120)


class Model:
    """For each box: what its disk holds, and what each of its checkpoints holds."""

    def __init__(self, running, chance):
        self.service, self.chance = running, chance
        self.disks, self.checkpoints = {}, {}
        self.made = 0
        self.background = []

    async def step(self):
        weights = {self.write: 6, self.trim: 3, self.checkpoint: 6, self.restore: 3, self.fork: 2}
        weights |= {self.forget: 3, self.delete: 1, self.prune: 2, self.archive: 1}
        if not self.disks:
            await self.service.creator.create(SYSTEM, CreateBox(name=(name := self.new_name())))
            self.disks[name], self.checkpoints[name] = IMAGE, {}
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        box = self.service.registry.get(self.chance.choice(sorted(self.disks)))
        print(action.__name__, box.name)
        await action(box)

    def new_name(self):
        self.made += 1
        return f"box{self.made}"

    async def on_disk(self, box, change):
        async def change_head():
            await self.service.power.make_reachable(box)
            disk = Disk(self.service.volumes, box.id).starting_as(box.record.head, self.disks[box.name])
            await change(disk)
            self.disks[box.name] = bytes(disk.content)
            box.mark_disk_changed()

        await box.operate("write", change_head)

    def span(self):
        return self.chance.randrange(208) * 64 * KIB, self.chance.randrange(1, 48) * 64 * KIB

    async def write(self, box):
        (offset, length), byte = self.span(), self.chance.choice([0, self.chance.randrange(256)])
        await self.on_disk(box, lambda disk: disk.write(offset + 4 * KIB, length - 8 * KIB, byte))

    async def trim(self, box):
        await self.on_disk(box, lambda disk: disk.trim(*self.span()))

    async def checkpoint(self, box):
        made = await self.service.checkpointer.create(box, "", memory=False, wait=self.chance.random() < 0.3)
        self.checkpoints[box.name][made.id] = self.disks[box.name]

    def any_checkpoint(self, box):
        return self.chance.choice(sorted(self.checkpoints[box.name]) or [None])

    async def restore(self, box):
        if chosen := self.any_checkpoint(box):
            _, undo = await self.service.restorer.restore(box, chosen, disk_only=False)
            self.checkpoints[box.name][undo] = self.disks[box.name]
            self.disks[box.name] = self.checkpoints[box.name][chosen]

    async def fork(self, box):
        if len(self.disks) < 4 and (chosen := self.any_checkpoint(box)):
            await self.service.creator.fork(
                SYSTEM, box, Fork(names=[name := self.new_name()], checkpoint=chosen)
            )
            self.disks[name] = self.checkpoints[box.name][chosen]
            self.checkpoints[name] = {"auto-1": self.disks[name]}

    async def forget(self, box):
        if chosen := self.any_checkpoint(box):
            with contextlib.suppress(Busy):  # An archived box's own disk cannot go.
                await self.service.compactor.forget(box, await self.service.history.find(box, chosen))
                del self.checkpoints[box.name][chosen]

    async def delete(self, box):
        await self.service.deleter.delete(box, purge=self.chance.random() < 0.7)
        del self.disks[box.name], self.checkpoints[box.name]

    async def prune(self, box):
        """Beside whatever comes next."""
        self.background.append(asyncio.create_task(self.service.maintenance.prune()))

    async def archive(self, box):
        await self.service.archiver.archive(box)
        self.checkpoints[box.name][box.record.parent] = self.disks[box.name]

    async def assert_agrees(self, running):
        assert [box.name for box in running.registry] == sorted(self.disks)
        for box in running.registry:
            assert {each.id for each in await running.history.list_all(box)} == self.checkpoints[
                box.name
            ].keys()
            for name, content in self.checkpoints[box.name].items():
                assert hash(await disk_of(running, box, name)) == hash(content), (box.name, name)


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_checkpoint_is_what_the_model_says_here_and_from_the_bucket(new_service, seed):
    passphrase = "secret" if seed % 2 else None
    async with new_service("first", passphrase) as first:
        model = Model(first, random.Random(seed))
        for _ in range(STEPS):
            await model.step()
        for box in first.registry:
            await model.checkpoint(box)
        await asyncio.gather(*model.background)
        await model.assert_agrees(first)
        for box in first.registry:
            await first.archiver.archive(box)
        await first.maintenance.prune()
        assert (await first.maintenance.verify(read_data=True)).damaged == []
        await first.spares.give_up()
        await first.volumes.collect()
        assert await first.volumes.names() == []

    async with new_service("second", passphrase) as second:
        assert (await second.recovery.recover(Recover())).problems == []
        await model.assert_agrees(second)


async def test_a_lost_owner_record_costs_no_history_even_if_a_prune_comes_first(new_service, tmp_path):
    async with new_service("home", None) as running:
        model = Model(running, random.Random(0))
        await model.step()
        for box in running.registry:
            await model.write(box)
            await model.archive(box)
        for owner in tmp_path.glob("bucket/boxes/*/owner.json"):
            owner.unlink()
        await running.maintenance.prune()
        await model.assert_agrees(running)
