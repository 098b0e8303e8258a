"""Labels are plain strings. In one of the form KEY=VALUE, the key stands for all of its values."""

from collections.abc import Sequence
from typing import NamedTuple

from box_client.errors import Invalid
from box_client.types import BoxSettings, State

MAX_LABELS, MAX_LABEL = 32, 200


class Filter(NamedTuple):
    """Which boxes a list is to show."""

    labels: Sequence[str] = ()
    state: State | None = None

    def admits(self, labels: Sequence[str]) -> bool:
        return all(any(_matches(label, wanted) for label in labels) for wanted in self.labels)


EVERY_BOX = Filter()


def checked(labels: Sequence[str]) -> Sequence[str]:
    if len(labels) > MAX_LABELS or not all(0 < len(each) <= MAX_LABEL for each in labels):
        raise Invalid(f"A box has at most {MAX_LABELS} labels, each of 1 to {MAX_LABEL} characters.")
    return labels


def changed(labels: list[str], request: BoxSettings) -> list[str]:
    """One that is added takes the place of any with its key. Removing one that is not there does nothing."""
    added = checked(request.add_labels or [])
    unwanted = [*checked(request.remove_labels or []), *(each.partition("=")[0] for each in added)]
    before = labels if request.labels is None else checked(request.labels)
    kept = [label for label in before if not any(_matches(label, each) for each in unwanted)]
    return list(checked(list(dict.fromkeys([*kept, *added]))))


def _matches(label: str, wanted: str) -> bool:
    return wanted in (label, label.partition("=")[0])
