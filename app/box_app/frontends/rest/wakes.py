"""Routes for a box's timed wakes."""

from litestar import delete, get, post
from litestar.params import FromPath, JSONBody

from box_app.facade.wakes import WakeCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_client.types import AddWake, WakeInfo


@get(f"{BOX}/wakes", needs=WakeCalls.list_all)
async def list_wakes(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[WakeInfo]:
    """Soonest first."""
    return await facade.wakes.list_all(caller, name)


@post(f"{BOX}/wakes", needs=WakeCalls.add)
async def add_wake(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[AddWake]
) -> WakeInfo:
    """The command runs as a session. A wake that is missed runs once, when it can."""
    return await facade.wakes.add(caller, name, data)


@delete(f"{BOX}/wakes/{{id:str}}", needs=WakeCalls.remove)
async def remove_wake(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> None:
    await facade.wakes.remove(caller, name, id)


ROUTES = [list_wakes, add_wake, remove_wake]
