"""Tells this BOX_HOME from an older copy of itself, and the bucket from an older copy of itself.

Before each change to its records, the host puts a random nonce in its catalog and then in the bucket.
A home that does not know the bucket's nonce was copied or backed up before that change.
"""

import secrets

import msgspec
from msgspec import Struct

from box_app.catalog.catalog import Catalog
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Witness
from box_storage.archive.markers import WAY_ON
from box_storage.errors import Conflict, Damaged, Superseded, WrongBucket
from box_storage.single_flight import NextFlight

# A write whose answer was lost may land after later ones have begun.
NONCES_KEPT = 32


class _Known(Struct, frozen=True):
    # The bucket's is at least this.
    serial: int = 0
    nonces: list[str] = []


class Witnesses:
    def __init__(self, catalog: Catalog, host_id: str) -> None:
        self._catalog = catalog
        self._host_id = host_id
        self._key = f"hosts/{host_id}/witness.json"
        self._writing = NextFlight()

    async def check(self, archive: Archive) -> None:
        async with self._writing.turn:
            await self._read(archive)

    async def advance(self, archive: Archive) -> None:
        await self._writing.run(lambda: self._advance(archive))

    async def accept_older(self, archive: Archive) -> None:
        """The operator has said that this bucket is the one to go on with."""
        async with self._writing.turn:
            try:
                await self._read(archive)
            except WrongBucket:
                # Past any serial written so far, so that the bucket it replaces is the older if it returns.
                witness = Witness((await self._known(archive)).serial + 2, secrets.token_hex(8))
                await self._remember(archive, _Known(witness.serial, [witness.nonce]))
                await archive.write(self._key, witness)

    async def _advance(self, archive: Archive) -> None:
        for tries_left in reversed(range(NONCES_KEPT + 1)):
            known, version = await self._read(archive)
            # A serial that was read from a stand-in would make the real bucket look old for good.
            await archive.bucket.confirm()
            nonce = secrets.token_hex(8)
            await self._remember(archive, _Known(known.serial, [*known.nonces[-NONCES_KEPT:], nonce]))
            try:
                return await archive.swap(self._key, Witness(known.serial + 1, nonce), version)
            except Conflict:
                if not tries_left:
                    raise

    async def _known(self, archive: Archive) -> _Known:
        return msgspec.json.decode(await self._catalog.fact(self._fact(archive)) or "{}", type=_Known)

    async def _read(self, archive: Archive) -> tuple[_Known, str | None]:
        known = await self._known(archive)
        try:
            found, version = await archive.read(self._key, Witness)
        except Damaged:  # It says nothing either way.
            stored = await archive.bucket.get(self._key)
            return known, stored.version if stored else None
        # Without conditional writes, a late one can take the serial back.
        may_be_late = not archive.fences_hosts and found is not None and found.nonce in known.nonces
        if (found.serial if found else 0) < known.serial and not may_be_late:
            raise WrongBucket(f"The bucket is an older copy, or has lost this host's records. {WAY_ON}")
        if found is None:
            return known, version
        if found.nonce not in known.nonces:
            raise Superseded(
                "This BOX_HOME is a copy, or was restored from a backup: the bucket holds later changes "
                "from the same host."
            )
        return _Known(
            found.serial, [*(each for each in known.nonces if each != found.nonce), found.nonce]
        ), version

    async def _remember(self, archive: Archive, known: _Known) -> None:
        await self._catalog.set_fact(self._fact(archive), msgspec.json.encode(known).decode())

    def _fact(self, archive: Archive) -> str:
        return f"witness {self._host_id} {archive.id}"
