"""Encrypts what hosts keep in the database, with a key that only the bucket and the hosts have."""

from typing import TypeVar

import msgspec

from box_client.errors import BoxError
from box_storage.archive.encryption import Encrypted
from box_storage.errors import Damaged

T = TypeVar("T")


class Sealing:
    def __init__(self) -> None:
        # Known once this host has joined.
        self.key = b""

    @property
    def key(self) -> bytes:
        return self._key

    @key.setter
    def key(self, key: bytes) -> None:
        self._key, self._cipher = key, Encrypted(key)

    def seal(self, label: str, value: object) -> bytes:
        """It opens only under the same label, so one row cannot be passed off as another."""
        return self._cipher.seal(label, msgspec.json.encode(value))

    def open(self, label: str, sealed: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._cipher.open(label, sealed), type=kind)
        except Damaged:
            raise BoxError(f"The fleet's database has a damaged row: {label}.") from None
