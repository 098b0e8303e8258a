"""Puts a host's boxes to sleep when its lease has lapsed. Their network has shut at that very moment."""

import contextlib
from functools import partial
from weakref import WeakSet

import structlog

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.power import activity
from box_app.power.power import Power
from box_hypervisor.errors import HypervisorError

log = structlog.get_logger()


class Fence:
    def __init__(self, registry: Registry, power: Power) -> None:
        self._registry = registry
        self._power = power
        self._fenced: WeakSet[Box] = WeakSet()
        self._was_held = True

    async def enforce_lease(self) -> None:
        lease = self._registry.lease
        if self._was_held != lease.is_held:
            self._was_held = not self._was_held
            log.warning("lease renewed" if self._was_held else f"lease lapsed: {lease.why_not}")
            self._fenced.clear()
        for box in () if self._was_held else self._registry.awake:
            if box not in self._fenced:
                self._fenced.add(box)
                box.queue("sleep", partial(self._stop_its_work, box), "its host's lease has lapsed")

    async def _stop_its_work(self, box: Box) -> None:
        if self._registry.lease.is_held or box.running is None:
            return
        try:
            await self._power.sleep(box, "restart" if activity.reasons(box) else None, insist=True)
        except Exception:
            if box.running:  # Whoever next needs it finds no link, and lets it run again.
                box.unlink()
                with contextlib.suppress(HypervisorError):
                    await box.running.vm.halt()
            raise
