"""What the service needs from a volume backend.

A volume has one writable head and any number of read-only snapshots, both named by opaque strings. The
backend does not remember which of them matter: the catalog does, so that one transaction there can switch
a box's disk. Whatever is no longer named, or was left by a crash, `tidy` removes.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol


class Device(NamedTuple):
    path: Path
    format: str


class Space(NamedTuple):
    free: int
    total: int


class SnapshotReader(Protocol):
    size: int

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Start and end of every range that may differ from the earlier snapshot, in order of start."""

    def is_hole(self, start: int, end: int) -> bool:
        """True only if the range is known, without reading it, to be zeros."""

    def read(self, offset: int, length: int) -> bytes:
        """Blocks. Safe to call from several threads."""


class SnapshotWriter(Protocol):
    snapshot: str

    def write(self, offset: int, data: bytes) -> None:
        """Blocks. Safe to call from several threads. What is never written reads as zeros."""


class Volumes(Protocol):
    kind: Literal["qcow2", "zfs"]

    async def from_image(self, volume: str, image: Path) -> str:
        """A head that starts as a raw image. The file is named for its content, and never changes."""

    async def fork(self, volume: str, source_volume: str, snapshot: str) -> str:
        """A head that starts as another volume's snapshot. Deleting either leaves the other whole."""

    async def branch(self, volume: str, snapshot: str) -> str:
        """A head that starts as one of the volume's own snapshots."""

    def add_written(self, volume: str, size: int) -> AbstractAsyncContextManager[SnapshotWriter]:
        """A snapshot of what the caller writes. It exists only if the block succeeds."""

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

    async def compact(self, volume: str, head: str, keep: Collection[str] | None) -> Device | None:
        """Keeps reads quick and, given the snapshots to keep, lets `tidy` free more. Safe beside a VM.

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
