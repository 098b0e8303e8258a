"""Streams a snapshot as an export."""

import asyncio
import tarfile
from collections.abc import AsyncGenerator
from datetime import datetime

import zstandard

from box_storage.exports.description import DESCRIPTION, DISK, MAX_EXTENTS, Description, encode
from box_storage.threads import to_the_end
from box_storage.volumes.extents import BLOCK, PIECE, Extents, pieces
from box_storage.volumes.interface import SnapshotReader


async def export(description: Description, made_at: datetime, disk: SnapshotReader) -> AsyncGenerator[bytes]:
    """The reader's ranges must be all that may hold data."""
    await disk.find_holes()
    extents = await asyncio.to_thread(_extents_of, disk)
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    head = await asyncio.to_thread(_head, description, made_at, extents)
    yield await to_the_end(compressor.compress, head) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    for start, end in extents:
        while start < end:
            length = min(PIECE - start % PIECE, end - start)
            if data := await to_the_end(compressor.compress, await disk.load(start, length)):
                yield data
            start += length
    yield compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush()


def _extents_of(disk: SnapshotReader) -> Extents:
    """In grains so large that there cannot be too many. Tar wants them in whole blocks, too."""
    grain, extents = BLOCK * (disk.size // (BLOCK * MAX_EXTENTS) + 1), Extents()
    for start, end, is_hole in pieces(disk):
        if not is_hole:
            extents.add(start - start % grain, min(end + -end % grain, disk.size))
    return extents


def _head(description: Description, made_at: datetime, extents: Extents) -> bytes:
    """All that comes before the disk's data. The disk is a sparse member, in GNU tar's format 1.0."""

    def header(name: str, size: int, extended: dict[str, str]) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, int(made_at.timestamp())
        member.pax_headers = extended
        return member.tobuf(tarfile.PAX_FORMAT)

    # The empty extent gives the file its size.
    entries = [*(f"{start}\n{end - start}\n" for start, end in extents), f"{description.disk}\n0\n"]
    sparse_map, text = _padded(f"{len(entries)}\n{''.join(entries)}".encode()), encode(description)
    sparse = {"major": "1", "minor": "0", "name": DISK, "realsize": str(description.disk)}
    stored = len(sparse_map) + sum(end - start for start, end in extents)
    return b"".join(
        [
            header(DESCRIPTION, len(text), {}),
            _padded(text),
            header(f"GNUSparseFile.0/{DISK}", stored, {f"GNU.sparse.{k}": v for k, v in sparse.items()}),
            sparse_map,
        ]
    )


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % tarfile.BLOCKSIZE)
