"""Which automatic checkpoints have outlived their use."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from box_app.catalog.records import CheckpointRecord

HOUR, DAY = 3600, 86400
UNDO_KEPT_FOR = 30 * DAY


class Retention(NamedTuple):
    """Up to what age, in seconds, to keep all, one an hour, and one a day."""

    all: float
    hourly: float
    daily: float


def expired(history: Sequence[CheckpointRecord], now: datetime, retention: Retention) -> set[str]:
    """The last of each hour or day of the clock stays, so a choice is never undone as they age."""
    unwanted, filled = set(), set()
    for index, checkpoint in enumerate(reversed(history)):
        age, moment = (now - checkpoint.created_at).total_seconds(), checkpoint.created_at.timestamp()
        if checkpoint.kind == "manual" or (checkpoint.kind == "undo" and age < UNDO_KEPT_FOR):
            continue
        hour, day = (HOUR, moment // HOUR), (DAY, moment // DAY)
        is_wanted = (
            index == 0
            or age < retention.all
            or (age < retention.hourly and hour not in filled)
            or (age < retention.daily and day not in filled)
        )
        filled |= {hour, day}
        if not is_wanted:
            unwanted.add(checkpoint.id)
    return unwanted


def next_review(history: Sequence[CheckpointRecord], now: datetime, retention: Retention) -> float:
    """The timestamp before which `expired` gives no other answer for this history."""
    made = (each.created_at.timestamp() for each in history if each.kind != "manual")
    limits = (moment + age for moment in made for age in (*retention, UNDO_KEPT_FOR))
    return min((limit for limit in limits if limit >= now.timestamp()), default=math.inf)
