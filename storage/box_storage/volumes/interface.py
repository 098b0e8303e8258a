"""What the service needs from a volume backend.

A volume has one writable head and any number of read-only snapshots, both named by opaque strings. The
backend does not remember which of them matter: the catalog does, so that one transaction there can switch
a box's disk. Whatever is no longer named, or was left by a crash, `tidy` removes.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from box_storage.archive.documents import Packed
from box_storage.threads import to_the_end

# How the names of volumes begin that a disk is downloaded or imported into. Others rest on their snapshots.
DOWNLOADS = "fill"


class Device(NamedTuple):
    path: Path
    format: str
    # Where the blocks that are still in the bucket are served. Layers name it without its folder.
    socket: Path | None = None


class Space(NamedTuple):
    free: int
    total: int


class SnapshotReader(Protocol):
    size: int

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Start and end of every range that may differ from the earlier snapshot, in order of start."""

    def is_hole(self, start: int, end: int) -> bool:
        """True only if the range is known, without reading it, to be zeros."""

    async def find_holes(self) -> None:
        """Lets `is_hole` know of those in the part that is not on this host, without fetching any data."""
        return None

    def read(self, offset: int, length: int) -> bytes:
        """Blocks. Safe to call from several threads. Raises if part of the range is not on this host."""

    async def load(self, offset: int, length: int) -> bytes:
        """As `read`, but fetches what is not on this host."""
        return await to_the_end(self.read, offset, length)

    async def stored_as(self, offset: int, length: int, bucket_id: str | None) -> bytes | None:
        """The chunk's entry in that bucket, if it is still just what lies there."""
        return None

    async def packed_as(self, offset: int, length: int, bucket_id: str | None) -> tuple[bytes, Packed] | None:
        """As `stored_as`, for a chunk that lies in a pack: what its page lists, and what replaces that."""
        return None


class RemoteDisk(Protocol):
    """A disk in a bucket, under a volume that has started before the download."""

    size: int

    def is_hole(self, start: int, end: int) -> bool: ...

    async def find_holes(self) -> None: ...

    async def load(self, offset: int, length: int) -> bytes: ...

    async def stored_as(self, offset: int, length: int, bucket_id: str | None) -> bytes | None: ...

    async def packed_as(
        self, offset: int, length: int, bucket_id: str | None
    ) -> tuple[bytes, Packed] | None: ...


class Editor(Protocol):
    """A head that no VM has open. Calls block, and are safe from several threads."""

    size: int

    def read(self, offset: int, length: int) -> bytes: ...

    def write(self, offset: int, data: bytes) -> None: ...

    def zero(self, start: int, end: int) -> None: ...

    def flush(self) -> None: ...


class Volumes(Protocol):
    kind: Literal["qcow2", "zfs"]

    async def from_image(self, volume: str, image: Path) -> str:
        """A head that starts as a raw image. The file is named for its content, and never changes."""

    async def fork(self, volume: str, source_volume: str, snapshot: str) -> str:
        """A head that starts as another volume's snapshot. Deleting either leaves the other whole."""

    async def branch(self, volume: str, snapshot: str) -> str:
        """A head that starts as one of the volume's own snapshots."""

    async def blank(self, volume: str, size: int) -> str:
        """A head that starts as zeros."""

    def edit(self, volume: str, head: str, size: int) -> AbstractAsyncContextManager[Editor]:
        """Grows the head to `size` first, and flushes it if the block succeeds."""

    async def device(self, volume: str, head: str) -> Device:
        """What a VM opens."""

    async def make_room(self, volume: str, head: str, size: int) -> None:
        """Lets a VM resize the head to `size`."""

    async def next_head(self, volume: str, head: str) -> str:
        """The first step of a snapshot. The result holds the same data for as long as nobody writes to it."""

    async def seal(self, volume: str, head: str) -> str:
        """The second step, once the VM (if any) has moved to the next head. Returns the snapshot."""

    async def written(self, volume: str, snapshot: str) -> int:
        """About how many bytes a snapshot that was just sealed added to the one before."""

    async def compact(self, volume: str, head: str, keep: Collection[str]) -> Device | None:
        """Keeps reads quick, and lets `tidy` free more of the snapshots not to be kept. Safe beside a VM.

        If it returns a device, a VM should reopen that as what lies under this head.
        """

    def read(
        self, volume: str, snapshot: str, since: str | None
    ) -> AbstractAsyncContextManager[SnapshotReader]:
        """With no `since`, the ranges are all that may hold data."""

    def peek(self, volume: str, snapshot: str) -> AbstractAsyncContextManager[SnapshotReader]:
        """As `read`, for a caller that will not ask for the ranges."""

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        """Removes all but these heads and snapshots. Nothing else may be adding to the volume."""

    async def delete(self, volume: str) -> None:
        """Idempotent. What a fork or an open device still holds goes at a later `collect`."""

    async def collect(self) -> None: ...

    async def names(self) -> list[str]: ...

    async def used(self, volume: str) -> int:
        """Bytes that the volume takes, less the image that it shares."""

    async def space(self) -> Space: ...
