"""Which chunk lies where in a stored disk. Its pages are read as they are needed."""

from collections.abc import Awaitable, Callable, Iterator

from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.disks import CHUNKS_PER_PAGE, DIGEST_SIZE, ZEROS
from box_storage.archive.documents import Content
from box_storage.single_flight import SingleFlight


class ChunkMap:
    def __init__(self, content: Content, archive: Callable[[], Awaitable[Archive]]) -> None:
        self.content = content
        self._archive = archive
        self._pages: dict[int, bytes] = {}
        self._reading = SingleFlight[int, None]()

    def length_of(self, index: int) -> int:
        return min(CHUNK_SIZE, self.content.size - index * CHUNK_SIZE)

    def known(self, index: int) -> bytes | None:
        """The chunk's entry, unless its page has yet to be read."""
        if packed := self.content.packed.get(index):
            return bytes.fromhex(packed.digest)
        number, place = divmod(index, CHUNKS_PER_PAGE)
        if number not in self.content.pages:
            return ZEROS
        page = self._pages.get(number)
        return page and page[place * DIGEST_SIZE : (place + 1) * DIGEST_SIZE]

    async def entry(self, index: int) -> bytes:
        while (entry := self.known(index)) is None:
            await self._read(index // CHUNKS_PER_PAGE)
        return entry

    async def read_all(self) -> None:
        await disks.each(sorted(self.content.pages.keys() - self._pages.keys()), self._read)

    def stored(self, page: int | None = None) -> Iterator[int]:
        """The indexes of the chunks that are not zeros, in the pages that have been read or in that one."""
        count = -(-self.content.size // CHUNK_SIZE)
        for number in sorted(self._pages) if page is None else [page]:
            indexes = range(number * CHUNKS_PER_PAGE, min((number + 1) * CHUNKS_PER_PAGE, count))
            yield from (index for index in indexes if self.known(index) not in (None, ZEROS))

    async def aclose(self) -> None:
        await self._reading.close()

    async def _read(self, number: int) -> None:
        async def read() -> None:
            entries = await disks.read_page(await self._archive(), self.content.pages[number])
            self._pages[number] = b"".join(entries)

        await self._reading.run(number, read)
