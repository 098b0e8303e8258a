"""The folder of all trails. A deleted box's stays there for a time, so that deleting hides nothing."""

import asyncio
import contextlib
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from box_app.audit.trail import Trail
from box_app.base.clock import Clock

DELETED_KEPT_FOR = 30 * 86400
DELETED_SIZE = 1 << 30


class Trails:
    def __init__(self, folder: Path, clock: Clock) -> None:
        self._folder = folder
        self._clock = clock

    def of(self, box_id: str, on_news: Callable[[], None] | None = None) -> Trail:
        return Trail(self._folder / box_id, self._clock, on_news)

    async def of_deleted(self, name: str) -> list[Trail]:
        return [Trail(folder, self._clock) for folder in await asyncio.to_thread(self._named, name)]

    async def retire(self, trail: Trail, box_id: str, name: str, *, purge: bool) -> None:
        await trail.close()
        await trail.move(retired := self._folder / f"{box_id}.{name}")
        if purge:
            await asyncio.to_thread(_remove, [retired, trail.folder])

    def take_back(self, box_id: str, name: str) -> None:
        """For a box that is being recovered on the host where it was deleted."""
        with contextlib.suppress(OSError):
            (self._folder / f"{box_id}.{name}").rename(self._folder / box_id)

    async def purge(self, name: str) -> bool:
        """Of the deleted boxes of that name. Returns whether there were any."""
        await asyncio.to_thread(_remove, found := await asyncio.to_thread(self._named, name))
        return bool(found)

    async def expire(self, live: Collection[str]) -> None:
        def expire() -> None:
            gone = sorted(
                (path.stat().st_mtime, path) for path in self._folder.iterdir() if path.name not in live
            )
            size, now = 0, self._clock.now().timestamp()
            for deleted_at, folder in reversed(gone):
                size += sum(file.stat().st_blocks * 512 for file in folder.glob("*"))
                if size > DELETED_SIZE or now - deleted_at > DELETED_KEPT_FOR:
                    _remove([folder])

        with contextlib.suppress(FileNotFoundError):  # A purge came between.
            await asyncio.to_thread(expire)

    def _named(self, name: str) -> list[Path]:
        return [path for path in self._folder.iterdir() if path.suffix == f".{name}"]


def _remove(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
