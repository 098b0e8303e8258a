"""Lets uploads go on beside a prune, across hosts, without trusting anyone's clock.

A prune publishes the list of all that it may delete, bumps the generation, and then looks once more at what
is in use. So an upload counts if its commit came before that bump, or if the list names nothing that it
needs. It finds that out after its commit. Upload leases only save wasted work: one that lapses loses nothing.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from box_storage.archive import doomed
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Content, Pruning, UploadLease
from box_storage.errors import Conflict, Damaged, StorageError

PRUNING_KEY = "pruning.json"
LEASES = "leases"
# A lease that has not been renewed for this long has lost its holder.
LIFETIME = 60.0
UPLOADS_PATIENCE = 1800.0
POLL_INTERVAL = 0.5

# Leases of this process that are over but still in the bucket. Other hosts wait for them to lapse.
_abandoned: set[str] = set()
# A prune's latest beat, and when this process first saw it.
_beats: WeakKeyDictionary[Archive, tuple[Pruning, float]] = WeakKeyDictionary()


class Lease:
    def __init__(self, archive: Archive, began: Pruning) -> None:
        self.archive = archive
        self.generation = began.generation
        # What was found in the bucket under one lease may be relied on under another of the same epoch.
        self.epoch = (began.generation, _is_deleting(began))
        self.must_start_again = False
        self._began = began
        self._has_declared = False
        self._is_refused = False
        self._manifests: list[tuple[str, str]] = []
        self._contents: list[Content] = []

    async def admits(
        self, *, manifests: Iterable[tuple[str, str]] = (), contents: Iterable[Content] = ()
    ) -> bool:
        """Whether a record may list these. Ask once they are stored. A manifest is a box's id and a digest.

        It makes no request unless a prune was running when the lease was taken.
        """
        self._has_declared = True
        self._manifests += manifests
        self._contents += contents
        if self._began.holder and not await self._is_spared():
            self._is_refused = True
        return not self._is_refused

    async def is_undisturbed(self) -> bool:
        """Ask after the commit: whether no prune has deleted, or will delete, any of what was admitted.

        If one may, the lease's end waits until it has finished deleting, and the caller starts again.
        """
        self.must_start_again = self._is_refused or not await self._is_spared()
        return not self.must_start_again

    async def _is_spared(self) -> bool:
        began, now = self._began, await _pruning(self.archive)
        if now.generation == began.generation and not _is_deleting(began):
            return True
        # Only the latest list is kept, so it must be the only one that has been in force.
        only = began.generation if _is_deleting(began) else began.generation + 1
        if now.generation != only or now.doomed_by is None or not self._has_declared:
            return False
        return await doomed.spares(self.archive, now.doomed_by, self._manifests, self._contents)


@contextlib.asynccontextmanager
async def shared(archive: Archive, *, between_prunes: bool = False) -> AsyncIterator[Lease]:
    """With `between_prunes`, it waits for any prune to end, and nothing is deleted until it lapses."""
    key = f"{LEASES}/{secrets.token_hex(8)}.json"

    async def renew() -> None:
        await archive.write(key, UploadLease(until=datetime.now(UTC) + timedelta(seconds=LIFETIME)))

    def is_in_the_way(pruning: Pruning) -> bool:
        return pruning.holder is not None and (between_prunes or pruning.stage is None)

    try:
        while True:
            await renew()
            if not is_in_the_way(began := await _watch(archive)):
                break
            await archive.bucket.delete(key)
            await _wait_while(archive, is_in_the_way)
        async with _renewing(renew):
            yield (lease := Lease(archive, began))
    finally:
        _abandoned.add(key)
        if not _is_cancelled():  # Then nothing may wait for the bucket.
            with contextlib.suppress(StorageError):
                await archive.bucket.delete(key)
                _abandoned.discard(key)
    if lease.must_start_again:
        await _wait_while(archive, _is_deleting)


class PruneLock:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._holder = secrets.token_hex(8)
        self._renewed_at = _now()
        self._unanswered_deletions = 0

    async def outlast_uploads(self) -> None:
        """Waits for those that are under way now, and not for any that begin meanwhile."""
        archive, deadline = self._archive, _now() + UPLOADS_PATIENCE
        for key in [key async for key, _ in archive.bucket.objects(LEASES)]:
            while await _is_live(archive, key):
                if _now() > deadline:
                    raise Conflict("A long upload is under way. Prune again when it has finished.")
                await asyncio.sleep(POLL_INTERVAL)

    async def announce(self, keys: Iterable[str]) -> None:
        """An upload that commits after this counts only if it needs none of them."""
        await doomed.publish(self._archive, self._holder, keys)
        await self._change(
            lambda now: replace(now, generation=now.generation + 1, stage="deleting", doomed_by=self._holder)
        )

    async def delete(self, key: str) -> None:
        """Raises Conflict if others may soon think that the lock has lapsed."""
        if _now() - self._renewed_at > LIFETIME / 2:
            raise Conflict("The prune lost touch with the bucket, and stopped. Try again.")
        self._unanswered_deletions += 1
        await self._archive.bucket.delete(key)
        self._unanswered_deletions -= 1

    async def take(self) -> None:
        # Version 0.1 knows only the holder, so it stays out for the whole prune.
        await self._change(lambda now: replace(now, holder=self._holder, stage="scanning"), may_be_free=True)

    async def renew(self) -> None:
        asked_at = _now()
        await self._change(lambda now: replace(now, beat=now.beat + 1))
        self._renewed_at = asked_at

    async def release(self) -> None:
        """Leaves the lock to lapse if a deletion may still be on its way."""
        if not self._unanswered_deletions:
            await self._change(_released)

    async def _change(self, change: Callable[[Pruning], Pruning], *, may_be_free: bool = False) -> None:
        def checked(present: Pruning | None) -> Pruning:
            present = present or Pruning()
            if present.holder != self._holder and not (may_be_free and present.holder is None):
                raise Conflict("Another prune has the bucket. Try again when it has finished.")
            return change(present)

        await self._archive.update(PRUNING_KEY, Pruning, checked)


@contextlib.asynccontextmanager
async def exclusive(archive: Archive) -> AsyncIterator[PruneLock]:
    """Keeps other prunes out, but not uploads."""
    await _wait_while(archive, lambda pruning: pruning.holder is not None)
    await (lock := PruneLock(archive)).take()
    try:
        async with _renewing(lock.renew):
            yield lock
    finally:
        with contextlib.suppress(StorageError, TimeoutError):
            async with asyncio.timeout(2 if _is_cancelled() else None):
                await lock.release()


async def _pruning(archive: Archive) -> Pruning:
    try:
        return (await archive.read(PRUNING_KEY, Pruning))[0] or Pruning()
    except Damaged:  # A generation that nobody has seen voids whatever is under way.
        await archive.write(PRUNING_KEY, fresh := Pruning(generation=secrets.randbits(48)))
        return fresh


async def _watch(archive: Archive) -> Pruning:
    """Reads how pruning stands. A prune whose heart has stopped is put out."""
    if (pruning := await _pruning(archive)).holder is not None:
        last, seen_at = _beats.get(archive, (None, 0.0))
        if pruning != last:
            _beats[archive] = pruning, _now()
        elif _now() - seen_at > LIFETIME:
            return await archive.update(PRUNING_KEY, Pruning, _putting_out(pruning))
    return pruning


async def _wait_while(archive: Archive, condition: Callable[[Pruning], bool]) -> None:
    while condition(await _watch(archive)):
        await asyncio.sleep(POLL_INTERVAL)


def _putting_out(stalled: Pruning) -> Callable[[Pruning | None], Pruning]:
    return lambda present: _released(stalled) if present in (stalled, None) else present or stalled


def _released(pruning: Pruning) -> Pruning:
    return replace(pruning, holder=None, stage=None)


def _is_deleting(pruning: Pruning) -> bool:
    return pruning.holder is not None and pruning.stage == "deleting"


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
