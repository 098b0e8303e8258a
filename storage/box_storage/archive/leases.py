"""Keeps pruning and uploading apart, across hosts, without trusting anyone's clock.

A prune first shuts new uploads out, then waits for those under way, then bumps the generation, and only then
looks at what is referenced. An upload notes the generation before it starts, and counts only if it is the
same after its commit. So upload leases only save wasted work: one that lapses loses nothing.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from box_storage.archive.archive import Archive
from box_storage.archive.documents import Pruning, UploadLease
from box_storage.errors import Conflict, Damaged, StorageError

PRUNING_KEY = "pruning.json"
LEASES = "leases"
# A lease that has not been renewed for this long has lost its holder.
LIFETIME = 60.0
UPLOADS_PATIENCE = 120.0
POLL_INTERVAL = 0.5

# Leases of this process that are over but still in the bucket. Other hosts wait for them to lapse.
_abandoned: set[str] = set()


class Lease(NamedTuple):
    archive: Archive
    generation: int

    async def is_undisturbed(self) -> bool:
        """Whether no prune has looked at the bucket since the lease was taken."""
        return (await _pruning(self.archive)).generation == self.generation


@contextlib.asynccontextmanager
async def shared(archive: Archive) -> AsyncIterator[Lease]:
    key = f"{LEASES}/{secrets.token_hex(8)}.json"

    async def renew() -> None:
        await archive.write(key, UploadLease(until=datetime.now(UTC) + timedelta(seconds=LIFETIME)))

    try:
        while True:
            await renew()
            if (began := await _pruning(archive)).holder is None:
                break
            await archive.bucket.delete(key)
            await _outlast_pruning(archive)
        async with _renewing(renew):
            yield Lease(archive, began.generation)
    finally:
        _abandoned.add(key)
        if not _is_cancelled():  # Then nothing may wait for the bucket.
            with contextlib.suppress(StorageError):
                await archive.bucket.delete(key)
                _abandoned.discard(key)


@contextlib.asynccontextmanager
async def exclusive(archive: Archive) -> AsyncIterator[Callable[[], None]]:
    """Gives a function to call before each deletion. It raises if others may think the lease has lapsed."""
    holder, renewed_at = secrets.token_hex(8), _now()

    def held(
        change: Callable[[Pruning], Pruning], by: str | None = holder
    ) -> Callable[[Pruning | None], Pruning]:
        def checked(present: Pruning | None) -> Pruning:
            if (present := present or Pruning()).holder not in (by, holder):
                raise Conflict("Another prune has the bucket. Try again when it has finished.")
            return change(present)

        return checked

    async def renew() -> None:
        nonlocal renewed_at
        asked_at = _now()
        await archive.update(
            PRUNING_KEY, Pruning, held(lambda present: replace(present, beat=present.beat + 1))
        )
        renewed_at = asked_at

    def require_held() -> None:
        if _now() - renewed_at > LIFETIME / 2:
            raise Conflict("The prune lost touch with the bucket, and stopped. Try again.")

    await _outlast_pruning(archive)
    renewed_at = _now()
    await archive.update(PRUNING_KEY, Pruning, held(lambda present: replace(present, holder=holder), by=None))
    try:
        async with _renewing(renew):
            await _outlast_uploads(archive)
            await archive.update(
                PRUNING_KEY, Pruning, held(lambda now: replace(now, generation=now.generation + 1))
            )
            yield require_held
    finally:
        with contextlib.suppress(StorageError, TimeoutError):
            release = archive.update(
                PRUNING_KEY, Pruning, held(lambda present: replace(present, holder=None))
            )
            async with asyncio.timeout(2 if _is_cancelled() else None):
                await release


async def _pruning(archive: Archive) -> Pruning:
    try:
        return (await archive.read(PRUNING_KEY, Pruning))[0] or Pruning()
    except Damaged:  # A generation that nobody has seen voids whatever is under way.
        await archive.write(PRUNING_KEY, fresh := Pruning(generation=secrets.randbits(48)))
        return fresh


async def _outlast_pruning(archive: Archive) -> None:
    """Waits until no prune holds the bucket. One whose heart has stopped is put out."""
    last, seen_at = None, _now()
    while (pruning := await _pruning(archive)).holder is not None:
        if pruning != last:
            last, seen_at = pruning, _now()
        elif _now() - seen_at > LIFETIME:
            await archive.update(PRUNING_KEY, Pruning, _putting_out(pruning))
        await asyncio.sleep(POLL_INTERVAL)


def _putting_out(stalled: Pruning) -> Callable[[Pruning | None], Pruning]:
    return lambda present: replace(stalled, holder=None) if present in (stalled, None) else present or stalled


async def _outlast_uploads(archive: Archive) -> None:
    deadline = _now() + UPLOADS_PATIENCE
    while any([await _is_live(archive, key) async for key, _ in archive.bucket.objects(LEASES)]):
        if _now() > deadline:
            raise Conflict("A long upload is under way. Prune again when it has finished.")
        await asyncio.sleep(POLL_INTERVAL)


async def _is_live(archive: Archive, key: str) -> bool:
    with contextlib.suppress(Damaged):
        lease, _ = await archive.read(key, UploadLease)
        if lease and key not in _abandoned and lease.until > datetime.now(UTC):
            return True
    await archive.bucket.delete(key)
    _abandoned.discard(key)
    return False


@contextlib.asynccontextmanager
async def _renewing(renew: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(LIFETIME / 6)
            with contextlib.suppress(StorageError):
                await renew()

    task = asyncio.create_task(keep_renewing())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def _now() -> float:
    """Unlike the monotonic clock, this runs while a laptop sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
