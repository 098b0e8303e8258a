"""A disk as chunks. A page lists the chunks of one GiB, so that a checkpoint rewrites only the pages it
touches, and nothing here holds a whole disk's list."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import tenacity

from box_storage.archive import packs
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.documents import Content
from box_storage.archive.uplink import IN_FLIGHT
from box_storage.errors import BucketUnavailable, Damaged
from box_storage.threads import to_the_end
from box_storage.volumes.extents import FileWriter, patch
from box_storage.volumes.interface import Editor, SnapshotReader

T = TypeVar("T")

CHUNKS_PER_PAGE = 1024
PAGE_SPAN = CHUNKS_PER_PAGE * CHUNK_SIZE
DIGEST_SIZE = 32
ZEROS = bytes(DIGEST_SIZE)  # In place of a digest: the chunk is all zeros, and is not stored.
ZERO_CHUNK = bytes(CHUNK_SIZE)
OUTAGE_PATIENCE = 60


async def download(
    archive: Archive,
    content: Content,
    writer: FileWriter,
    nearby: Sequence[SnapshotReader] = (),
    on_progress: Callable[[int], None] = lambda size: None,
) -> None:
    """Checks every chunk against its name. Those that a `nearby` disk has in the same place are copied."""
    _require_no_packs(content)
    likeliest, persevere = list(nearby), Perseverance()

    def find(offset: int, length: int, digest: str) -> bytes | None:
        nonlocal likeliest
        for reader in likeliest:
            if offset + length <= reader.size and not reader.is_hole(offset, offset + length):
                data = reader.read(offset, length)
                if archive.chunks.digest(data) == digest:
                    likeliest = [reader, *(other for other in nearby if other is not reader)]
                    return data
        return None

    async def fetch(item: tuple[int, str]) -> None:
        offset, digest = item
        length = _length_at(archive, content, offset, digest)
        found = await to_the_end(find, offset, length, digest) if nearby else None
        data = found or await persevere(lambda: _get_chunk(archive, digest, length))
        await to_the_end(writer.write, offset, data)
        on_progress(length)

    for number, page in content.pages.items():
        entries = await persevere(functools.partial(read_page, archive, page), counts=False)
        await each(stored_chunks(number, entries), fetch)


async def update(
    archive: Archive,
    earlier: Content,
    content: Content,
    editor: Editor,
    on_progress: Callable[[int], None] = lambda size: None,
) -> None:
    """Turns a download of `earlier` into one of `content`, which is of the same size, and flushes it.

    It touches only the chunks that differ. If it fails, the file is neither of the two.
    """
    _require_no_packs(content)
    persevere = Perseverance()
    differing: list[tuple[int, bytes]] = []

    async def compare(number: int) -> None:
        entries, before = await read_page(archive, content.pages.get(number)), None
        with contextlib.suppress(Damaged):  # It may have been pruned since.
            before = await read_page(archive, earlier.pages.get(number))
        for place, entry in enumerate(entries):
            offset = number * PAGE_SPAN + place * CHUNK_SIZE
            if (before is None or entry != before[place]) and (entry != ZEROS or offset < content.size):
                differing.append((offset, entry))

    async def fetch(item: tuple[int, bytes]) -> None:
        offset, entry = item
        length = _length_at(archive, content, offset, entry.hex())
        if entry == ZEROS:
            return await to_the_end(editor.zero, offset, offset + length)
        data = await persevere(lambda: _get_chunk(archive, entry.hex(), length))
        await to_the_end(patch, editor, offset, data, is_blank=False)
        on_progress(length)

    await each({number for number, _ in earlier.pages.items() ^ content.pages.items()}, compare)
    await each(differing, fetch)
    await to_the_end(editor.flush)


def _require_no_packs(content: Content) -> None:
    if content.packed:  # Only the disks of recovery points have any, and those are read by a ChunkMap.
        raise Damaged("The bucket lists a file that has packs.")


def _length_at(archive: Archive, content: Content, offset: int, digest: str) -> int:
    if not 0 <= offset < content.size:
        raise Damaged(f"The bucket's {archive.chunks.key(digest)} is listed outside its disk.")
    return min(CHUNK_SIZE, content.size - offset)


async def _get_chunk(archive: Archive, digest: str, length: int) -> bytes:
    if len(data := await archive.chunks.get(digest)) != length:
        raise Damaged(f"The bucket's {archive.chunks.key(digest)} does not fit where it is listed.")
    return data


async def copy(source: Archive, target: Archive, content: Content, copied: dict[str, str]) -> Content:
    """`copied` remembers the blobs that the target has, and what it calls them: their keys may differ."""
    persevere = Perseverance()

    async def carry(digest: str) -> None:
        if await target.chunks.has(digest):
            copied[digest] = digest
        else:
            data = await source.chunks.get(digest)
            renamed = await asyncio.to_thread(target.chunks.digest, data)
            await target.chunks.put(renamed, data, flow)
            copied[digest] = renamed

    for page in content.pages.values():
        if page not in copied:
            entries = await read_page(source, page)
            with target.chunks.uplink.flow() as flow:
                await each(
                    {entry.hex() for entry in entries if entry != ZEROS and entry.hex() not in copied},
                    lambda digest: persevere(lambda: carry(digest)),
                    target.chunks.uplink.share,
                )
            entries = [entry if entry == ZEROS else bytes.fromhex(copied[entry.hex()]) for entry in entries]
            copied[page] = await write_page(target, entries)
    pages = {number: copied[page] for number, page in content.pages.items()}
    return Content(content.size, pages, await persevere(lambda: packs.copy(source, target, content.packed)))


def entry_of(archive: Archive, data: bytes) -> bytes:
    """What a page lists for a chunk. Blocks."""
    return ZEROS if ZERO_CHUNK.startswith(data) else bytes.fromhex(archive.chunks.digest(data))


def content_of(archive: Archive, reader: SnapshotReader) -> Content:
    """What an upload would return, with nothing stored. Blocks."""
    pages = _pages_of(archive, reader)
    return Content(reader.size, {number: archive.pages.digest(b"".join(page)) for number, page in pages})


async def upload_pages(archive: Archive, reader: SnapshotReader) -> Content:
    """Stores a disk's list of chunks, and none of the chunks."""
    pages, digests = dict(await to_the_end(list, _pages_of(archive, reader))), {}

    async def write(number: int) -> None:
        digests[number] = await write_page(archive, pages[number])

    await each(pages, write)
    return Content(reader.size, digests)


def _pages_of(archive: Archive, reader: SnapshotReader) -> Iterator[tuple[int, list[bytes]]]:
    touched = touched_chunks(reader.ranges(), reader.size)
    for number, indexes in itertools.groupby(touched, lambda index: index // CHUNKS_PER_PAGE):
        entries = [ZEROS] * CHUNKS_PER_PAGE
        for index in indexes:
            data = reader.read(index * CHUNK_SIZE, min(CHUNK_SIZE, reader.size - index * CHUNK_SIZE))
            entries[index % CHUNKS_PER_PAGE] = entry_of(archive, data)
        if any(entry != ZEROS for entry in entries):
            yield number, entries


async def chunks_of(archive: Archive, page: str) -> set[str]:
    return {entry.hex() for entry in await read_page(archive, page) if entry != ZEROS}


async def each(
    items: Iterable[T], work: Callable[[T], Awaitable[None]], share: Callable[[], int] = lambda: IN_FLIGHT
) -> None:
    """Works on a few items at a time, never more than its `share`, and raises the first failure."""
    running, one_ended = 0, asyncio.Event()

    async def run(item: T) -> None:
        nonlocal running
        await work(item)
        running -= 1
        one_ended.set()

    try:
        async with asyncio.TaskGroup() as workers:
            for item in items:
                while running >= share():
                    one_ended.clear()
                    await one_ended.wait()
                running += 1
                workers.create_task(run(item))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


class Perseverance:
    """Once a transfer is under way, a short outage costs only the objects that it hit."""

    def __init__(self) -> None:
        self._is_under_way = False

    async def __call__(self, move: Callable[[], Awaitable[T]], *, counts: bool = True) -> T:
        """`counts` is whether a success shows that the transfer is under way."""
        try:
            result = await move()
        except BucketUnavailable:
            if not self._is_under_way:  # Whoever waits for a dead bucket is told at once.
                raise
            async for attempt in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(BucketUnavailable),
                stop=tenacity.stop_after_delay(OUTAGE_PATIENCE),
                wait=tenacity.wait_random_exponential(max=8),
                reraise=True,
            ):
                with attempt:
                    result = await move()
        self._is_under_way |= counts
        return result


def touched_chunks(ranges: Iterable[tuple[int, int]], size: int) -> Iterator[int]:
    following = 0
    for start, end in ranges:
        stop = -(-min(end, size) // CHUNK_SIZE)
        yield from range(max(following, start // CHUNK_SIZE), stop)
        following = max(following, stop)


def stored_chunks(page_number: int, entries: list[bytes]) -> Iterator[tuple[int, str]]:
    first = page_number * CHUNKS_PER_PAGE
    return ((index * CHUNK_SIZE, entry.hex()) for index, entry in enumerate(entries, first) if entry != ZEROS)


async def read_page(archive: Archive, digest: str | None) -> list[bytes]:
    if digest is None:
        return [ZEROS] * CHUNKS_PER_PAGE
    page = await archive.pages.get(digest)
    if len(page) != CHUNKS_PER_PAGE * DIGEST_SIZE:
        raise Damaged(f"The bucket's {archive.pages.key(digest)} has the wrong size.")
    return [page[start : start + DIGEST_SIZE] for start in range(0, len(page), DIGEST_SIZE)]


async def write_page(archive: Archive, entries: list[bytes]) -> str:
    page = b"".join(entries)
    await archive.pages.put(digest := archive.pages.digest(page), page)
    return digest
