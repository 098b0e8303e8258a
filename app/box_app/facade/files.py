"""A box's files. `~` is the home folder of `user`, who is the box's own if it is None."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller
from box_app.operations.inspection import Inspector
from box_app.runtime import entries, file_operations, files, watches
from box_app.runtime.guests import Guests
from box_client.types import FileChanges, FileEntry, FileInfo, Listing, StartWatch, WatchInfo
from box_hypervisor.guest import Guest


@dataclass(frozen=True)
class FileCalls(Calls):
    """With `checkpoint`, a call sees the files as they were then, and does not wake the box.

    With `owner`, what a call newly makes is given to that user. Only root can do that.
    """

    _guests: Guests
    _inspector: Inspector

    @on_box("read", wakes=True)
    async def stat(
        self,
        caller: Caller,
        box: Box,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        follow: bool = True,
    ) -> FileEntry:
        async with self._transferring(box, checkpoint) as guest:
            return await entries.describe(guest, path, user, follow=follow)

    @on_box("read", wakes=True)
    async def list_folder(
        self,
        caller: Caller,
        box: Box,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        recursive: bool = False,
        depth: int = 1,
        after: str = "",
        limit: int,
    ) -> Listing:
        """The path itself, and a page of what it holds. What is not a folder holds nothing.

        It goes down `depth` levels, or with `recursive` all of them.
        """
        depth = entries.MAX_PATH if recursive else depth
        async with self._transferring(box, checkpoint) as guest:
            return await entries.list_folder(guest, path, user, depth=depth, after=after, limit=limit)

    @on_box("read", wakes=True)
    @contextlib.asynccontextmanager
    async def read(
        self,
        caller: Caller,
        box: Box,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        sparse: bool = False,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """With `sparse`, as a tar archive of the one file."""
        reading = files.reading_sparse_file if sparse else files.reading_file
        async with self._transferring(box, checkpoint) as guest, reading(box, guest, path, user) as content:
            yield content

    @on_box("read", wakes=True)
    @contextlib.asynccontextmanager
    async def read_folder(
        self,
        caller: Caller,
        box: Box,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        exclude: Sequence[str] = (),
        sparse: bool = False,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """As a tar archive. It raises at what cannot be read."""
        async with (
            self._transferring(box, checkpoint) as guest,
            files.reading_folder(box, guest, path, user, exclude, sparse=sparse) as archive,
        ):
            yield archive

    @on_box("use", wakes=True)
    async def write(
        self,
        caller: Caller,
        box: Box,
        path: str,
        content: AsyncIterable[bytes],
        user: str | None,
        mode: int | None,
        *,
        sparse: bool = False,
        owner: str | None = None,
    ) -> FileInfo:
        """Makes missing folders. If the content breaks off, the file stays as it was."""
        write = files.write_sparse_file if sparse else partial(files.write_file, owner=owner)
        async with self._transferring(box) as guest:
            return await write(box, guest, path, user, mode, content)

    @on_box("use", wakes=True)
    async def write_folder(
        self,
        caller: Caller,
        box: Box,
        path: str,
        archive: AsyncIterable[bytes],
        user: str | None,
        mode: int | None,
    ) -> None:
        """Unpacks a tar archive into it. `mode` is for the folder itself."""
        async with self._transferring(box) as guest:
            await files.write_folder(box, guest, path, user, mode, archive)

    @on_box("use", wakes=True)
    async def make_folder(
        self,
        caller: Caller,
        box: Box,
        path: str,
        user: str | None,
        mode: int | None,
        *,
        owner: str | None = None,
    ) -> FileEntry:
        """With its parents. One that exists is left as it is."""
        async with self._working(box) as guest:
            return await file_operations.make_folder(box, guest, path, user, mode, owner)

    @on_box("use", wakes=True)
    async def delete(self, caller: Caller, box: Box, path: str, user: str | None, *, recursive: bool) -> None:
        async with self._working(box) as guest:
            await file_operations.delete(box, guest, path, user, recursive=recursive)

    @on_box("use", wakes=True)
    async def move(
        self, caller: Caller, box: Box, source: str, target: str, user: str | None, *, replace: bool
    ) -> None:
        async with self._working(box) as guest:
            await file_operations.move(box, guest, source, target, user, replace=replace)

    @on_box("use", wakes=True)
    async def copy(
        self,
        caller: Caller,
        box: Box,
        source: str,
        target: str,
        user: str | None,
        *,
        recursive: bool,
        preserve: bool,
    ) -> None:
        """Permissions are kept; with `preserve`, times and owners too."""
        async with self._working(box) as guest:
            await file_operations.copy(
                box, guest, source, target, user, recursive=recursive, preserve=preserve
            )

    @on_box("use", wakes=True)
    async def set_mode(
        self, caller: Caller, box: Box, path: str, mode: int, user: str | None, *, recursive: bool
    ) -> None:
        async with self._working(box) as guest:
            await file_operations.set_mode(box, guest, path, user, mode, recursive=recursive)

    @on_box("read", wakes=True)
    async def start_watch(self, caller: Caller, box: Box, request: StartWatch) -> WatchInfo:
        async with watches.started(self._guests, box, request, held=False) as watch:
            return watch

    @on_box("read", wakes=True)
    def watching(
        self, caller: Caller, box: Box, request: StartWatch
    ) -> AbstractAsyncContextManager[WatchInfo]:
        """As `start_watch`, for the length of the block."""
        return watches.started(self._guests, box, request, held=True)

    @on_box("read", wakes=True)
    async def read_watch(self, caller: Caller, box: Box, watch: str, wait: float) -> FileChanges:
        """What has changed since it was last read. If nothing has, it waits up to `wait` seconds."""
        return await watches.read(self._guests, box, watch, wait)

    @on_box("read", wakes=True)
    async def stop_watch(self, caller: Caller, box: Box, watch: str) -> None:
        await watches.stop(self._guests, box, watch)

    def _transferring(self, box: Box, checkpoint: str | None = None) -> AbstractAsyncContextManager[Guest]:
        if checkpoint is None:
            return self._guests.use(box, files.TRANSFER)
        return self._inspector.visit(box, checkpoint)

    def _working(self, box: Box) -> AbstractAsyncContextManager[Guest]:
        return self._guests.use(box, file_operations.WORKING)
