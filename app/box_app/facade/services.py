"""A box's guest services."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal

from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller, Log
from box_app.features.services import Services
from box_client.errors import Busy
from box_client.types import DefineService, ServiceInfo

RECENT_LINES = 100


@dataclass(frozen=True)
class ServiceCalls(Calls):
    _services: Services

    @on_box("read", inside=True)
    async def list_all(self, caller: Caller, box: Box) -> list[ServiceInfo]:
        """Never wakes the box."""
        return await self._services.list_all(box)

    @on_box("read", inside=True)
    async def get(self, caller: Caller, box: Box, service: str) -> ServiceInfo:
        return await self._services.get(box, service)

    @on_box("use", inside=True, wakes=True)
    async def define(self, caller: Caller, box: Box, service: str, request: DefineService) -> ServiceInfo:
        """Adds or replaces it, and starts it."""
        return await self._services.define(box, service, request)

    @on_box("use", inside=True)
    async def remove(self, caller: Caller, box: Box, service: str) -> None:
        await self._services.remove(box, service)

    @on_box("use", inside=True, wakes=True)
    async def start(self, caller: Caller, box: Box, service: str) -> ServiceInfo:
        return await self._services.start(box, service)

    @on_box("use", inside=True)
    async def stop(self, caller: Caller, box: Box, service: str, *, must_run: bool = False) -> ServiceInfo:
        """With `must_run`, it is an error if the service is stopped already."""
        if must_run and not (await self._services.get(box, service)).enabled:
            raise Busy(f"The service {service} is not running.")
        return await self._services.stop(box, service)

    @on_box("use", inside=True, wakes=True)
    async def restart(self, caller: Caller, box: Box, service: str) -> ServiceInfo:
        return await self._services.restart(box, service)

    @on_box("use", inside=True)
    async def signal(self, caller: Caller, box: Box, service: str, signal: str) -> None:
        await self._services.signal(box, service, signal)

    @on_box("read", inside=True, wakes=True)
    def log(
        self, caller: Caller, box: Box, service: str, lines: int, *, follow: bool
    ) -> AbstractAsyncContextManager[Log]:
        """Following does not keep the box awake: it carries on after a sleep."""
        return self._services.log(box, service, lines, follow=follow)

    @on_box("use", inside=True, wakes=True)
    @contextlib.asynccontextmanager
    async def start_and_follow(
        self, caller: Caller, box: Box, service: str, how: DefineService | Literal["start", "restart"]
    ) -> AsyncIterator[Log]:
        """Defines, starts or restarts it, and follows its log from that moment."""

        async def begin() -> None:
            if isinstance(how, DefineService):
                await self._services.define(box, service, how)
            else:
                await (self._services.start if how == "start" else self._services.restart)(box, service)

        if any(each.name == service.lower() for each in box.record.config.services):
            async with self._services.log(box, service, 0, follow=True) as log:
                await begin()
                yield log
        else:  # Its log can be opened only once it exists, by when it may have written.
            await begin()
            async with self._services.log(box, service, RECENT_LINES, follow=True) as log:
                yield log
