"""Reads a tar archive once, from start to end, however it is compressed."""

import bz2
import gzip
import hashlib
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from box_images.errors import BadArchive

PIECE = 1 << 20
# tarfile holds all of a member's headers in memory, whatever size they claim.
MAX_HEADERS = 1 << 20
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    zstandard.FRAME_HEADER: lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class Tar:
    """Also the file that tarfile reads, which is how it bounds and hashes that."""

    def __init__(self, file: io.BufferedReader, label: str, algorithm: str = "sha256") -> None:
        start = file.peek(16)
        opener = next((each for magic, each in DECOMPRESSORS.items() if start.startswith(magic)), None)
        self._file = opener(file) if opener else file
        self._label = label
        self._hash = hashlib.new(algorithm)
        self._position = 0
        self._headers_end: int | None = MAX_HEADERS
        self._last_read = b""

    def members(self) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
        """Each with its content, which can be read only until the next."""
        next_header = 0
        try:
            tar = tarfile.TarFile(fileobj=self, encoding="utf-8")  # type: ignore[arg-type]
            while member := tar.next():
                self._headers_end = None
                yield member, self._content(tar, member)
                next_header = tar.offset
                self._headers_end = next_header + MAX_HEADERS
                tar.members.clear()  # type: ignore[attr-defined]  # It would otherwise keep them all.
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            # A layer may be empty, or end with its last file's last byte. Its digest shows that it is whole.
            if self._last_read or not next_header - tarfile.BLOCKSIZE < self._position <= next_header:
                raise self._damaged(error) from None
        self._headers_end = None

    def require_end_mark(self) -> None:
        """After `members`. tarfile takes a missing or spoilt header for the end."""
        if self._last_read != bytes(tarfile.BLOCKSIZE):
            raise self._damaged("it breaks off")

    def digest(self) -> str:
        """After `members`. Of all of it, uncompressed."""
        while self.read(PIECE):
            pass
        return f"{self._hash.name}:{self._hash.hexdigest()}"

    def read(self, size: int) -> bytes:
        if size < 0 or (self._headers_end is not None and self._position + size > self._headers_end):
            raise self._damaged("a header is over 1 MiB")
        try:
            data: bytes = self._file.read(size)
        except DAMAGE as error:
            raise self._damaged(error) from None
        self._hash.update(data)
        self._position += len(data)
        self._last_read = data
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise self._damaged("its members overlap")
        while position > self._position and self.read(min(position - self._position, PIECE)):
            pass

    def seekable(self) -> bool:
        return True

    def _content(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
        try:
            file = tar.extractfile(member)
            while file and (data := file.read(PIECE)):
                yield data
        except tarfile.TarError as error:
            raise self._damaged(error) from None

    def _damaged(self, cause: object) -> BadArchive:
        return BadArchive(f"{self._label} is not a whole tar archive: {cause}.")
