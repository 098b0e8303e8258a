"""Keeps audit trails in the bucket. Only in an encrypted one, since they hold every command line."""

import asyncio
import contextlib
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec
import structlog

from box_app.audit.trail import Trail
from box_client.types import Problem
from box_storage import durable
from box_storage.archive import disks, trails
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner
from box_storage.errors import Damaged

# In a trail's folder: for a bucket's id, the newest event of each lane that it has.
RECEIPT = "stored.json"

log = structlog.get_logger()

# The bucket, and the trail's newest event, when it was last stored.
_stored: WeakKeyDictionary[Trail, tuple[str | None, int]] = WeakKeyDictionary()


def is_stored(archive: Archive, trail: Trail) -> bool:
    """Whether the bucket has all of it that it is to have."""
    return not archive.is_encrypted or _stored.get(trail) == (archive.id, trail.last_id)


async def store(archive: Archive, host_id: str, box_id: str, trail: Trail, *, whole: bool = False) -> None:
    """Unless `whole`, only the lanes that have grown. The service's trail goes by its host's id."""
    if not archive.is_encrypted or (is_stored(archive, trail) and not whole):
        return
    reached, receipt = (archive.id, trail.last_id), trail.folder / RECEIPT
    if (known := await asyncio.to_thread(_read_receipt, receipt, archive.id or "")) is None:
        # It may have been recovered, and the lanes that are stored now would replace its earlier events.
        for problem in await fetch(archive, box_id, box_id, trail):
            log.warning("trail damaged", box=box_id, cause=problem.message)
    known = {} if whole or known is None else known
    if grown := await trail.export(known):
        if box_id != host_id and not _is_of(host_id, await archive.owner(box_id)):
            return
        await disks.each(grown, lambda lane: trails.put(archive, box_id, lane, grown[lane].lines))
        known |= {lane: each.last_id for lane, each in grown.items()}
        with contextlib.suppress(OSError):  # They are then stored once more.
            await asyncio.to_thread(durable.write, receipt, msgspec.json.encode({archive.id: known}))
    _stored[trail] = reached


async def fetch(archive: Archive, box_id: str, name: str, trail: Trail) -> list[Problem]:
    """Adds what the bucket has to what this host has."""
    problems = []

    async def fetch_lane(lane: str) -> None:
        try:
            await trail.merge(lane, await trails.get(archive, box_id, lane))
        except Damaged as error:
            problems.append(Problem(name, f"Part of its audit trail is lost. {error}"))

    if archive.is_encrypted:
        await disks.each(await trails.lanes(archive, box_id), fetch_lane)
    return problems


def forget_receipt(trail: Trail) -> None:
    """For a box that has been another host's since."""
    (trail.folder / RECEIPT).unlink(missing_ok=True)


def _is_of(host_id: str, owner: Owner | None) -> bool:
    return owner is not None and owner.host.id == host_id and not owner.purged


def _read_receipt(path: Path, bucket_id: str) -> dict[str, int] | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, int]]).get(bucket_id)
    return None
