"""The trail of what is done to the service as a whole, rather than in one box."""

import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from box_app.audit import kinds
from box_app.audit.actor import Actor, current_actor
from box_app.audit.trail import Trail

T = TypeVar("T")

# People share these, so that the number of files is bounded.
SETS_OF_LANES = 64


class ServiceTrail(Trail):
    lanes = kinds.SERVICE_LANES
    most_recent = 4096

    def note(self, kind: str, details: Mapping[str, object], seconds_ago: float = 0) -> None:
        super().note(kind, {"for": current_actor().person, **details}, seconds_ago)

    async def record(self, kind: kinds.OfService, /, **details: object) -> None:
        """It is in the files before the caller has its answer."""
        self.note(kind, details)
        await self.written()

    async def recording(
        self, work: Awaitable[T], kind: kinds.OfService, details: Callable[[T], Mapping[str, object]]
    ) -> T:
        """Belongs inside the task that does the work, so that a caller who leaves is still named."""
        result = await work
        await self.record(kind, **details(result))
        return result

    def _lane_suffix(self, actor: Actor) -> str:
        """So that a flood from one person pushes out little but their own events."""
        if actor.person:
            return f"-{zlib.crc32(actor.person.encode()) % SETS_OF_LANES}"
        return "-operators" if actor.is_operator else super()._lane_suffix(actor)
