"""A box's services. Their definitions are kept here, so a restore leaves them; its agent runs them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.operations.configuration import Configurator
from box_app.power.power import Power
from box_app.runtime.entries import expand_home
from box_app.runtime.guests import Guests
from box_app.vms import audit_details
from box_client.errors import Busy, Invalid, NotFound
from box_client.types import DefineService, ServiceInfo
from box_hypervisor.guest import Channel
from box_hypervisor.guest_messages import ServiceStatus
from box_storage.archive.documents import Config, Service

MAX_LOG_LINES = 100_000
LOOK_DEADLINE = 20

ByName = dict[str, Service]


class Services:
    def __init__(self, guests: Guests, power: Power, configurator: Configurator) -> None:
        self._guests = guests
        self._power = power
        self._configurator = configurator

    async def list_all(self, box: Box) -> list[ServiceInfo]:
        """Never wakes the box."""

        async def look() -> list[ServiceStatus]:
            return await box.guest.services(LOOK_DEADLINE) if box.running and box.guest else []

        # In turn, since a box that fell asleep halfway would not answer.
        is_running = box.record.state == "running" and box.record.config.services
        seen = {each.name: each for each in (await box.operate("look", look) if is_running else [])}
        return [_describe(box, service, seen.get(service.name)) for service in box.record.config.services]

    async def get(self, box: Box, name: str) -> ServiceInfo:
        listed = {each.name: each for each in await self.list_all(box)}
        if name.lower() not in listed:
            raise _missing(box, name)
        return listed[name.lower()]

    async def define(self, box: Box, name: str, request: DefineService) -> ServiceInfo:
        """Adds it or replaces it, and starts it. One that is defined the same again carries on."""
        validation.check_command(request.command, request.cwd, request.env)
        needs = list(dict.fromkeys(map(validation.valid_name, request.needs)))
        service = Service(validation.valid_name(name), **{**asdict(request), "needs": needs})

        def define(services: ByName) -> None:
            services[service.name] = service
            validation.check_services(box.name, services)
            _enable(services, service.name)

        if service.cwd and service.cwd.partition("/")[0] == "~":  # The agent would take it as it is.
            define(_by_name(box.record.config))  # Bad input wakes nothing.
            async with self._guests.use(box, "a service is being started") as guest:
                service = replace(service, cwd=await expand_home(guest, service.cwd, service.user))
        await self._change(
            box,
            define,
            wake=True,
            action="defined",
            name=service.name,
            user=service.user,
            command=audit_details.as_text(service.command),
        )
        return await self.get(box, name)

    async def remove(self, box: Box, name: str) -> None:
        def remove(services: ByName) -> None:
            del services[_find(box, services, name).name]
            if needing := [each.name for each in services.values() if name.lower() in each.needs]:
                raise Busy(f"{name} is needed by {', '.join(needing)}. Remove or change that first.")

        await self._change(box, remove, wake=False, action="removed", name=name)

    async def start(self, box: Box, name: str) -> ServiceInfo:
        """With those that it needs."""
        await self._change(
            box,
            lambda services: _enable(services, _find(box, services, name).name),
            wake=True,
            action="started",
            name=name,
        )
        return await self.get(box, name)

    async def stop(self, box: Box, name: str) -> ServiceInfo:
        """It stays stopped, through restarts too, until it is started."""

        def stop(services: ByName) -> None:
            services[name.lower()] = replace(_find(box, services, name), enabled=False)

        await self._change(box, stop, wake=False, action="stopped", name=name)
        return await self.get(box, name)

    async def restart(self, box: Box, name: str) -> ServiceInfo:
        service = _find(box, _by_name(box.record.config), name)
        if not service.enabled or box.record.machine is None:
            return await self.start(box, name)
        box.note("signal", service=service.name, signal="restart")
        async with self._guests.use(box, "a service is being restarted") as guest:
            await guest.restart_service(service.name)
        return await self.get(box, name)

    async def signal(self, box: Box, name: str, signal: str) -> None:
        service, number = _find(box, _by_name(box.record.config), name), validation.signal_number(signal)
        box.note("signal", service=service.name, signal=signal)
        async with self._guests.use(box, "a service is being signalled") as guest:
            await guest.signal_service(service.name, number)

    @contextlib.asynccontextmanager
    async def log(self, box: Box, name: str, lines: int, *, follow: bool) -> AsyncIterator[Channel]:
        """Following does not keep the box awake: it carries on after a sleep."""
        service = _find(box, _by_name(box.record.config), name)
        if not 0 <= lines <= MAX_LOG_LINES:
            raise Invalid(f"The number of lines must be between 0 and {MAX_LOG_LINES:,}.")
        async with contextlib.AsyncExitStack() as keeping_awake:
            guest = await keeping_awake.enter_async_context(self._guests.use(box, "a log is being read"))
            with contextlib.closing(await guest.service_log(service.name, lines, follow)) as channel:
                if follow:
                    await keeping_awake.aclose()
                yield channel

    async def _change(
        self, box: Box, change: Callable[[ByName], None], *, wake: bool, **noted: object
    ) -> None:
        def changed(config: Config) -> Config:
            change(services := _by_name(config))
            return replace(config, services=list(services.values()))

        async def apply() -> None:
            if wake:  # First, so that a box that cannot run is left as it was; but not for bad input.
                changed(box.record.config)
                await self._power.ensure_running(box)
            await self._configurator.change(box, changed)
            box.note("service", **noted)
            await self._configurator.tell_guest(box)

        await box.operate("services", apply, "a service is being started")


def _by_name(config: Config) -> ByName:
    return {service.name: service for service in config.services}


def _find(box: Box, services: ByName, name: str) -> Service:
    if name.lower() not in services:
        raise _missing(box, name)
    return services[name.lower()]


def _missing(box: Box, name: str) -> NotFound:
    return NotFound(f"{box.name} has no service {name[:80]!r}. `box service list {box.name}` shows them.")


def _enable(services: ByName, name: str) -> None:
    services[name] = replace(services[name], enabled=True)
    for need in services[name].needs:
        if not services[need].enabled:
            _enable(services, need)


def _describe(box: Box, service: Service, seen: ServiceStatus | None) -> ServiceInfo:
    if seen is None:
        is_paused = service.enabled and box.record.machine is not None
        return ServiceInfo(**asdict(service), status="paused" if is_paused else "stopped")
    return ServiceInfo(
        **asdict(service),
        status=seen.status,
        pid=seen.pid,
        started_at=_moment(seen.started_at),
        restarts=seen.restarts,
        next_restart_at=_moment(seen.next_restart_at),
        error=seen.error,
    )


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
