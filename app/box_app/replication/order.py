"""Where recovery points stand in a box's history. Each follows the box's parent checkpoint of its time."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping

from box_app.catalog.records import CheckpointRecord

# By id, oldest first.
History = Mapping[str, CheckpointRecord]


def points_before(history: History, checkpoint: CheckpointRecord | None) -> Iterator[CheckpointRecord]:
    """Those that came just before it, or else before the present. The newest is first."""
    earlier = (
        each
        for each in reversed(list(history.values()))
        if not checkpoint or each.position < checkpoint.position
    )
    return itertools.takewhile(lambda each: each.is_point, earlier)


def newest_stored(history: History, parent: str | None, stored: Collection[str]) -> str | None:
    """The nearest that the bucket has to the present disk of a box with that parent."""
    later = None
    while True:
        for point in points_before(history, later):
            if point.id in stored and point.parent == parent:
                return point.id
        if parent in stored or (later := history.get(parent or "")) is None:
            return parent if parent in stored else None
        parent = later.parent


def spent_points(history: History, is_durable: Callable[[CheckpointRecord], bool]) -> set[str]:
    """Those that something later has replaced."""
    spent, is_replaced = set(), False
    for index, each in enumerate(reversed(list(history.values()))):
        if each.is_point and (is_replaced or (index and each.damage)):
            spent.add(each.id)
        is_replaced |= is_durable(each)
    return spent
