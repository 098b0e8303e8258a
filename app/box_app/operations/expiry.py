"""Deletes the boxes whose time is up, in the usual recoverable way."""

import contextlib
import math
from weakref import WeakKeyDictionary

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.states import Reprieved
from box_app.catalog.records import BoxRecord
from box_app.operations.deletion import Deleter
from box_client.errors import NotFound

# Each takes a last checkpoint, and a service that was stopped may find thousands overdue.
AT_ONCE = 16
RETRY_INTERVAL = 30
# For a deletion that a shutdown finds under way. The next start finishes one that is cut short.
GRACE = 3


class Expirer:
    def __init__(self, registry: Registry, deleter: Deleter, clock: Clock) -> None:
        self._registry = registry
        self._deleter = deleter
        self._clock = clock
        self._tasks = Tasks()
        self._going: set[Box] = set()
        self._failed_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    async def delete_expired(self) -> None:
        for box in self._registry.expired(self._clock.now()):
            if len(self._going) >= AT_ONCE:
                return
            may_try = self._clock.monotonic() - self._failed_at.get(box, -math.inf) >= RETRY_INTERVAL
            if may_try and box not in self._going and box.may_run() and not box.is_deleted:
                self._going.add(box)
                self._tasks.spawn(self._delete(box), "expiry", box=box.name)

    async def close(self) -> None:
        await self._tasks.close(GRACE)

    async def _delete(self, box: Box) -> None:
        def is_due(record: BoxRecord) -> bool:
            return box.may_run() and record.config.has_expired(self._clock.now())

        try:
            with contextlib.suppress(Reprieved, NotFound):
                await self._deleter.delete(box, purge=False, only_if=is_due, why="it expired")
        except Exception:
            self._failed_at[box] = self._clock.monotonic()
            raise
        finally:
            self._going.remove(box)
