"""The JSON documents in a bucket. Each states its format, so that a newer one is refused, not misread."""

from datetime import datetime
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from box_storage.errors import Damaged, NewerFormat

FORMAT = 1

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
CheckpointId = Annotated[str, Meta(pattern=r"^(v|auto-)[1-9][0-9]{0,11}\Z")]
Size = Annotated[int, Meta(gt=0, le=1 << 46)]
Moment = Annotated[datetime, Meta(tz=True)]
# Who asked for a checkpoint: a user, a timer or a sleep, or the restore that it undoes.
Kind = Literal["manual", "automatic", "undo"]


class Document(Struct, frozen=True, kw_only=True):
    format: int = FORMAT


class Marker(Document, frozen=True):
    """Says that the bucket is Box's."""


class Settings(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\Z")]
    image: str
    memory: Size
    cpus: Annotated[int, Meta(gt=0, le=255)]
    disk: Size
    idle_seconds: float | None
    created_at: Moment


class Manifest(Document, frozen=True):
    id: CheckpointId
    parent: CheckpointId | None
    kind: Kind
    comment: str
    created_at: Moment
    size: Size
    pages: dict[int, Digest]


class Host(Struct, frozen=True):
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    name: str


class Owner(Document, frozen=True):
    """A box's root in the bucket. Its history is exactly the manifests listed here."""

    host: Host
    settings: Settings
    released: bool = False
    deleted_at: Moment | None = None
    current: CheckpointId | None = None
    next_version: int = 1
    next_automatic: int = 1
    checkpoints: dict[CheckpointId, Digest] = {}


class Key(Struct, frozen=True):
    line: str
    added_at: Moment


class Keys(Document, frozen=True):
    written_at: Moment
    keys: list[Key]


D = TypeVar("D", bound=Document)


def decode(data: bytes, kind: type[D], key: str) -> D:
    try:
        found = msgspec.json.decode(data, type=Document).format
        if found > FORMAT:
            raise NewerFormat(
                f"The bucket's {key} has format {found}, and this version of Box reads up to {FORMAT}. "
                "Upgrade Box."
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"The bucket's {key} is damaged: {error}") from None
