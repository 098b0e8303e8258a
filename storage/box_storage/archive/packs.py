"""Several chunks in one object, for those that a running box rewrites every few seconds, as in a journal.

Only recovery points make packs. The next checkpoint stores those chunks singly, so packs soon become garbage
as a whole, and none ever has to be taken apart.
"""

import asyncio
from collections.abc import Awaitable, Callable

from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE, CHUNKS_PER_PACK
from box_storage.archive.documents import Packed
from box_storage.errors import Damaged

# More than a file system's journal. It bounds what the next checkpoint must send again.
MAX_PACKED = 128


class Packer:
    def __init__(
        self, archive: Archive, earlier: dict[int, Packed], put: Callable[[str, bytes], Awaitable[None]]
    ) -> None:
        self.packed = dict(earlier)
        self._archive = archive
        self._put = put
        self._waiting: list[tuple[int, bytes, bytes]] = []
        self._turn = asyncio.Lock()

    async def take(self, index: int, entry: bytes, data: bytes) -> bool:
        """False if the chunk must be stored singly."""
        async with self._turn:
            is_full = index not in self.packed and len(self.packed) + len(self._waiting) >= MAX_PACKED
            if is_full or len(data) != CHUNK_SIZE:
                return False
            known = self.packed.get(index)
            if not known or known.digest != entry.hex() or known.pack in self._archive.packs.damaged:
                self._waiting.append((index, entry, data))
            if len(self._waiting) == CHUNKS_PER_PACK:
                await self.flush()
            return True

    async def flush(self) -> None:
        if self._waiting:
            pack = b"".join(data for _, _, data in self._waiting)
            chunks, self._waiting = [(index, entry) for index, entry, _ in self._waiting], []
            await self._put(digest := await asyncio.to_thread(self._archive.packs.digest, pack), pack)
            for place, (index, entry) in enumerate(chunks):
                self.packed[index] = Packed(entry.hex(), digest, place)


def unpack(archive: Archive, pack: bytes, packed: Packed) -> bytes:
    """Blocks."""
    data = pack[packed.place * CHUNK_SIZE : (packed.place + 1) * CHUNK_SIZE]
    if archive.chunks.digest(data) != packed.digest:
        raise Damaged(f"The bucket's {archive.packs.key(packed.pack)} does not hold what is listed in it.")
    return data


async def copy(source: Archive, target: Archive, packed: dict[int, Packed]) -> dict[int, Packed]:
    """Their digests may differ in the target."""
    copied = dict(packed)
    for digest in sorted({each.pack for each in packed.values()}):
        if not await target.packs.has(digest):
            pack = await source.packs.get(digest)
            await target.packs.put(renamed := await asyncio.to_thread(target.packs.digest, pack), pack)
            for index, each in packed.items():
                if each.pack == digest:
                    copied[index] = Packed(
                        target.chunks.digest(unpack(source, pack, each)), renamed, each.place
                    )
    return copied
