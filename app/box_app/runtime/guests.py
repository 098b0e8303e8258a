"""The way into a box: whoever needs its agent gets it here, with the box awake."""

import contextlib
from collections.abc import AsyncIterator

from box_app.boxes.box import Box
from box_app.power.power import Power
from box_hypervisor.guest import Guest


class Guests:
    def __init__(self, power: Power) -> None:
        self._power = power

    @contextlib.asynccontextmanager
    async def use(self, box: Box, doing: str) -> AsyncIterator[Guest]:
        """Wakes the box, and keeps it awake. `doing` is what `box info` gives as the reason."""
        key, has_left = object(), False

        async def begin() -> Guest:
            box.require_owned()  # It may not have been stopped yet.
            guest = box.guest if box.takes_callers else None
            guest = guest or await self._power.ensure_running(box)
            if not has_left:
                box.uses.begin(key, doing)
            return guest

        await box.trail.written()  # So that no command runs unrecorded.
        try:
            yield await (begin() if box.takes_callers else self._power.operate(box, "wake", begin, doing))
            await box.trail.written()
        finally:
            has_left = True
            box.uses.end(key)

    async def rouse(self, box: Box, guest: Guest) -> None:
        """For input to a session that the box may have fallen asleep under. Never starts it afresh."""

        async def wake() -> None:
            if not guest.is_lost:
                await self._power.ensure_running(box)

        box.uses.note_input()
        if not box.takes_callers:
            await self._power.operate(box, "wake", wake, "a session had input")
