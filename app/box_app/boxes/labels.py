"""Labels are plain strings. In one of the form KEY=VALUE, the key stands for all of its values."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

from box_app.catalog.records import BoxRecord
from box_client.errors import Invalid
from box_client.types import BoxSettings, State

MAX_LABELS, MAX_LABEL = 32, 200


class Filter(NamedTuple):
    """Which boxes a list is to show."""

    labels: Sequence[str] = ()
    state: State | None = None
    names: Collection[str] = ()
    # Only sandboxes and their snapshots.
    of_e2b: bool = False

    def admits(self, labels: Sequence[str]) -> bool:
        return all(any(_matches(label, wanted) for label in labels) for wanted in self.labels)


EVERY_BOX = Filter()


class Chosen(Struct, frozen=True):
    """A box as it was listed. Its name may since have passed to another, and its labels may have changed."""

    id: str
    name: str
    labels: list[str]

    def is_still(self, record: BoxRecord) -> bool:
        return (record.id, record.name) == (self.id, self.name) and Filter(self.labels).admits(
            record.config.labels
        )


def checked(labels: Sequence[str]) -> Sequence[str]:
    if len(labels) > MAX_LABELS or not all(0 < len(each) <= MAX_LABEL for each in labels):
        raise Invalid(f"A box has at most {MAX_LABELS} labels, each of 1 to {MAX_LABEL} characters.")
    return labels


def changed(labels: list[str], request: BoxSettings) -> list[str]:
    """One that is added takes the place of any with its key. Removing one that is not there does nothing."""
    added = {each.partition("=")[0]: each for each in checked(request.add_labels or [])}
    unwanted = [*checked(request.remove_labels or []), *added]
    before = labels if request.labels is None else checked(request.labels)
    kept = [label for label in before if not any(_matches(label, each) for each in unwanted)]
    return list(checked(list(dict.fromkeys([*kept, *added.values()]))))


def _matches(label: str, wanted: str) -> bool:
    return wanted in (label, label.partition("=")[0])
