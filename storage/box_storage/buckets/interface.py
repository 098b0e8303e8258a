"""What the archive needs from an object store."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

# Nothing that Box stores comes near this. A larger object reads as empty, and so as damaged.
MAX_OBJECT_SIZE = 64 << 20


class Stored(NamedTuple):
    data: bytes
    version: str


class Bucket(Protocol):
    """Every write is atomic, and durable when it returns. Any call may be repeated."""

    async def get(self, key: str) -> Stored | None: ...

    async def exists(self, key: str) -> bool: ...

    async def put(self, key: str, data: bytes) -> None: ...

    async def put_if(self, key: str, data: bytes, version: str | None) -> None:
        """Raises Conflict unless the object has that version; None means that it must not exist."""

    async def delete(self, key: str) -> None: ...

    async def folders(self, prefix: str) -> list[str]:
        """The names directly under `prefix/` that have objects below them."""

    def objects(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        """The key and size of every object below `prefix/`."""

    async def close(self) -> None: ...
