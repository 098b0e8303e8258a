"""Boxes of a service in this process, whose disks are written and read with no VM."""

import asyncio
import secrets

from box_app.identity.callers import SYSTEM
from box_client.types import CreateBox
from tests.support.disks import IMAGE, KIB, MIB, Disk


async def checkpointed(running, name, *marks):
    """A box with a durable checkpoint for each mark, which is the first byte of its disk."""
    box = await running.creator.create(SYSTEM, CreateBox(name=name))
    for mark in marks:
        await write(running, box, mark)
        await running.checkpointer.create(box, "", memory=False, wait=True)
    return box


async def write(running, box, mark):
    async def change():
        await running.power.make_reachable(box)
        await Disk(running.volumes, box.id).starting_as(box.record.head, IMAGE).write(0, 64 * KIB, mark)
        box.mark_disk_changed()

    await box.operate("write", change)


async def mark_of(running, name, checkpoint=None):
    """By default, of the checkpoint that the box carries on from."""
    box = running.registry.get(name)
    checkpoint = checkpoint or box.record.parent
    return (await disk_of(running, box, checkpoint))[0]


async def disk_of(running, box, checkpoint):
    """As a diff reads it, from this host or from the bucket."""
    volume = f"scratch{secrets.token_hex(4)}"
    try:
        head = await running.restorer.clone(box, checkpoint, volume)
        return await Disk(running.volumes, volume).read(await running.volumes.seal(volume, head))
    finally:
        await running.volumes.delete(volume)


async def eventually(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (found := await condition()):
            await asyncio.sleep(0.02)
    return found


async def drained(running):
    async def is_drained():
        return (await running.facade.host.status(SYSTEM)).upload_backlog == 0

    await eventually(is_drained)


async def upload_error(running):
    async def error():
        return (await running.facade.host.status(SYSTEM)).last_upload_error

    return await eventually(error)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def change(running, box, content, edit):
    """Returns what the disk then holds."""

    async def work():
        await running.power.make_reachable(box)
        disk = Disk(running.volumes, box.id).starting_as(box.record.head, content)
        await edit(disk)
        box.mark_disk_changed()
        return bytes(disk.content)

    return await box.operate("write", work)


async def saved(running, box):
    return (await running.checkpointer.create(box, "", memory=False, wait=True)).id


async def noisy_box(running, name, size=8 * MIB):
    box = await running.creator.create(SYSTEM, CreateBox(name=name))
    content = await change(running, box, IMAGE, lambda disk: disk.write_noise(4 * MIB, size))
    await saved(running, box)
    return box, content


async def woken(running, name):
    box = running.registry.get(name)
    await box.operate("wake", lambda: running.power.make_reachable(box))
    return box


async def settled(running):
    async def is_settled():
        return not running.fills.all

    await eventually(is_settled, 300)


async def present(running, box):
    return await disk_of(running, box, await saved(running, box))


def can_read(home, box, secret):
    return any(secret in path.read_bytes() for path in (home / "volumes" / box.id).glob("*"))
