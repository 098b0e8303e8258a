"""Secrets that many boxes use. A box only names one, so a new value holds for all of them at once."""

import asyncio
import base64
from collections.abc import Callable, Mapping

import msgspec

from box_app.catalog.catalog import Catalog
from box_app.identity.callers import covers
from box_app.identity.vault import Vault
from box_storage.archive.access import Scope, SharedSecret
from box_storage.archive.documents import Secret
from box_storage.errors import Damaged

FACT = "shared_secrets"


class SharedSecrets:
    def __init__(self, catalog: Catalog, vault: Vault) -> None:
        self.by_name: Mapping[str, SharedSecret] = {}
        self.changed = asyncio.Event()
        self._catalog = catalog
        self._vault = vault
        self._followers: list[Callable[[], None]] = []

    async def load(self) -> None:
        self._show(await stored_in(self._catalog, self._vault))

    def follow(self, follower: Callable[[], None]) -> None:
        """It is called with each change, before whoever made that has an answer."""
        self._followers.append(follower)

    def behind(self, secret: Secret, box_name: str) -> SharedSecret | None:
        """What a box's secret stands for, if that is still there and is still for that box."""
        found = self.by_name.get(secret.shared or "")
        return found if found and found.id == secret.id and is_for(found, box_name) else None

    async def put(self, secret: SharedSecret) -> None:
        """The caller makes one change at a time."""
        await self._store({**self.by_name, secret.name: secret})

    async def remove(self, name: str) -> None:
        await self._store({each: secret for each, secret in self.by_name.items() if each != name})

    async def _store(self, secrets: Mapping[str, SharedSecret]) -> None:
        sealed = self._vault.sealing.seal(FACT, msgspec.json.encode(secrets))
        await self._catalog.set_fact(FACT, base64.b64encode(sealed).decode())
        self._show(secrets)

    def _show(self, secrets: Mapping[str, SharedSecret]) -> None:
        if secrets != self.by_name:
            self.by_name = secrets
            self.changed.set()
            for follower in self._followers:
                follower()


def is_for(secret: SharedSecret, box_name: str) -> bool:
    return covers(Scope(boxes=secret.boxes), box_name)


async def stored_in(catalog: Catalog, vault: Vault) -> dict[str, SharedSecret]:
    """If the vault's key has been lost, so have they, and boxes show them as missing."""
    if not (text := await catalog.fact(FACT)):
        return {}
    try:
        opened = vault.sealing.open(FACT, base64.b64decode(text))
    except Damaged:
        return {}
    return msgspec.json.decode(opened, type=dict[str, SharedSecret])
