"""The bucket in the settings, and any earlier one that still holds history. Each is known by its identity."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from box_app.catalog.catalog import LAST_BUCKET, Catalog
from box_app.catalog.database import peek_fact
from box_app.catalog.records import CheckpointRecord
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.replication.witness import Witnesses
from box_client.errors import Busy, Invalid
from box_storage.archive import markers
from box_storage.archive.archive import Archive, access_key, unlock
from box_storage.archive.documents import Manifest
from box_storage.buckets.conditions import honours_conditions
from box_storage.buckets.interface import Bucket
from box_storage.buckets.location import Location
from box_storage.errors import (
    BucketMisconfigured,
    BucketUnavailable,
    Damaged,
    StorageError,
    Superseded,
    WrongBucket,
    WrongPassphrase,
)

CHECK_DEADLINE, PATIENT_CHECK_DEADLINE = 5, 60


class Archives:
    def __init__(self, settings: Settings, catalog: Catalog, host_id: str) -> None:
        self.location = settings.bucket
        self.is_backup = True
        self.is_encrypted = settings.passphrase is not None
        self._passphrase = settings.passphrase
        self._settings = settings
        self._catalog = catalog
        self._host_id = host_id
        self._witnesses = Witnesses(catalog, host_id)
        self._buckets: dict[Location, Bucket] = {}
        self._archives: dict[Location, Archive] = {}
        self._opening: defaultdict[Location, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checking: asyncio.Future[Archive] | None = None

    @property
    def serves_one_host(self) -> bool:
        return self.location in self._archives and not self._archives[self.location].fences_hosts

    def is_durable(self, checkpoint: CheckpointRecord) -> bool:
        """Whether the present bucket holds it whole, under its own box."""
        is_here = checkpoint.stored_in == self.location and checkpoint.stored_under == checkpoint.box_id
        return is_here and checkpoint.damage is None

    async def locate(self) -> None:
        """In a thread, since a folder may be on a mount that hangs."""
        self.is_backup = await asyncio.to_thread(self.location.is_apart_from, self._settings.home)

    async def check(self, *, patiently: bool) -> None:
        """A mistyped setting is refused at once. Trouble with a bucket already in use stops no box."""
        is_new = await self._catalog.last_bucket() != self.location
        self._checking = opening = asyncio.ensure_future(self.current())
        opening.add_done_callback(lambda done: done.cancelled() or done.exception())  # Uploads report it.
        try:
            async with asyncio.timeout(PATIENT_CHECK_DEADLINE if patiently else CHECK_DEADLINE):
                await asyncio.shield(opening)
        except (BucketUnavailable, WrongBucket, TimeoutError):
            return
        except Superseded:
            raise
        except StorageError as error:
            if is_new or isinstance(error, WrongPassphrase):
                raise BucketMisconfigured(f"BOX_BUCKET cannot be used. {error}") from None

    async def current(self) -> Archive:
        return await self.at(self.location)

    async def at(self, location: Location) -> Archive:
        async with self._opening[location]:
            if location in self._archives:
                return self._archives[location]
            if location != self.location:
                return await self._open_earlier(location)
            self._archives[location] = await self._open(adopting=False)
            return self._archives[location]

    async def manifest_of(self, name: str, checkpoint: CheckpointRecord) -> tuple[Archive, Manifest]:
        """For a checkpoint that is stored, of the box of that name."""
        assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
        with naming(name, checkpoint):
            archive = await self.at(checkpoint.stored_in)
            return archive, await archive.manifest(checkpoint.stored_under, checkpoint.manifest)

    async def adopt(self) -> None:
        """Goes on with whatever is at the bucket's place, though it is not what was there."""
        async with self._opening[self.location]:
            if self.location.folder:  # One that has been seen is never made again.
                self._buckets[self.location] = self.location.open()
            self._archives = {self.location: await self._open(adopting=True)}

    async def change_passphrase(self, passphrase: str) -> None:
        if not (passphrase := passphrase.strip()).isprintable() or not 0 < len(passphrase) <= 1024:
            raise Invalid("A passphrase is one line of 1 to 1,024 characters.")
        if not (archive := await self.current()).is_encrypted:
            raise Invalid(
                "The bucket is not encrypted. To encrypt it, set BOX_PASSPHRASE and a new BOX_BUCKET: all "
                "history is then carried there."
            )
        if earlier := await self._catalog.buckets() - {self.location}:
            raise Busy(
                f"History is still in {earlier.pop().url}, which needs the present passphrase. Wait until "
                "`box status` shows no backlog, and forget any checkpoint that `box verify` calls damaged."
            )
        await archive.change_passphrase(passphrase)
        self._passphrase = passphrase

    async def close(self) -> None:
        if self._checking:
            self._checking.cancel()
            await asyncio.wait([self._checking])
        for bucket in self._buckets.values():
            await bucket.close()

    async def _bucket(self, location: Location) -> Bucket:
        if location not in self._buckets:
            self._buckets[location] = await asyncio.to_thread(location.open)
        return self._buckets[location]

    async def _open(self, *, adopting: bool) -> Archive:
        bucket = await self._bucket(self.location)
        remembered = await self._catalog.fact(_identity_fact(self.location))
        marker, expected = await markers.read(bucket), None if adopting else remembered
        # A bucket of format 1 was used with no identity, and is known by this host's record in it.
        is_known_by_record = not (adopting or remembered) and self.location in await self._catalog.buckets()
        if is_known_by_record and not (marker and await bucket.exists(access_key(self._host_id))):
            raise markers.refusal(marker)
        if marker is None and expected is None:
            await asyncio.to_thread(_require_a_choice_of_encryption, self._settings)
        archive = await Archive.for_writing(bucket, self._passphrase, expected, self._witnesses.advance)
        await (self._witnesses.accept_older if adopting else self._witnesses.check)(archive)
        facts = {_identity_fact(self.location): archive.id or "", LAST_BUCKET: _text(self.location)}
        for name, value in facts.items():
            if await self._catalog.fact(name) != value:  # The disk may be full.
                await self._catalog.set_fact(name, value)
        return archive

    async def _open_earlier(self, location: Location) -> Archive:
        """The present bucket stands in for one that has moved to it. Carrying over checks each chunk."""
        known_as, current = await self._catalog.fact(_identity_fact(location)), await self.current()
        is_same = known_as == current.id
        if is_same and self._settings.has_bucket_in_home:  # The other is that of the home's original.
            return current
        try:
            self._archives[location] = await Archive.for_reading(
                await self._bucket(location), self._passphrase
            )
        except Damaged:
            if known_as and not is_same:
                raise
            return current
        except StorageError:
            if not is_same:
                raise
            self._archives[location] = current  # Each try at a dead address is slow.
        return self._archives[location]


@contextlib.contextmanager
def naming(name: str, checkpoint: CheckpointRecord) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise Damaged(f"{name}@{checkpoint.id} cannot be read. {error} Run `box verify`.") from None


async def examine(settings: Settings, bucket: Bucket) -> bool:
    """Raises if the service could not use the bucket, but starts none. Returns whether it fences hosts."""
    marker = await markers.read(bucket)
    if expected := peek_fact(Home(settings.home).catalog, _identity_fact(settings.bucket)):
        markers.require(marker, expected)
    if marker:
        await unlock(marker, settings.passphrase)
    else:
        _require_a_choice_of_encryption(settings)
    return await honours_conditions(bucket)


def _identity_fact(location: Location) -> str:
    return f"bucket {_text(location)}"


def _require_a_choice_of_encryption(settings: Settings) -> None:
    """For a bucket that is about to be started. Blocks."""
    if not (settings.passphrase or settings.encryption == "off" or settings.has_bucket_in_home):
        raise WrongPassphrase(
            f"The new bucket {settings.bucket.url} needs a passphrase, since it will hold every box's disk, "
            "variables and memory. Type `export BOX_PASSPHRASE='a long phrase of your own'`, and keep the "
            "phrase away from this host: nothing can be recovered without it. To store all of that "
            "unencrypted instead, type `export BOX_ENCRYPTION=off`."
        )


def _text(location: Location) -> str:
    return msgspec.json.encode(location).decode()
