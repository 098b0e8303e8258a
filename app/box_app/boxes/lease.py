"""Whether this host may run its boxes. One that is in no fleet always may."""

import math
import time

from box_client.errors import Unreachable


class Lease:
    def __init__(self, *, is_for_good: bool = True) -> None:
        self.is_for_good = is_for_good
        self._until = math.inf if is_for_good else -math.inf
        self.why_not = "it has not reached its fleet's database or bucket yet"
        # By a box's id, the last epoch at which this host had it, if another was let take it meanwhile.
        self.evictions: dict[str, int] = {}

    @property
    def is_held(self) -> bool:
        return uptime() < self._until

    @property
    def seconds_left(self) -> float:
        return max(self._until - uptime(), 0)

    def extend(self, until: float) -> None:
        self._until = max(self._until, until)

    def give_up(self, why: str) -> None:
        self._until, self.why_not = -math.inf, why

    def has_lost(self, box_id: str, epoch: int) -> bool:
        return self.evictions.get(box_id, -1) >= epoch

    def require(self) -> None:
        if not self.is_held:
            raise Unreachable(f"This host runs no box for now, because {self.why_not}.")


def uptime() -> float:
    """Nobody can set this clock, and unlike the monotonic one it runs while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
