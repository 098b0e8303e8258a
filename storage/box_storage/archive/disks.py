"""A disk as chunks. A page lists the chunks of one GiB and is stored as a chunk itself, so that a
checkpoint rewrites only the pages it touches, and nothing here holds a whole disk's list."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from box_storage.archive.chunks import CHUNK_SIZE, Chunks, digest_of
from box_storage.archive.documents import Manifest
from box_storage.errors import Damaged
from box_storage.volumes.interface import SnapshotReader, SnapshotWriter

T = TypeVar("T")

CHUNKS_PER_PAGE = 1024
DIGEST_SIZE = 32
ZEROS = bytes(DIGEST_SIZE)  # In place of a digest: the chunk is all zeros, and is not stored.
IN_FLIGHT = 8


async def upload(chunks: Chunks, reader: SnapshotReader, earlier: Manifest | None) -> dict[int, str]:
    """Stores what the reader says may differ from `earlier`. Returns the whole disk's pages."""
    pages = dict(earlier.pages) if earlier else {}
    for number, indexes in itertools.groupby(_touched_chunks(reader), lambda index: index // CHUNKS_PER_PAGE):
        entries = await _read_page(chunks, pages.pop(number, None))
        await _upload_chunks(chunks, reader, list(indexes), entries)
        if any(entry != ZEROS for entry in entries):
            page = b"".join(entries)
            pages[number] = digest_of(page)
            await chunks.put(pages[number], page)
    return dict(sorted(pages.items()))


async def download(
    chunks: Chunks, manifest: Manifest, writer: SnapshotWriter, on_progress: Callable[[int], None]
) -> None:
    """Checks every chunk against its name. `on_progress` gets the bytes written so far."""
    written = 0

    async def fetch(item: tuple[int, str]) -> None:
        nonlocal written
        offset, digest = item
        data = await chunks.get(digest)
        if len(data) != min(CHUNK_SIZE, manifest.size - offset):
            raise Damaged(f"The manifest of {manifest.id} does not fit its chunks.")
        await _to_thread_uncancelled(lambda: writer.write(offset, data))
        written += len(data)
        on_progress(written)

    for number, page in manifest.pages.items():
        await each(_stored_chunks(number, await _read_page(chunks, page)), fetch)


async def copy(source: Chunks, target: Chunks, manifest: Manifest) -> None:
    async def carry(digest: str) -> None:
        if not await target.has(digest):
            await target.put(digest, await source.get(digest))

    for number, page in manifest.pages.items():
        if not await target.has(page):  # A page is stored after its chunks, so it vouches for them.
            await each(
                (digest for _, digest in _stored_chunks(number, await _read_page(source, page))), carry
            )
            await carry(page)


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """Works on a few items at a time, and raises the first failure."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(IN_FLIGHT):
                workers.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _upload_chunks(
    chunks: Chunks, reader: SnapshotReader, indexes: list[int], entries: list[bytes]
) -> None:
    def read(index: int) -> tuple[bytes, bytes]:
        offset = index * CHUNK_SIZE
        data = reader.read(offset, min(CHUNK_SIZE, reader.size - offset))
        return data, ZEROS if data == bytes(len(data)) else bytes.fromhex(digest_of(data))

    async def store(index: int) -> None:
        data, entry = await _to_thread_uncancelled(lambda: read(index))
        if entry not in (ZEROS, entries[index % CHUNKS_PER_PAGE]):
            await chunks.put(entry.hex(), data)
        entries[index % CHUNKS_PER_PAGE] = entry

    await each(indexes, store)


async def _to_thread_uncancelled(work: Callable[[], T]) -> T:
    """Outlasts a cancellation, so that the caller never closes a descriptor that the thread still uses."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


def _touched_chunks(reader: SnapshotReader) -> Iterator[int]:
    following = 0
    for start, end in reader.ranges():
        stop = -(-min(end, reader.size) // CHUNK_SIZE)
        yield from range(max(following, start // CHUNK_SIZE), stop)
        following = max(following, stop)


def _stored_chunks(page_number: int, entries: list[bytes]) -> Iterator[tuple[int, str]]:
    first = page_number * CHUNKS_PER_PAGE
    return ((index * CHUNK_SIZE, entry.hex()) for index, entry in enumerate(entries, first) if entry != ZEROS)


async def _read_page(chunks: Chunks, digest: str | None) -> list[bytes]:
    if digest is None:
        return [ZEROS] * CHUNKS_PER_PAGE
    page = await chunks.get(digest)
    if len(page) != CHUNKS_PER_PAGE * DIGEST_SIZE:
        raise Damaged(f"The bucket's page {digest} has the wrong size.")
    return [page[start : start + DIGEST_SIZE] for start in range(0, len(page), DIGEST_SIZE)]
