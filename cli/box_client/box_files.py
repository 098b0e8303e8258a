"""The part of a box's handle that is about its files."""

import os
from collections.abc import Sequence
from typing import Any

from box_client.calls import Call, Stream, call, stream
from box_client.file_routes import AllEntries, FileRoutes
from box_client.operations import Joined
from box_client.transfers import Transfer
from box_client.transport import Content
from box_client.types import MAX_ENTRIES, FileEntry, Listing


class BoxFiles:
    """`~` is the home folder of `user`. With `checkpoint`, a call sees the files as they were then."""

    name: str
    _client: Any

    @call
    def read(self, path: str, *, user: str | None = None, checkpoint: str | None = None) -> Call[bytes]:
        return Joined(FileRoutes.read_file(self._client, self.name, path, user, checkpoint))

    @stream
    def stream(self, path: str, *, user: str | None = None, checkpoint: str | None = None) -> Stream[bytes]:
        """As `read`, a piece at a time."""
        return FileRoutes.read_file(self._client, self.name, path, user, checkpoint)

    @call
    def write(
        self, path: str, data: str | Content, *, mode: int | None = None, user: str | None = None
    ) -> Call[None]:
        """Takes text, bytes, a binary file, or pieces. The file is replaced only once all has arrived."""
        content = data.encode() if isinstance(data, str) else data
        return FileRoutes.write_file(self._client, self.name, path, content, mode, user)

    @call
    def upload(
        self,
        local: str | os.PathLike[str],
        path: str,
        *,
        exclude: Sequence[str] = (),
        user: str | None = None,
    ) -> Call[None]:
        """A file or a folder. What a folder holds goes into `path`, which is made if it is missing."""
        return Transfer(self.name, path, local, is_upload=True, exclude=exclude, user=user)

    @call
    def download(
        self,
        path: str,
        local: str | os.PathLike[str],
        *,
        exclude: Sequence[str] = (),
        user: str | None = None,
        checkpoint: str | None = None,
    ) -> Call[None]:
        """A file or a folder. What a folder holds goes into `local`, and never anywhere outside it."""
        return Transfer(
            self.name, path, local, is_upload=False, exclude=exclude, user=user, checkpoint=checkpoint
        )

    @call
    def stat(
        self, path: str, *, user: str | None = None, checkpoint: str | None = None, follow: bool = True
    ) -> Call[FileEntry]:
        return FileRoutes.stat(self._client, self.name, path, user, checkpoint, follow=follow)

    @call
    def list_folder(
        self,
        path: str = ".",
        *,
        recursive: bool = False,
        user: str | None = None,
        checkpoint: str | None = None,
    ) -> Call[list[FileEntry]]:
        """All that it holds, in order of name. The client's `list_folder` gives a page at a time."""

        def page(after: str | None) -> Call[Listing]:
            return FileRoutes.list_folder(
                self._client,
                self.name,
                path,
                user,
                checkpoint,
                recursive=recursive,
                after=after,
                limit=MAX_ENTRIES,
            )

        return AllEntries(page)

    @call
    def make_folder(self, path: str, *, mode: int | None = None, user: str | None = None) -> Call[FileEntry]:
        """With its parents. One that exists is left as it is."""
        return FileRoutes.make_folder(self._client, self.name, path, user, mode)

    @call
    def move_file(
        self, source: str, target: str, *, replace: bool = False, user: str | None = None
    ) -> Call[None]:
        """A file or a folder. `target` is its new path."""
        return FileRoutes.move_file(self._client, self.name, source, target, user, replace=replace)

    @call
    def remove_file(self, path: str, *, recursive: bool = False, user: str | None = None) -> Call[None]:
        """A file, a link or a folder. Without `recursive`, a folder must be empty."""
        return FileRoutes.remove_file(self._client, self.name, path, user, recursive=recursive)
