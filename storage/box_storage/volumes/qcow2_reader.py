"""Reads a snapshot straight from its layers' files, by qemu-img's map of them."""

import heapq
import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from box_storage.archive.documents import Packed
from box_storage.errors import VolumeError
from box_storage.threads import to_the_end
from box_storage.volumes import layers, qemu_img
from box_storage.volumes.interface import RemoteDisk, SnapshotReader

# In place of an offset in a layer.
ZEROS, REMOTE = -1, -2


class _Extent(msgspec.Struct):
    start: int
    length: int
    depth: int
    present: bool
    zero: bool
    data: bool
    offset: int = ZEROS


def _extent(line: bytes, layer: str) -> _Extent:
    try:
        return msgspec.json.decode(line.strip(b"[],\n"), type=_Extent)
    except msgspec.DecodeError:
        raise layers.damaged(layer) from None


def _place(extent: _Extent, names: list[str]) -> int:
    if extent.depth >= len(names):
        return REMOTE
    if not extent.data or extent.zero:
        return ZEROS
    if extent.offset < 0:  # Compressed, which Box never does.
        raise layers.damaged(names[0])
    return extent.offset


class MappedChain:
    """Open layers and where each range of the disk lies in them."""

    def __init__(self, folder: Path, top: str) -> None:
        self.names: list[str] = []
        self.fds: list[int] = []
        try:
            while not self._open_and_map(folder, top):
                self.close()
        except BaseException:
            self.close()
            raise

    def _open_and_map(self, folder: Path, top: str) -> bool:
        """False if a layer was replaced or removed meanwhile, so that the map may be of other files."""
        layer: str | None = top
        while layer:
            if layer in self.names:
                raise layers.damaged(self.names[-1])
            self.names.append(layer)
            self.fds.append(layers.open_layer(folder, layer))
            layer = layers.read_header(self.fds[-1], layer).backing
        self.size = layers.read_header(self.fds[0], top).size
        # Arrays, since a fragmented disk has millions of extents.
        self.starts, self.ends, self.offsets, self.depths = array("q"), array("q"), array("q"), array("h")
        for line in qemu_img.lines(folder, "map", "-U", "--output=json", "-f", layers.format_of(top), top):
            extent = _extent(line, top)
            if extent.present:
                self.starts.append(extent.start)
                self.ends.append(extent.start + extent.length)
                self.offsets.append(_place(extent, self.names))
                self.depths.append(extent.depth)
        pairs = zip(self.names, self.fds, strict=True)
        try:
            return all(os.path.samestat(os.stat(folder / name), os.fstat(fd)) for name, fd in pairs)
        except FileNotFoundError:
            return False

    def written_above(self, depth: int) -> Iterator[tuple[int, int]]:
        return ((self.starts[i], self.ends[i]) for i, found in enumerate(self.depths) if found < depth)

    def data(self) -> Iterator[tuple[int, int]]:
        return ((self.starts[i], self.ends[i]) for i, offset in enumerate(self.offsets) if offset != ZEROS)

    def bytes_above(self, depth: int) -> int:
        """How much of the disk's data comes from that many top layers."""
        stored = (i for i, found in enumerate(self.depths) if found < depth and self.offsets[i] != ZEROS)
        return sum(self.ends[i] - self.starts[i] for i in stored)

    def close(self) -> None:
        self.names.clear()
        while self.fds:
            os.close(self.fds.pop())

    __del__ = close  # A caller that was cancelled never receives what its thread opened.


class Qcow2Reader(SnapshotReader):
    def __init__(
        self, folder: Path, snapshot: str, since: str | None, remotes: Mapping[str, RemoteDisk] | None = None
    ) -> None:
        """`remotes` has what lies under each stub."""
        self._chain = MappedChain(folder, snapshot)
        self._remote = (remotes or {}).get(self._chain.names[-1])
        self._earlier: MappedChain | None = None
        self.size = self._chain.size
        self._since_depth = self._chain.names.index(since) if since in self._chain.names else None
        if since and self._since_depth is None:
            try:
                self._earlier = MappedChain(folder, since)
            except BaseException:
                self.close()
                raise

    def ranges(self) -> Iterator[tuple[int, int]]:
        chain, earlier = self._chain, self._earlier
        if self._since_depth is not None:
            return chain.written_above(self._since_depth)
        if earlier is None:
            return chain.data()
        # A merge has taken `since` out of the chain. The two can differ only above a layer they share.
        shared = next((name for name in chain.names if name in earlier.names), None)
        if shared is None:
            return heapq.merge(chain.data(), earlier.data())
        return heapq.merge(*(each.written_above(each.names.index(shared)) for each in (chain, earlier)))

    def is_hole(self, start: int, end: int) -> bool:
        return all(
            self._chain.offsets[index] == REMOTE and self._remote and self._remote.is_hole(first, last)
            for index, first, last in self._stored_in(start, end)
        )

    async def find_holes(self) -> None:
        if self._remote:
            await self._remote.find_holes()

    def read(self, offset: int, length: int) -> bytes:
        if self._remote_parts(offset, length):
            raise VolumeError("Part of the disk is still in the bucket.")
        return self._read_over(bytearray(length), offset)

    async def load(self, offset: int, length: int) -> bytes:
        if not (self._remote and (parts := self._remote_parts(offset, length))):
            return await to_the_end(self.read, offset, length)
        result, begin = bytearray(length), parts[0][0]
        fetched = memoryview(await self._remote.load(begin, parts[-1][1] - begin))
        for first, last in parts:
            result[first - offset : last - offset] = fetched[first - begin : last - begin]
        return await to_the_end(self._read_over, result, offset)

    async def stored_as(self, offset: int, length: int, bucket_id: str | None) -> bytes | None:
        remote = self._holding_all(offset, length)
        return await remote.stored_as(offset, length, bucket_id) if remote else None

    async def packed_as(self, offset: int, length: int, bucket_id: str | None) -> tuple[bytes, Packed] | None:
        remote = self._holding_all(offset, length)
        return await remote.packed_as(offset, length, bucket_id) if remote else None

    def _holding_all(self, offset: int, length: int) -> RemoteDisk | None:
        is_remote = (
            self._remote and sum(end - start for start, end in self._remote_parts(offset, length)) == length
        )
        return self._remote if is_remote else None

    def _stored_in(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The index of each extent that may hold data, and the part of it that is in the range."""
        chain = self._chain
        for index in range(bisect_right(chain.ends, start), bisect_left(chain.starts, end)):
            if chain.offsets[index] != ZEROS:
                yield index, max(start, chain.starts[index]), min(end, chain.ends[index])

    def _remote_parts(self, offset: int, length: int) -> list[tuple[int, int]]:
        stored = self._stored_in(offset, offset + length)
        return [(first, last) for index, first, last in stored if self._chain.offsets[index] == REMOTE]

    def _read_over(self, result: bytearray, offset: int) -> bytes:
        chain = self._chain
        for index, first, last in self._stored_in(offset, offset + len(result)):
            if chain.offsets[index] != REMOTE:
                position = chain.offsets[index] + first - chain.starts[index]
                part = memoryview(result)[first - offset : last - offset]
                os.preadv(chain.fds[chain.depths[index]], [part], position)
        return bytes(result)

    def close(self) -> None:
        self._chain.close()
        if self._earlier:
            self._earlier.close()
