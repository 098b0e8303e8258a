"""A box's state machine. Each class is one transition, from any of its `sources` to its `target`.

Nothing else changes a box's state. docs/concepts.md draws these, and a test holds the two together.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from msgspec.structs import replace

from box_app.boxes.changes import Change, with_id_used, with_notice
from box_app.catalog.records import BoxRecord, CheckpointRecord, HistoryEdit, Intent, Machine, State
from box_client.errors import Busy


class Transition(Change):
    """`Box.apply` sets the state, so `applied_to` gives only what changes with it."""

    target: ClassVar[State]


@dataclass(frozen=True)
class Start(Transition):
    """Committed before the guest runs. That spends the saved RAM, so it can never be resumed twice."""

    sources = ("stopped", "asleep")
    target = "running"
    needs_ownership = True

    machine: Machine

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        intent = "create" if record.intent == "create" else None
        notice = record.notice if record.state == "stopped" else None  # It says why processes were lost.
        return replace(record, machine=self.machine, ram=None, intent=intent, notice=notice)


@dataclass(frozen=True)
class Sleep(Transition):
    sources = ("running",)
    target = "asleep"

    ram: str | None
    disk_changed: bool
    intent: Intent | None
    at: datetime

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, ram=self.ram, changed=self.disk_changed, intent=self.intent, rested_at=self.at)


@dataclass(frozen=True)
class Stop(Transition):
    """On request, after a crash, or when saved RAM cannot be resumed."""

    sources = ("running", "asleep", "stopped")
    target = "stopped"

    disk_changed: bool
    intent: Intent | None
    notice: str | None
    at: datetime

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        record = replace(with_notice(record, self.notice), machine=None, ram=None)
        return replace(record, changed=self.disk_changed, intent=self.intent, rested_at=self.at)


@dataclass(frozen=True)
class GiveMemory(Transition):
    """The box's folder has been given the saved VM of the checkpoint that its disk came from."""

    sources = ("stopped",)
    target = "asleep"

    machine: Machine
    ram: str | None
    at: datetime

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, machine=self.machine, ram=self.ram, rested_at=self.at)


@dataclass(frozen=True)
class Restore(Transition):
    """One transaction changes the disk, spends the saved RAM, and keeps what was there as `undo`."""

    sources = ("running", "asleep", "stopped", "archived")
    target = "stopped"
    saves_disk = True

    checkpoint_id: str
    head: str
    lineage: list[str]
    undo: CheckpointRecord
    intent: Intent | None
    notice: str | None
    # If the disk is another box's: the checkpoint that holds it from now on, and its size.
    copy: CheckpointRecord | None = None
    disk: int = 0

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        record = functools.reduce(with_id_used, self.history().added, with_notice(record, self.notice))
        record = replace(record, machine=None, ram=None, disk=max(record.disk, self.disk))
        record = replace(record, head=self.head, parent=self.checkpoint_id, changed=False)
        return replace(record, lineage=self.lineage, intent=self.intent, released=False)

    def history(self) -> HistoryEdit:
        return HistoryEdit(added=[self.undo, self.copy] if self.copy else [self.undo])


class Archive(Transition):
    """The record keeps its `machine`, if it has one, so that the box comes back asleep."""

    sources = ("asleep", "stopped", "archived")
    target = "archived"

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(
            with_notice(record, None), head="", ram=None, intent=None, released=True, kept_until=None
        )

    def history(self) -> HistoryEdit:
        return HistoryEdit(drops_local_copies=True)


class HandOver(Archive):
    """For a move. If no host takes it, a box that is meant to be running comes back by itself."""

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(super().applied_to(record), intent=record.intent)


@dataclass(frozen=True)
class Unarchive(Transition):
    sources = ("archived",)
    target = "stopped"
    needs_ownership = True

    head: str
    notice: str | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, machine=None, head=self.head, notice=self.notice, released=False)


@dataclass(frozen=True)
class Delete(Transition):
    """Users never see the target. The row stays until the bucket has been told, and can yet be purged."""

    sources: ClassVar[tuple[State, ...]] = ("running", "asleep", "stopped", "archived", "deleted")
    target = "deleted"

    purge: bool
    # Whether its disk has writes that no checkpoint holds.
    disk_changed: bool = False

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, purge=self.purge, changed=self.disk_changed)


class Reprieved(Busy):
    """What a box was to be deleted for no longer holds."""


@dataclass(frozen=True, kw_only=True)
class DeleteIf(Delete):
    """A change that is committed first, such as a later expiry, can save the box."""

    sources = ("running", "asleep", "stopped", "archived")

    condition: Callable[[BoxRecord], bool]

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        if not self.condition(record):
            raise Reprieved("It was changed meanwhile, so it was kept.")
        return super().applied_to(record)
