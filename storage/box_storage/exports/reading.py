"""Reads an export as it arrives. It may be hostile.

`tarfile` would take headers and maps of any size and depth, so it is given only single blocks. The disk's
bytes are copied, and never looked into.
"""

import re
import tarfile
from array import array
from collections.abc import AsyncGenerator, AsyncIterable
from typing import NamedTuple, Self

from box_storage.exports import description
from box_storage.exports.decompressing import Decompressed
from box_storage.exports.description import (
    DESCRIPTION,
    DISK,
    MAX_DESCRIPTION,
    MAX_EXTENTS,
    BadExport,
    Description,
)
from box_storage.volumes.extents import PIECE

BLOCK = tarfile.BLOCKSIZE
MAX_EXTENDED_HEADER = 4096
MAX_PADDING = 1 << 20
NUMBER = re.compile(rb"[0-9]{1,18}")
RECORD = re.compile(rb"([0-9]{1,4}) ([^=]+)=(.*)")
# A frame that decompressors skip, with the length of its content.
SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(.{4})(.*)", re.DOTALL)


class _Member(NamedTuple):
    stored: int
    # Its size with its holes, if it is sparse.
    sparse_size: int | None


class Export:
    def __init__(self, source: Decompressed, described: Description, disk: _Member) -> None:
        self.description = described
        # Bytes of the disk that are not holes, with their map. No more than these are ever read.
        self.stored = disk.stored
        self._source = source
        self._sparse_size = disk.sparse_size

    @classmethod
    async def open(cls, pieces: AsyncIterable[bytes]) -> Self:
        """Reads as far as the disk's header."""
        await (source := Decompressed(pieces)).begin()
        size, sparse_size = await _member(source, DESCRIPTION)
        if size > MAX_DESCRIPTION or sparse_size is not None:
            raise BadExport(f"Its {DESCRIPTION} must be a plain file of at most 1 MiB.")
        described = description.decode(await _content(source, size))
        disk = await _member(source, DISK)
        if (size := disk.stored if disk.sparse_size is None else disk.sparse_size) != described.disk:
            raise BadExport(f"Its {DISK} has {size} bytes, and its {DESCRIPTION} says {described.disk}.")
        return cls(source, described, disk)

    async def data(self) -> AsyncGenerator[tuple[int, bytes]]:
        """Offsets, and what the disk holds there. None of it is known to be sound until this has ended."""
        numbers = array("q", [0, self.stored]) if self._sparse_size is None else await self._read_map()
        for start, length in zip(numbers[::2], numbers[1::2], strict=True):
            end = start + length
            while start < end:
                yield start, (data := await self._source.read(min(PIECE - start % PIECE, end - start)))
                start += len(data)
        padding = await self._source.read_up_to(MAX_PADDING + 1)
        if len(padding) > MAX_PADDING or padding.strip(b"\0"):
            raise BadExport(f"It holds more than {DESCRIPTION} and {DISK}.")
        if rest := await self._source.rest():
            skippable = SKIPPABLE.fullmatch(rest)
            if not skippable or int.from_bytes(skippable[1], "little") != len(skippable[2]):
                raise BadExport("Its last bytes are damaged, or something has been added to it.")

    async def _read_map(self) -> "array[int]":
        """The offset and the length of each extent."""
        numbers, pending, taken = array("q"), b"", 0
        while not numbers or len(numbers) <= 2 * numbers[0]:
            *lines, pending = (pending + await self._source.read(BLOCK)).split(b"\n")
            numbers.extend(map(_number, lines or [pending]))
            taken += BLOCK
            if numbers[0] > MAX_EXTENTS:
                raise BadExport(f"Its disk is in more than {MAX_EXTENTS:,} extents.")
        numbers, end = numbers[1 : 2 * numbers[0] + 1], 0
        for start, length in zip(numbers[::2], numbers[1::2], strict=True):
            if start < end or (end := start + length) > self.description.disk:
                raise BadExport("Its disk has extents that overlap, are out of order or lie beyond its end.")
            if length % BLOCK:  # Versions of tar differ on where the next one's data then begins.
                raise BadExport(f"Its disk has an extent that is no multiple of {BLOCK} bytes.")
        if taken + sum(numbers[1::2]) != self.stored:
            raise BadExport("The extents of its disk do not add up to the size in their header.")
        return numbers


async def _member(source: Decompressed, name: str) -> _Member:
    """Reads the header of the next member, which must be a regular file of that name."""
    header, extended = await _header(source, name), {}
    if header.type == tarfile.XHDTYPE and header.size <= MAX_EXTENDED_HEADER:
        extended = _records(await _content(source, header.size))
        header = await _header(source, name)
    given = extended.get(b"GNU.sparse.name") or extended.get(b"path")
    found = (given.decode(errors="replace") if given else header.name).removeprefix("./")
    if found != name:
        raise BadExport(f"It holds {found[:80]!r} where {name} should be.")
    sparse = {key.removeprefix(b"GNU.sparse."): extended[key] for key in extended if b"sparse" in key}
    is_known = not sparse or (sparse.get(b"major"), sparse.get(b"minor")) == (b"1", b"0")
    if header.type not in (tarfile.REGTYPE, tarfile.AREGTYPE) or not is_known:
        raise BadExport(f"Its {name} is not a regular file, as `tar --format=posix --sparse` stores one.")
    stored = _number(extended[b"size"]) if b"size" in extended else header.size
    return _Member(stored, _number(sparse.get(b"realsize", b"")) if sparse else None)


async def _header(source: Decompressed, name: str) -> tarfile.TarInfo:
    try:
        header = tarfile.TarInfo.frombuf(await source.read(BLOCK), "utf-8", "replace")
    except tarfile.HeaderError:
        raise BadExport(f"It has no tar header where {name} should begin.") from None
    if header.size < 0:
        raise BadExport(f"It gives {name} a negative size.")
    return header


async def _content(source: Decompressed, size: int) -> bytes:
    return (await source.read(size + -size % BLOCK))[:size]


def _records(data: bytes) -> dict[bytes, bytes]:
    records = {}
    for line in data.removesuffix(b"\n").split(b"\n"):
        if not (record := RECORD.fullmatch(line)) or int(record[1]) != len(line) + 1:
            raise BadExport("It has an extended tar header that is not valid.")
        records[record[2]] = record[3]
    return records


def _number(text: bytes) -> int:
    if not NUMBER.fullmatch(text):
        raise BadExport(f"It has {text[:30].decode(errors='replace')!r} where a size or an offset should be.")
    return int(text)
