"""A bucket that is a folder."""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from blake3 import blake3

from box_storage import durable
from box_storage.buckets.interface import MAX_OBJECT_SIZE, Stored
from box_storage.errors import BucketMisconfigured, BucketUnavailable, Conflict

T = TypeVar("T")

ABANDONED_AFTER = 86400


class FolderBucket:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._root_was_seen = False
        # Its own, so that a hung network mount holds up no local work.
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="bucket")

    async def get(self, key: str) -> Stored | None:
        return await self._run(lambda: self._read(key))

    async def exists(self, key: str) -> bool:
        return await self._run((self._root / key).exists)

    async def put(self, key: str, data: bytes) -> None:
        await self._run(lambda: durable.write(self._made_path(key), data), writes=True)

    async def put_if(self, key: str, data: bytes, version: str | None) -> None:
        def swap() -> None:
            with (self._root / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                present = self._read(key)
                if (present.version if present else None) != version:
                    raise Conflict(f"{key} was changed by someone else.")
                durable.write(self._made_path(key), data)

        await self._run(swap, writes=True)

    async def delete(self, key: str) -> None:
        await self._run(lambda: (self._root / key).unlink(missing_ok=True))

    async def folders(self, prefix: str) -> list[str]:
        def scan() -> list[str]:
            return sorted(path.name for path in (self._root / prefix).glob("*/") if _holds_a_file(path))

        return await self._run(scan)

    async def objects(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        def scan() -> tuple[list[str], list[tuple[str, int]]]:
            folders, files = [], []
            with contextlib.suppress(FileNotFoundError), os.scandir(self._root / prefix) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        if entry.is_dir():
                            folders.append(f"{prefix}/{entry.name}")
                        elif not entry.name.endswith(durable.PARTIAL_SUFFIX):
                            files.append((f"{prefix}/{entry.name}", entry.stat().st_size))
                        elif entry.stat().st_mtime < time.time() - ABANDONED_AFTER:
                            os.unlink(entry)  # What a crash left of a write.
            return folders, files

        folders, files = await self._run(scan)
        for file in files:
            yield file
        for folder in folders:
            async for file in self.objects(folder):
                yield file

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _read(self, key: str) -> Stored | None:
        try:
            with (self._root / key).open("rb") as file:
                data = b"" if os.fstat(file.fileno()).st_size > MAX_OBJECT_SIZE else file.read()
        except FileNotFoundError:
            return None
        return Stored(data, blake3(data).hexdigest())

    def _made_path(self, key: str) -> Path:
        for folder in reversed(Path(key).parents):
            durable.make_folder(self._root / folder)
        return self._root / key

    def _require_root(self, writes: bool) -> None:
        if self._root.is_dir():
            self._root_was_seen = True
        elif self._root_was_seen:  # An unmounted disk must not pass for an empty bucket.
            raise BucketUnavailable(f"The bucket folder {self._root} has gone. Put it back, or mount it.")
        elif writes:
            try:
                durable.make_folder(self._root)
            except OSError as error:
                raise BucketMisconfigured(
                    f"The bucket folder {self._root} cannot be made: {error.strerror}. "
                    "Create it, or change BOX_BUCKET."
                ) from None

    async def _run(self, work: Callable[[], T], *, writes: bool = False) -> T:
        def checked() -> T:
            try:
                self._require_root(writes)
                return work()
            except OSError as error:
                kind = BucketMisconfigured if isinstance(error, PermissionError) else BucketUnavailable
                raise kind(f"The bucket folder {self._root} cannot be used: {error.strerror}.") from None

        return await asyncio.get_running_loop().run_in_executor(self._threads, checked)


def _holds_a_file(folder: Path) -> bool:
    return any(not name.endswith(durable.PARTIAL_SUFFIX) for _, _, names in os.walk(folder) for name in names)
