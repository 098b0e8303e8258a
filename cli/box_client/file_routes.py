"""The part of `routes` that is about a box's files."""

from collections.abc import Callable, Sequence
from types import NoneType

from box_client import errors
from box_client.calls import Call, Stream, call, stream
from box_client.names import box_route as _box
from box_client.names import segment as _segment
from box_client.operations import Download, MayBreakOff, ask, send, upload
from box_client.transport import AsyncTransport, BlockingTransport, Content
from box_client.types import FileChanges, FileEntry, Listing, MoveFile, StartWatch, WatchInfo


class FileRoutes:
    @call
    def stat(
        self,
        name: str,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        follow: bool = True,
    ) -> Call[FileEntry]:
        query = {"path": path, "user": user, "checkpoint": checkpoint, "follow": None if follow else False}
        return ask("GET", f"{_box(name)}/stat", FileEntry, **query)

    @call
    def list_folder(
        self,
        name: str,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        recursive: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> Call[Listing]:
        """One page. For the next, give its `next` as `after`."""
        page = {"recursive": recursive or None, "after": after, "limit": limit}
        return ask(
            "GET", f"{_box(name)}/entries", Listing, path=path, user=user, checkpoint=checkpoint, **page
        )

    @stream
    def read_file(
        self,
        name: str,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        sparse: bool = False,
    ) -> Stream[bytes]:
        """With `sparse`, a tar archive of the one file, in which its holes take no room."""
        route = f"{_box(name)}/files"
        return Download(route, path=path, user=user, checkpoint=checkpoint, sparse=sparse or None)

    @call
    def write_file(
        self,
        name: str,
        path: str,
        data: Content,
        mode: int | None = None,
        user: str | None = None,
        *,
        sparse: bool = False,
    ) -> Call[None]:
        """With `sparse`, `data` is a tar archive of one file, whose holes are kept."""
        route = f"{_box(name)}/files"
        return upload(route, NoneType, data, path=path, user=user, mode=_octal(mode), sparse=sparse or None)

    @stream
    def read_folder(
        self,
        name: str,
        path: str,
        user: str | None = None,
        checkpoint: str | None = None,
        *,
        exclude: Sequence[str] = (),
        sparse: bool = False,
    ) -> Stream[bytes]:
        """A tar archive of what the folder holds. With `sparse`, holes take no room in it."""
        options = {
            "exclude": [exclude] if isinstance(exclude, str) else list(exclude),
            "sparse": sparse or None,
        }
        archive = Download(f"{_box(name)}/folders", path=path, user=user, checkpoint=checkpoint, **options)
        refusal = errors.Forbidden(
            f"{name}:{path} was not copied whole. Either the connection broke, or something in it "
            "was removed meanwhile or cannot be read: for that, try --user root."
        )
        return MayBreakOff(archive, refusal)

    @call
    def write_folder(
        self, name: str, path: str, archive: Content, user: str | None = None, mode: int | None = None
    ) -> Call[None]:
        """Unpacks a tar archive into the folder. `mode` is for the folder itself."""
        return upload(f"{_box(name)}/folders", NoneType, archive, path=path, user=user, mode=_octal(mode))

    @call
    def make_folder(
        self, name: str, path: str, user: str | None = None, mode: int | None = None
    ) -> Call[FileEntry]:
        """With its parents. One that exists is left as it is."""
        return ask("POST", f"{_box(name)}/folders", FileEntry, path=path, user=user, mode=_octal(mode))

    @call
    def move_file(
        self, name: str, source: str, target: str, user: str | None = None, *, replace: bool = False
    ) -> Call[None]:
        """A file or a folder. `target` is its new path."""
        request = MoveFile(source=source, target=target, replace=replace, user=user)
        return send("POST", f"{_box(name)}/files/move", request)

    @call
    def remove_file(
        self, name: str, path: str, user: str | None = None, *, recursive: bool = False
    ) -> Call[None]:
        """A file, a link or a folder. Without `recursive`, a folder must be empty."""
        return send("DELETE", f"{_box(name)}/files", path=path, user=user, recursive=recursive or None)

    @call
    def watch(
        self, name: str, path: str, *, recursive: bool = False, user: str | None = None
    ) -> Call[WatchInfo]:
        """From now on, the box keeps the changes in that folder for `read_watch`."""
        request = StartWatch(path=path, recursive=recursive, user=user)
        return ask("POST", f"{_box(name)}/watches", WatchInfo, request)

    @call
    def read_watch(self, name: str, id: str, wait: float = 0) -> Call[FileChanges]:
        """The changes since it was last read. If there are none, it waits up to `wait` seconds for one."""
        return ask("GET", f"{_box(name)}/watches/{_segment(id)}", FileChanges, wait=wait)

    @call
    def stop_watch(self, name: str, id: str) -> Call[None]:
        return send("DELETE", f"{_box(name)}/watches/{_segment(id)}")


class AllEntries(Call[list[FileEntry]]):
    """What a folder holds, asked for a page at a time."""

    # The box is not trusted to come to an end.
    MOST = 500_000

    def __init__(self, page: Callable[[str | None], Call[Listing]]) -> None:
        self._page = page

    def run(self, transport: BlockingTransport) -> list[FileEntry]:
        listing = self._page(None).run(transport)
        while self._goes_on(listing):
            self._join(listing, self._page(listing.next).run(transport))
        return listing.entries

    async def run_async(self, transport: AsyncTransport) -> list[FileEntry]:
        listing = await self._page(None).run_async(transport)
        while self._goes_on(listing):
            self._join(listing, await self._page(listing.next).run_async(transport))
        return listing.entries

    def _goes_on(self, listing: Listing) -> bool:
        if listing.next and len(listing.entries) >= self.MOST:
            raise errors.TooLarge(
                f"{listing.folder.path} holds over {self.MOST:,} entries. Page through it with `list_folder`."
            )
        return listing.next is not None

    def _join(self, listing: Listing, following: Listing) -> None:
        listing.entries += following.entries
        listing.next = following.next


def _octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:o}"
