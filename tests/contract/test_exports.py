"""An export and its import, followed byte for byte on either kind of volume."""

import pytest

from box_app.identity.callers import SYSTEM
from box_client.types import ImportBox
from box_storage.volumes.extents import pieces
from tests.support.disks import KIB, MIB, SIZE
from tests.support.stopped_boxes import change, drained, noisy_box


@pytest.mark.parametrize("place", ["on the host", "partly in the bucket"])
async def test_an_imported_disk_is_the_exported_one(new_service, background, place):
    async def edit(disk):
        await disk.write(5 * MIB, 4 * KIB, 1)
        await disk.trim(6 * MIB, MIB)

    async def arriving():
        for piece in file:
            yield piece

    async with new_service("home", "secret") as running:
        box, content = await noisy_box(running, "box", 4 * MIB)
        if place != "on the host":
            await running.archiver.archive(box)
        content = await change(running, box, content, edit)
        async with running.facade.exports.export(SYSTEM, "box", None) as export:
            file = [piece async for piece in export]
        assert ((await running.facade.boxes.inspect(SYSTEM, "box")).fetched == 1) == (place == "on the host")

        made = await running.facade.exports.import_box(SYSTEM, ImportBox(name="copy"), arriving())
        first = await running.history.find(running.registry.get("copy"), "auto-1")
        async with running.volumes.read(made.id, first.snapshot, None) as disk:
            assert disk.size == box.record.disk
            assert hash(await disk.load(0, SIZE)) == hash(content)
            assert sum(end - start for start, end, is_hole in pieces(disk) if not is_hole) == 6 * MIB
        assert await running.volumes.used(made.id) > 2 * MIB
        await drained(running)
