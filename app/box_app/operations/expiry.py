"""Deletes the boxes whose time is up, in the usual recoverable way. Some sandboxes are paused instead."""

import contextlib
import math
from weakref import WeakKeyDictionary

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks
from box_app.boxes import sandboxes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.states import Reprieved
from box_app.catalog.records import BoxRecord
from box_app.operations.deletion import Deleter
from box_app.operations.pausing import Pauser, last_use
from box_client.errors import NotFound

# Each takes a last checkpoint, and a service that was stopped may find thousands overdue.
AT_ONCE = 16
RETRY_INTERVAL = 30
# For a deletion that a shutdown finds under way. The next start finishes one that is cut short.
GRACE = 3


class Expirer:
    def __init__(self, registry: Registry, deleter: Deleter, pauser: Pauser, clock: Clock) -> None:
        self._pauser = pauser
        self._registry = registry
        self._deleter = deleter
        self._clock = clock
        self._tasks = Tasks()
        self._going: set[Box] = set()
        self._failed_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    async def end_timed_out(self) -> None:
        for box in self._registry.timed_out(self._clock.now()):
            if len(self._going) >= AT_ONCE:
                return
            may_try = self._clock.monotonic() - self._failed_at.get(box, -math.inf) >= RETRY_INTERVAL
            if may_try and box not in self._going and box.may_run() and not box.is_deleted:
                self._going.add(box)
                self._tasks.spawn(self._end(box), "expiry", box=box.name)

    async def close(self) -> None:
        await self._tasks.close(GRACE)

    async def _end(self, box: Box) -> None:
        def is_due(record: BoxRecord) -> bool:
            config = sandboxes.with_use(record.config, last_use(box))
            return box.may_run() and config.has_expired(self._clock.now())

        try:
            with contextlib.suppress(Reprieved, NotFound):
                if is_due(box.record):
                    await self._deleter.delete(box, purge=False, only_if=is_due, why="it expired")
                elif box.record.config.sandbox:
                    await self._pauser.pause_if_due(box)
        except Exception:
            self._failed_at[box] = self._clock.monotonic()
            raise
        finally:
            self._going.remove(box)
