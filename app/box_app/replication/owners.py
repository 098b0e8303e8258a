"""Reads the bucket's owner records: one for each box, which names its host and lists its checkpoints."""

from box_client.types import Problem
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner
from box_storage.errors import Damaged, NewerFormat

# They are small, so it is the round trips that count.
RECORDS_AT_ONCE = 128


async def read_owners(archive: Archive, problems: list[Problem]) -> dict[str, Owner]:
    """Of every box that has not been purged."""
    owners = {}

    async def read(box_id: str) -> None:
        try:
            if (owner := await archive.owner(box_id)) is None:
                problems.append(Problem(box_id, f"The bucket's boxes/{box_id}/owner.json is missing."))
            elif not owner.purged:
                owners[box_id] = owner
        except (Damaged, NewerFormat) as error:
            problems.append(Problem(box_id, str(error)))

    await disks.each(await archive.box_ids(), read, lambda: RECORDS_AT_ONCE)
    return owners
