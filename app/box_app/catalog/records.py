"""The catalog's rows."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from box_client import types
from box_storage.archive.access import Scope
from box_storage.archive.documents import POINT, Config, FirstReads, Kind
from box_storage.archive.documents import Machine as Machine
from box_storage.buckets.location import Location

# A deleted box keeps its row until the bucket has been told.
State = Literal[types.State, "deleted"]
# What start-up must undo (create) or finish (stop, restart) if the service dies meanwhile.
Intent = Literal["create", "stop", "restart"]


class Resources(Struct, frozen=True):
    """What a box is given, and how long it may be idle before it sleeps."""

    memory: int
    cpus: int
    disk: int
    idle_seconds: float | None


class BoxRecord(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    image: str
    memory: int
    cpus: int
    disk: int
    idle_seconds: float | None
    created_at: datetime
    config: Config = field(default_factory=Config)
    # Its origins, oldest first: an image's file, or BOX_ID@CHECKPOINT@TIME. Boxes with one share room.
    lineage: list[str] = []
    first_reads: FirstReads = field(default_factory=FirstReads)
    created_by: str | None = None
    # BOX@CHECKPOINT, by the name that the box had then.
    forked_from: str | None = None
    # When a caller last needed it running, as of its last change.
    used_at: datetime | None = None
    state: State = "stopped"
    # Whether it was archived here, and so is on offer to other hosts. One that was recovered is not.
    released: bool = False
    purge: bool = False
    # When it last stopped running.
    rested_at: datetime
    intent: Intent | None = None
    head: str = ""
    parent: str | None = None
    # Whether the disk is known to differ from the parent checkpoint.
    changed: bool = False
    next_version: int = 1
    next_automatic: int = 1
    next_point: int = 1
    # What its running or sleeping VM was started as. Its settings may have moved on since.
    machine: Machine | None = None
    # The identity of the saved RAM. Cleared before the guest runs, which marks it spent.
    ram: str | None = None
    held_until: datetime | None = None
    # The service does not archive it by itself before then.
    kept_until: datetime | None = None
    # How often it has changed hosts. Of two claims to it, the one with the higher epoch is the later.
    epoch: int = 0
    displaced_by: str | None = None
    notice: str | None = None

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.cpus, self.disk, self.idle_seconds)


class CheckpointRecord(Struct, frozen=True, kw_only=True):
    box_id: str
    id: str
    position: int
    parent: str | None
    kind: Kind
    comment: str
    # What its taker called it, to use in place of its id.
    name: str | None = None
    created_at: datetime
    written: int
    # Set if it holds the box's processes too.
    machine: Machine | None = None
    # This host's copies of its disk and of its RAM. None while they are only in the bucket.
    snapshot: str | None
    memory: str | None = None
    manifest: str | None = None
    # Where the manifest is committed. After a change of bucket or `recover --as`, that is elsewhere.
    stored_in: Location | None = None
    stored_under: str | None = None
    damage: str | None = None

    @property
    def is_point(self) -> bool:
        return self.id.startswith(POINT)

    @property
    def is_local(self) -> bool:
        return self.snapshot is not None and (self.machine is None or self.memory is not None)


class HistoryEdit(Struct, frozen=True):
    """What one transaction does to a box's checkpoints."""

    added: Sequence[CheckpointRecord] = ()
    forgotten: Collection[str] = ()
    new_parents: Mapping[str, str | None] = {}
    new_snapshots: Mapping[str, str] = {}
    drops_local_copies: bool = False


class ImageDefaults(Struct, frozen=True):
    """A container image's USER and WORKDIR, and its ENTRYPOINT followed by its CMD."""

    user: str | None = None
    workdir: str | None = None
    command: list[str] = []


class ImageRecord(Struct, frozen=True):
    name: str
    digest: str
    source: str
    min_disk: int
    size: int
    env: dict[str, str]
    created_at: datetime
    defaults: ImageDefaults = field(default_factory=ImageDefaults)


class TokenRecord(Struct, frozen=True):
    name: str
    digest: str
    created_at: datetime
    scope: Scope
    # Set once its text has been replaced.
    first_digest: str | None = None

    @property
    def id(self) -> str:
        return self.first_digest or self.digest


class KeyRecord(Struct, frozen=True):
    fingerprint: str
    line: str
    added_at: datetime
    scope: Scope = field(default_factory=Scope)


class Backlog(Struct, frozen=True):
    checkpoints: int
    since: datetime | None
