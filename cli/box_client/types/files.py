"""The API's requests and answers about files."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from box_client.base_types import Request

USUAL_ENTRIES, MAX_ENTRIES = 1000, 10_000


class FileInfo(Struct):
    size: int
    mode: Annotated[str, Meta(description="Octal")]
    is_folder: bool


class FileEntry(FileInfo):
    name: str
    path: Annotated[str, Meta(description="Absolute. Bytes that are not UTF-8 are given as U+FFFD")]
    kind: Literal["file", "folder", "link", "other"]
    owner: Annotated[str, Meta(description="A name, or the number if it has none")]
    group: str
    modified_at: datetime
    size_on_disk: Annotated[int, Meta(description="Less than `size` if it has holes")]
    target: Annotated[str, Meta(description="Of a symbolic link")] | None


class Listing(Struct):
    folder: Annotated[FileEntry, Meta(description="The path that was asked for")]
    entries: Annotated[list[FileEntry], Meta(description="By name, each folder before what it holds")]
    next: Annotated[str, Meta(description="If there are more, give it as `after`")] | None


class MoveFile(Request):
    source: str = field(name="from")
    target: Annotated[str, Meta(description="Its new path, and not a folder to go into")] = field(name="to")
    replace: Annotated[bool, Meta(description="Replace a file or an empty folder that is there")] = False
    user: str | None = None


class StartWatch(Request):
    path: Annotated[str, Meta(description="A folder")]
    recursive: bool = False
    user: str | None = None


class WatchInfo(Struct):
    id: str
    path: Annotated[str, Meta(description="Absolute, and with no links in it")]


class FileChange(Struct):
    kind: Annotated[
        Literal["created", "written", "removed", "moved", "attributes"],
        Meta(description="A rename is `moved` for the old name, and `created` for the new"),
    ]
    name: Annotated[str, Meta(description="Its path within the folder")]


class FileChanges(Struct):
    path: Annotated[str, Meta(description="The folder that is watched")]
    changes: Annotated[list[FileChange], Meta(description="Oldest first")]
    more: Annotated[bool, Meta(description="Others are waiting to be read")]
    lost: Annotated[bool, Meta(description="Some were dropped, because too many were left unread")]
