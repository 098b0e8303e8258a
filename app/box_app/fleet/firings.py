"""Leaves word that a timed wake is about to run, where the box's next host would look for it."""

import contextlib

from msgspec.structs import replace

from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.fleet.tables import Tables
from box_app.replication.publishing import Publisher
from box_client.errors import DatabaseDown
from box_storage.archive.documents import Config, Wake


async def note_firing(tables: Tables, publisher: Publisher, box: Box, wake: Wake) -> None:
    """In the database or else in the bucket. If neither hears of it, the wake must wait."""

    def begun(config: Config) -> Config:
        wakes = [replace(each, last_at=begun_at) if each.id == wake.id else each for each in config.wakes]
        return replace(config, wakes=wakes)

    begun_at = max(wake.next_at, box.clock.now())  # One run does for all that were missed.
    if tables.database.error is None:
        with contextlib.suppress(DatabaseDown):
            await tables.handovers.note_firing(box.id, wake.id, begun_at)
            return box.require_owned()
    await box.apply(changes.Configure(begun))
    await publisher.commit(box)
    box.require_owned()
