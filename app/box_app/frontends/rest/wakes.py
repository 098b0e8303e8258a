"""Routes for a box's timed wakes."""

from litestar import delete, get, post

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.rest.boxes import BOX
from box_client.types import AddWake, WakeInfo


@get(f"{BOX}/wakes", inside=True, needs="read")
async def list_wakes(service: Service, name: str) -> list[WakeInfo]:
    """Soonest first."""
    return service.wakes.list_all(service.registry.get(name, asking().sees))


@post(f"{BOX}/wakes", inside=True, needs="use")
async def add_wake(service: Service, name: str, data: AddWake) -> WakeInfo:
    """The command runs as a session. A wake that is missed runs once, when it can."""
    return await service.wakes.add(service.registry.get(name, asking().sees), data)


@delete(f"{BOX}/wakes/{{id:str}}", inside=True, needs="use")
async def remove_wake(service: Service, name: str, id: str) -> None:
    await service.wakes.remove(service.registry.get(name, asking().sees), id)


ROUTES = [list_wakes, add_wake, remove_wake]
