"""Bearer tokens. The catalog holds only their hashes."""

import asyncio
import base64
import hashlib
import itertools
import re
import secrets
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from box_app.base.clock import Clock
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import TokenRecord
from box_client.errors import Invalid, NameTaken
from box_storage import durable
from box_storage.archive.access import Scope

ADMIN = "admin"
MAX_TOKENS = 1000
E2B_KEY_PATTERN = "e2b_[0-9a-f]{64}"
TOKEN_PATTERN = rf"\b(?:box_[A-Za-z0-9_-]{{43}}|{E2B_KEY_PATTERN})(?![A-Za-z0-9_-])"


class Tokens:
    def __init__(self, catalog: Catalog, admin_file: Path, clock: Clock, admin_name: str = ADMIN) -> None:
        self.admin_name = admin_name
        self.changed = asyncio.Event()
        self._clock = clock
        self._catalog = catalog
        self._admin_file = admin_file
        self._by_digest: dict[str, TokenRecord] = {}
        self._by_id: dict[str, TokenRecord] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        self._show(await self._catalog.tokens())

    async def ensure_admin(self) -> None:
        """Makes a new admin token if its file is missing or no longer matches."""
        if self.of_admin_file() is None:
            durable.write(self._admin_file, f"{(await self._mint(self.admin_name, Scope()))[0]}\n".encode())

    def of_admin_file(self) -> TokenRecord | None:
        saved = self._admin_file.read_text(errors="replace") if self._admin_file.exists() else ""
        return self.with_digest(digest(saved.strip()))

    def with_digest(self, wanted: str) -> TokenRecord | None:
        return self._by_digest.get(wanted)

    def with_id(self, wanted: str | None) -> TokenRecord | None:
        return self._by_id.get(wanted or "")

    def named(self, name: str) -> TokenRecord | None:
        return next((record for record in self.records() if record.name == name), None)

    def records(self) -> Collection[TokenRecord]:
        return self._by_digest.values()

    async def adopt(self, record: TokenRecord) -> bool:
        """Makes another host's token work here. Returns whether it was new."""
        async with self._changing:
            if record.id in self._by_id:
                return False
            stem = record.name.partition("@")[0]
            names = (f"{stem[:50]}-{number}" if number > 1 else stem for number in itertools.count(1))
            name = next(name for name in names if not (self.named(name) or is_admin(name)))
            await self._store(replace(record, name=name))
            return True

    async def create(self, name: str, scope: Scope) -> tuple[str, TokenRecord]:
        async with self._changing:
            if self.named(name) or is_admin(name):
                raise NameTaken(f"There is already a token named {name}. Pick another name, or revoke it.")
            if len(self._by_digest) >= MAX_TOKENS:
                raise Invalid(f"A service holds at most {MAX_TOKENS} tokens. Revoke some.")
            return await self._mint(name, scope)

    async def edit(self, record: TokenRecord, scope: Scope) -> TokenRecord:
        await self._replace(record, edited := replace(record, scope=scope))
        return edited

    async def rotate(self, record: TokenRecord) -> tuple[str, TokenRecord]:
        rotated = replace(record, digest=digest(token := _new_text()), first_digest=record.id)
        await self._replace(record, rotated)
        return token, rotated

    async def revoke(self, name: str) -> None:
        self.require_ordinary(name)
        await self._remove(name)

    def require_ordinary(self, name: str) -> None:
        if name == self.admin_name:
            raise Invalid(
                f"The admin token cannot be changed. To replace it, remove {self._admin_file} and restart "
                "the service."
            )
        if is_admin(name):
            raise Invalid(f"{name} goes with its host, or when its file is removed there.")

    async def _remove(self, name: str) -> None:
        await self._catalog.remove_token(name)
        self._show([record for record in self.records() if record.name != name])

    async def _replace(self, before: TokenRecord, after: TokenRecord) -> None:
        await self._store(after)

    async def _mint(self, name: str, scope: Scope) -> tuple[str, TokenRecord]:
        token = _new_text()
        await self._store(record := TokenRecord(name, digest(token), self._clock.now(), scope))
        return token, record

    async def _store(self, record: TokenRecord) -> None:
        await self._catalog.put_token(record)
        self._show([*(each for each in self.records() if each.name != record.name), record])

    def _show(self, records: Iterable[TokenRecord]) -> None:
        in_order = sorted(records, key=lambda record: record.created_at)
        if in_order != list(self.records()):
            self._by_digest = {record.digest: record for record in in_order}
            self._by_id = {record.id: record for record in in_order}
            self.changed.set()


def _new_text() -> str:
    return f"box_{secrets.token_urlsafe(32)}"


def admin_of(host_name: str) -> str:
    """In a fleet, each host has an admin token of its own. No other name can hold an at sign."""
    return f"{ADMIN}@{host_name}"


def is_admin(name: str) -> bool:
    return name.partition("@")[0] == ADMIN


def as_e2b_key(token: str) -> str:
    """The same bytes, in the only spelling that some of E2B's clients take."""
    return f"e2b_{base64.urlsafe_b64decode(token.removeprefix('box_') + '=').hex()}"


def digest(token: str) -> str:
    """The same for both of a token's spellings."""
    if re.fullmatch(E2B_KEY_PATTERN, token):
        token = f"box_{base64.urlsafe_b64encode(bytes.fromhex(token[4:])).decode().rstrip('=')}"
    # Tokens are random and long, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
