"""What can happen to a box's record while its state stays. `states.py` has the changes of state.

A change only says what the record becomes. `Box.apply` checks that it is allowed, and commits it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

import msgspec
from msgspec.structs import asdict, replace

from box_app.catalog.records import BoxRecord, CheckpointRecord, HistoryEdit, Intent, Resources, State
from box_client.errors import TooLarge
from box_storage.archive.documents import Config, FirstReads

MAX_CONFIG = 512 * 1024
SIZED_TOGETHER = ("services", "wakes", "before_sleep", "after_wake", "env")


class Change:
    # The states that it is allowed in. None stands for all but `deleted`.
    sources: ClassVar[tuple[State, ...] | None] = None
    # Whether it is refused once another host has taken the box over.
    needs_ownership: ClassVar[bool] = False
    # Whether it leaves the disk the same as the box's parent checkpoint.
    saves_disk: ClassVar[bool] = False

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return record

    def history(self) -> HistoryEdit:
        """What the same transaction does to the box's checkpoints."""
        return HistoryEdit()


@dataclass(frozen=True)
class Configure(Change):
    """`edit` sees the configuration as it is at the commit, and may refuse by raising."""

    needs_ownership = True

    edit: Callable[[Config], Config]
    resources: Resources | None = None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        resources = asdict(self.resources or record.resources)
        return replace(record, config=check_size(self.edit(record.config)), **resources)


@dataclass(frozen=True)
class Rename(Change):
    """The caller has reserved the name."""

    needs_ownership = True

    name: str

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, name=self.name)


@dataclass(frozen=True)
class SetIntent(Change):
    intent: Intent | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, intent=self.intent)


@dataclass(frozen=True)
class SetNotice(Change):
    notice: str

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return with_notice(record, self.notice)


@dataclass(frozen=True)
class Hold(Change):
    until: datetime | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, held_until=self.until)


@dataclass(frozen=True)
class KeepOnHost(Change):
    until: datetime

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, kept_until=self.until)


@dataclass(frozen=True)
class Displace(Change):
    """Another host has taken the box over."""

    host: str
    notice: str | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, displaced_by=self.host, notice=self.notice)


@dataclass(frozen=True)
class MoveHead(Change):
    sources = ("running", "asleep", "stopped")

    head: str
    # For its first head.
    lineage: list[str] | None = None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, head=self.head, lineage=self.lineage or record.lineage)


@dataclass(frozen=True)
class SetLineage(Change):
    lineage: list[str]

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, lineage=self.lineage)


@dataclass(frozen=True)
class MoveDisk(Change):
    """The head and these checkpoints have been copied, from layers to ZFS."""

    head: str
    snapshots: Mapping[str, str]

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, head=self.head)

    def history(self) -> HistoryEdit:
        return HistoryEdit(new_snapshots=self.snapshots)


@dataclass(frozen=True)
class NoteFirstReads(Change):
    reads: FirstReads

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, first_reads=self.reads)


@dataclass(frozen=True)
class GrowDisk(Change):
    """The guest has grown its file system to this size."""

    sources = ("running",)

    size: int

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, machine=record.machine and replace(record.machine, disk=self.size))


@dataclass(frozen=True)
class AddCheckpoint(Change):
    saves_disk = True

    checkpoint: CheckpointRecord

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(with_id_used(record, self.checkpoint), parent=self.checkpoint.id, changed=False)

    def history(self) -> HistoryEdit:
        return HistoryEdit(added=[self.checkpoint])


@dataclass(frozen=True)
class AddLeftover(Change):
    """What the box wrote on a host that was cut off. Its present disk does not carry on from that."""

    needs_ownership = True
    checkpoint: CheckpointRecord
    notice: str

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return with_notice(with_id_used(record, self.checkpoint), self.notice)

    def history(self) -> HistoryEdit:
        return HistoryEdit(added=[self.checkpoint])


class AddLastCheckpoint(AddCheckpoint):
    """Of a box that was deleted before one could be taken."""

    sources = ("deleted",)


@dataclass(frozen=True)
class AddPoint(Change):
    """The box's parent stays what it was, since users know nothing of recovery points."""

    sources = ("running",)

    point: CheckpointRecord

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, next_point=record.next_point + 1)

    def history(self) -> HistoryEdit:
        return HistoryEdit(added=[self.point])


@dataclass(frozen=True)
class Forget(Change):
    """The children of the checkpoints, and the box itself, pass to their nearest ancestor that stays."""

    unwanted: Collection[str]
    # Of every checkpoint of the box.
    parents: Mapping[str, str | None]

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        if record.parent not in self.unwanted:
            return record
        return replace(record, parent=self._survivor(record.parent), changed=True)

    def history(self) -> HistoryEdit:
        orphans = {name: parent for name, parent in self.parents.items() if parent in self.unwanted}
        new_parents = {name: self._survivor(parent) for name, parent in orphans.items()}
        return HistoryEdit(forgotten=self.unwanted, new_parents=new_parents)

    def _survivor(self, name: str | None) -> str | None:
        while name is not None and name in self.unwanted:
            name = self.parents.get(name)
        return name


class DropLocalCopies(Change):
    """Of what was fetched for an archived box that did not come back, or for its forks."""

    sources = ("archived",)

    def history(self) -> HistoryEdit:
        return HistoryEdit(drops_local_copies=True)


@dataclass(frozen=True)
class DropProcesses(Change):
    """An archived box is stopped: it will come back without its memory."""

    sources = ("archived",)

    intent: Intent | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, machine=None, intent=self.intent)


def check_size(config: Config) -> Config:
    """The policy and secrets have limits of their own, so a box cannot crowd out its owner's rules."""
    own = {name: getattr(config, name) for name in SIZED_TOGETHER}
    if len(msgspec.json.encode(own)) > MAX_CONFIG:
        raise TooLarge("A box's services, wakes, hooks and variables may come to at most 512 KiB.")
    return config


def with_notice(record: BoxRecord, notice: str | None) -> BoxRecord:
    """A displaced box keeps the notice that says where its work is."""
    return record if record.displaced_by else replace(record, notice=notice)


def with_id_used(record: BoxRecord, checkpoint: CheckpointRecord) -> BoxRecord:
    """Manual checkpoints are numbered apart from the others."""
    if checkpoint.kind == "manual":
        return replace(record, next_version=record.next_version + 1)
    return replace(record, next_automatic=record.next_automatic + 1)
