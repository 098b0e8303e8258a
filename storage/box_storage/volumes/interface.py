"""What the service needs from a volume backend.

A volume has one writable head and any number of read-only snapshots, both named by opaque strings. The
backend does not remember which of them matter: the catalog does, so that one transaction there can switch
a box's disk. Whatever a crash leaves unnamed, `tidy` removes.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, NamedTuple, Protocol


class Device(NamedTuple):
    path: Path
    format: str


class SnapshotReader(Protocol):
    size: int

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Start and end of every range that may differ from the earlier snapshot, in order of start."""

    def read(self, offset: int, length: int) -> bytes:
        """Blocks. Safe to call from several threads."""


class SnapshotWriter(Protocol):
    snapshot: str

    def write(self, offset: int, data: bytes) -> None:
        """Blocks. Safe to call from several threads. What is never written reads as zeros."""


class Volumes(Protocol):
    kind: Literal["qcow2", "zfs"]

    async def add_image(self, volume: str, image: Path) -> str:
        """Makes a raw image, which must never change, a snapshot of the volume."""

    async def add_copy(self, volume: str, source_volume: str, snapshot: str) -> str:
        """Shares another volume's snapshot. Deleting either volume leaves the other whole."""

    def add_written(self, volume: str, size: int) -> AbstractAsyncContextManager[SnapshotWriter]:
        """A snapshot of what the caller writes. It exists only if the block succeeds."""

    async def branch(self, volume: str, snapshot: str) -> str:
        """A new head that starts as the snapshot."""

    def device(self, volume: str, head: str) -> Device:
        """What a VM opens."""

    async def next_head(self, volume: str, head: str) -> str:
        """The first step of a snapshot. The result holds the same data for as long as nobody writes to it."""

    async def seal(self, volume: str, head: str) -> str:
        """The second step, once the VM (if any) has moved to the next head. Returns the snapshot."""

    async def shorten(self, volume: str, head: str) -> bool:
        """Keeps reads quick as snapshots pile up. Safe beside a VM; if True, it should reopen `base`."""

    def base(self, volume: str, head: str) -> Device:
        """The snapshot that the head rests on."""

    def read(
        self, volume: str, snapshot: str, since: str | None
    ) -> AbstractAsyncContextManager[SnapshotReader]:
        """With no `since`, the ranges are all that may hold data."""

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        """Removes all but these heads and snapshots. Nothing else may be using the volume."""

    async def delete(self, volume: str) -> None:
        """Idempotent."""

    async def names(self) -> list[str]: ...
