"""A job that is due at a known time."""

from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple


class Job(NamedTuple):
    key: Hashable  # The same for as long as it waits for this run.
    cause: str
    due_at: float  # By the monotonic clock.
    # For one that counts down on that clock, which stands still in a sleep: runs it ahead of the count.
    fire: Callable[[], Awaitable[object]] | None = None
    # For such a one that cannot be run ahead.
    needs_uptime: bool = False
