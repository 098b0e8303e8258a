"""Reads and writes tar archives as streams, in which a file's holes take no room.

The service also runs this file in boxes, so it may import only the standard library.
"""

import errno
import io
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Self, cast

BLOCK = 256 * 1024
MAX_SIZE = 2**63 - 1

# What a file holds: its bytes, and the length of each hole.
Pieces = Iterable[bytes | int]
# A file's content must be read before the next entry is asked for.
Entries = Iterator[tuple[tarfile.TarInfo, Pieces]]
# The offset and length of each part of a file that is not a hole.
Regions = list[tuple[int, int]]


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile would take a damaged or missing header for the archive's end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError, IndexError):  # The last two are from a map of holes.
            raise tarfile.ReadError("it is cut short, or is not a tar archive") from None


class _Forward(io.BufferedIOBase):
    """A stream as a file that seeks only onwards. tarfile's own way with one copies each byte five times."""

    def __init__(self, source: IO[bytes]) -> None:
        self.head = source.read(tarfile.BLOCKSIZE)
        self._source = source
        self._position = 0

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        data, self.head = self.head[:size], self.head[size:]
        data += self._source.read(size - len(data))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, _whence: int = 0) -> int:
        if position < self._position:
            raise tarfile.ReadError("its entries overlap")
        while self._position < position and self.read(min(BLOCK, position - self._position)):
            pass
        return self._position


def read_archive(source: IO[bytes]) -> Entries:
    """Each entry, with its content if it is a file. The archive may be compressed."""
    stream = _Forward(source)
    is_plain = stream.head[257:262] == b"ustar"
    with tarfile.open(fileobj=stream, mode="r:" if is_plain else "r|*", tarinfo=_StrictHeader) as archive:
        while member := archive.next():
            yield member, _stored(cast(IO[bytes], archive.fileobj), member) if member.isfile() else ()
            archive.members.clear()  # type: ignore[attr-defined]  # It would otherwise keep them all.
    while source.read(BLOCK):  # A sender's failure shows only at the very end.
        pass


def only_file(entries: Entries) -> Pieces:
    """The content of an archive's one file. It ends only once the archive has."""
    member, content = next(entries, (None, ()))
    if member and member.isfile():
        yield from content
        if next(entries, None) is None:
            return
    raise tarfile.ReadError("it should hold one file, and nothing else")


def _stored(archive: IO[bytes], member: tarfile.TarInfo) -> Pieces:
    def read(_offset: int, size: int) -> bytes:
        if not (data := archive.read(size)):
            raise tarfile.ReadError("it is cut short")
        return data

    return _pieces(member, read)


def content_of(file: IO[bytes], member: tarfile.TarInfo) -> Pieces:
    """As `member` describes it, even if it has grown since, as a log does."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        if not (data := file.read(size)):
            raise OSError(errno.EAGAIN, "It shrank while it was being copied. Try again", file.name)
        return data

    return _pieces(member, read)


def _pieces(member: tarfile.TarInfo, read: Callable[[int, int], bytes]) -> Iterator[bytes | int]:
    position = 0
    for offset, length in [*_regions(member), (member.size, 0)]:
        if offset > position:
            yield offset - position
        position, end = offset, offset + length
        while position < end:
            position += len(data := read(position, min(BLOCK, end - position)))
            yield data


def _regions(member: tarfile.TarInfo) -> Regions:
    listed = [(0, member.size)] if member.sparse is None else cast(Regions, member.sparse)
    regions, end = [region for region in listed if region[1]], 0
    for offset, length in [*regions, (member.size, 0)]:
        if not end <= offset <= offset + length <= MAX_SIZE:
            raise tarfile.ReadError(f"the size or the holes of {member.name[:200]!r} make no sense")
        end = offset + length
    return regions


def archive_of(entries: Entries) -> Iterator[bytes]:
    for member, content in entries:
        if not member.isfile():
            member.size, member.sparse = 0, None
        stored = sum(length for _, length in _regions(member))
        yield member.tobuf(tarfile.GNU_FORMAT) if member.sparse is None else _sparse_header(member, stored)
        yield from (piece for piece in content if not isinstance(piece, int))
        yield bytes(-stored % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _sparse_header(member: tarfile.TarInfo, stored: int) -> bytes:
    """In GNU's format, which tarfile reads but cannot write. It misreads pax's past 8 GiB of data."""

    def number(value: int) -> bytes:
        return b"%011o\0" % value if value < 8**11 else b"\x80" + value.to_bytes(11)

    def some(start: int, count: int) -> bytes:
        """Regions, and whether more follow."""
        listed = b"".join(
            number(offset) + number(length) for offset, length in regions[start : start + count]
        )
        return listed.ljust(24 * count, b"\0") + bytes([start + count < len(regions)])

    regions = [*_regions(member), (member.size, 0)]
    header = bytearray(member.tobuf(tarfile.GNU_FORMAT))
    block = memoryview(header)[-tarfile.BLOCKSIZE :]  # A long name comes before it.
    block[124:136] = number(stored)
    block[148:157] = b" " * 8 + tarfile.GNUTYPE_SPARSE
    block[386:495] = some(0, 4) + number(member.size)
    block[148:155] = b"%06o\0" % sum(block)
    more = (some(start, 21).ljust(tarfile.BLOCKSIZE, b"\0") for start in range(4, len(regions), 21))
    return b"".join([header, *more])


def find_holes(file: IO[bytes], member: tarfile.TarInfo) -> None:
    """Notes them in `member`, if there are any."""
    if os.fstat(file.fileno()).st_blocks * 512 >= member.size:
        return
    regions: Regions = []
    end = 0
    while end < member.size:
        try:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The rest is a hole.
                break
            if error.errno == errno.EINVAL:  # Its file system cannot tell.
                return
            raise
        # GNU tar takes each region but the last to be whole blocks.
        start, end = start - start % tarfile.BLOCKSIZE, min(end + -end % tarfile.BLOCKSIZE, member.size)
        if start < end:
            regions.append((start, end - start))
    if regions != [(0, member.size)]:
        member.sparse = cast(Any, regions)


def write_content(file: IO[bytes], content: Pieces) -> None:
    """Into a new file."""
    for piece in content:
        if isinstance(piece, int):
            file.truncate(file.seek(piece, os.SEEK_CUR))
        else:
            file.write(piece)


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while data := file.read(BLOCK):
            yield data
