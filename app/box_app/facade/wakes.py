"""A box's timed wakes."""

from dataclasses import dataclass

from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller
from box_app.features.wakes import Wakes
from box_client.types import AddWake, WakeInfo


@dataclass(frozen=True)
class WakeCalls(Calls):
    _wakes: Wakes

    @on_box("read", inside=True)
    async def list_all(self, caller: Caller, box: Box) -> list[WakeInfo]:
        """Soonest first."""
        return self._wakes.list_all(box)

    @on_box("use", inside=True)
    async def add(self, caller: Caller, box: Box, request: AddWake) -> WakeInfo:
        return await self._wakes.add(box, request)

    @on_box("use", inside=True)
    async def remove(self, caller: Caller, box: Box, wake: str) -> None:
        await self._wakes.remove(box, wake)
