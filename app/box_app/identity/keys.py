"""The public keys that may log in over SSH."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import asyncssh

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import KeyRecord
from box_client.errors import Invalid

MAX_KEYS = 1000
# One key in the form that PuTTY saves, or any other line.
ENTRY = re.compile(r"(?s:---- BEGIN SSH2 PUBLIC KEY ----.*?---- END SSH2 PUBLIC KEY ----)|[^\s].*")
AFTER_OPTIONS = re.compile(r"\s(ssh|ecdsa|sk)-\S+\s+AAAA")


def parse(text: str) -> list[KeyRecord]:
    """Reads an authorized_keys or .pub file. One bad line refuses it all."""
    if "PRIVATE KEY" in text:
        raise Invalid("That is a private key. Give the public one, whose file usually ends in .pub.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\xa0", " ")
    records = []
    for entry in ENTRY.finditer(text):
        if entry[0].startswith("#"):
            continue
        try:
            key = asyncssh.import_public_key(entry[0].strip().encode())
        except ValueError:
            where = f"Line {text.count(chr(10), 0, entry.start()) + 1}"
            if AFTER_OPTIONS.search(entry[0]):
                raise Invalid(
                    f"{where} has options before its key, which Box would not enforce. Remove them."
                ) from None
            raise Invalid(f"{where} is not a public key. One looks like: ssh-ed25519 AAAA… comment") from None
        line = key.export_public_key().decode(errors="replace").strip()
        records.append(KeyRecord(key.get_fingerprint(), line, datetime.now(UTC)))
    if not records:
        raise Invalid("There is no key in that file. `ssh-keygen -t ed25519` makes one.")
    return records


def comment_of(key: KeyRecord) -> str:
    return "".join(key.line.split(" ", 2)[2:])


class Keys:
    def __init__(self, catalog: Catalog) -> None:
        self.records: dict[str, KeyRecord] = {}
        self.changed = asyncio.Event()
        self._catalog = catalog
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        self.records = {record.fingerprint: record for record in await self._catalog.keys()}

    async def add(self, records: Sequence[KeyRecord]) -> int:
        """Returns how many were new."""
        async with self._changing:
            new = {record.fingerprint: record for record in records if record.fingerprint not in self.records}
            if len(self.records) + len(new) > MAX_KEYS:
                raise Invalid(f"A service holds at most {MAX_KEYS} keys. Remove some with `box key remove`.")
            if new:
                await self._store(new)
            return len(new)

    async def remove(self, fingerprint: str) -> None:
        async with self._changing:
            await self._remove(fingerprint)

    async def _store(self, new: dict[str, KeyRecord]) -> None:
        await self._catalog.add_keys(list(new.values()))
        self.records |= new
        self.changed.set()

    async def _remove(self, fingerprint: str) -> None:
        await self._catalog.remove_key(fingerprint)
        self.records.pop(fingerprint, None)
        self.changed.set()
