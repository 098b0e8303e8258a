"""One box's checkpoint, as it is handed to work on another box."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct

from box_app.catalog.records import CheckpointRecord


class Lent(Struct, frozen=True):
    """What the borrower must know of the checkpoint and its box."""

    box: str
    checkpoint: CheckpointRecord
    disk: int
    user: str | None
    workdir: str | None
    lineage: list[str]

    @property
    def label(self) -> str:
        return f"{self.box}@{self.checkpoint.id}"


class Loan(NamedTuple):
    lent: Lent
    # Gives the volume of that name a head that starts as the checkpoint.
    clone: Callable[[str], Awaitable[str]]
