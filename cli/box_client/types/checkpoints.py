"""The API's requests and answers about checkpoints, diffs and exports."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from box_client.base_types import Request
from box_client.types.boxes import BoxInfo, Size

MAX_COMMENT = 1000
WhyLeftOut = Literal["binary", "large", "special", "repository"]


class CreateCheckpoint(Request):
    comment: Annotated[str, Meta(max_length=MAX_COMMENT)] = ""
    memory: Annotated[bool, Meta(description="Save its processes too")] = False
    wait: Annotated[bool, Meta(description="Answer only once it is durable")] = False
    name: Annotated[str, Meta(description="Works wherever its id does")] | None = None


class CheckpointInfo(Struct):
    id: str
    parent: str | None
    comment: str
    created_at: datetime
    automatic: bool
    memory: bool
    size: Annotated[int, Meta(description="About how many bytes it added, with its RAM")]
    durable: bool
    damage: Annotated[str, Meta(description="What was found wrong with it in the bucket")] | None
    name: str | None = None


class Change(Struct):
    path: str
    change: Literal["added", "changed", "removed"]
    is_folder: bool


class LeftOut(Struct):
    path: str
    reason: WhyLeftOut


class Diff(Struct):
    earlier: str = field(name="from")
    later: str = field(name="to")
    changes: list[Change]
    truncated: bool
    other: Annotated[str, Meta(description="The box that `to` belongs to, if it is another")] | None = None
    patch: Annotated[str, Meta(description="A unified diff, if one was asked for")] | None = None
    left_out: Annotated[list[LeftOut], Meta(description="What differs, and is not in the patch")] = []


class Exported(Struct):
    file: Annotated[str, Meta(description="Its full path; null for a pipe")] | None
    size: int


class ImportBox(Request):
    """What is left out is as the export has it."""

    name: str | None = None
    memory: Size | None = None
    cpus: int | None = None
    host: str | None = None


class RestoreFrom(Request):
    source: Annotated[str, Meta(description="`BOX` as it is now, or `BOX@CHECKPOINT`")] = field(name="from")


class Restored(Struct):
    box: BoxInfo
    checkpoint: str
    undo: Annotated[str, Meta(description="The checkpoint that holds what the restore replaced")]
    source: Annotated[str, Meta(description="The other box's, of which `checkpoint` is a copy")] | None = (
        field(default=None, name="from")
    )
