"""The values of secrets, and the keys of their authorities, encrypted in BOX_HOME.

A box's settings name them by id. An entry never changes, so forks share it.
"""

import asyncio
import contextlib
import os
import uuid
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from box_hypervisor.network import authority
from box_storage import durable
from box_storage.archive.documents import Authority, Config, Secret
from box_storage.archive.encryption import Encrypted
from box_storage.errors import Damaged

KEY_SIZE = 32


def entries(config: Config) -> list[Secret | Authority]:
    own = [secret for secret in config.secrets if secret.shared is None]
    return [*own, *([config.authority] if config.authority else [])]


def ids(configs: Iterable[Config]) -> set[str]:
    return {entry.id for config in configs for entry in entries(config)}


class Vault:
    def __init__(self, folder: Path, key_file: Path) -> None:
        self._folder = folder
        if not key_file.exists():
            durable.write(key_file, os.urandom(KEY_SIZE))
        durable.make_folder(folder)
        self.sealing = Encrypted(key_file.read_bytes())
        # Each is read when it is first needed.
        self._sealed: dict[str, bytes | None] = dict.fromkeys(os.listdir(folder))

    def get(self, entry: Secret | Authority) -> str | None:
        """None if this host lacks it."""
        with contextlib.suppress(KeyError, FileNotFoundError, Damaged):
            sealed = self._sealed[entry.id] = self._sealed[entry.id] or (self._folder / entry.id).read_bytes()
            return self.sealing.open(_label(entry), sealed).decode()
        return None

    async def put(self, entry: Secret | Authority, value: str) -> None:
        sealed = self.sealing.seal(_label(entry), value.encode())
        await asyncio.to_thread(durable.write, self._folder / entry.id, sealed)
        self._sealed[entry.id] = sealed

    def values(self, config: Config) -> dict[str, str]:
        return {entry.id: value for entry in entries(config) if (value := self.get(entry)) is not None}

    async def put_values(self, config: Config, values: Mapping[str, str]) -> None:
        for entry in entries(config):
            if entry.id in values and self.get(entry) is None:
                await self.put(entry, values[entry.id])

    async def authority(self, config: Config) -> Authority:
        """The box's own or, if this host has no key for that, a new one."""
        if config.authority and self.get(config.authority):
            return config.authority
        certificate, key = authority.create()
        await self.put(made := Authority(uuid.uuid4().hex, certificate), key)
        return made

    def missing(self, config: Config) -> list[str]:
        """The names of the secrets that must be set again."""
        return [secret.name for secret in config.secrets if not (secret.shared or self.get(secret))]

    def ids(self) -> set[str]:
        return set(self._sealed)

    async def release(self, unwanted: Collection[str], in_use: Iterable[Config]) -> None:
        """Removes those entries that none of the configurations names."""
        for name in {*unwanted} - ids(in_use) if unwanted else ():
            self._sealed.pop(name, None)
            await asyncio.to_thread((self._folder / name).unlink, missing_ok=True)


def _label(entry: Secret | Authority) -> str:
    """Ties a value to its hosts, so that whoever can edit a bucket cannot point it at their own."""
    return msgspec.json.encode(entry).decode()
