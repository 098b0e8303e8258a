"""Routes that watch a box's folders."""

from typing import Any

from litestar import Request, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.base.tasks import first_of
from box_app.facade.files import FileCalls
from box_app.facade.types import seconds
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import notice_disconnect
from box_app.frontends.rest.boxes import BOX
from box_app.frontends.rest.sessions import MAX_WAIT
from box_client.types import FileChanges, StartWatch, WatchInfo

WATCH = f"{BOX}/watches/{{id:str}}"


@post(f"{BOX}/watches", needs=FileCalls.start_watch)
async def start_watch(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[StartWatch]
) -> WatchInfo:
    """From now on, the box keeps the changes in that folder until they are read."""
    return await facade.files.start_watch(caller, name, data)


@get(WATCH, needs=FileCalls.read_watch)
async def read_watch(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    id: FromPath[str],
    wait: FromQuery[float] = 0,
) -> FileChanges:
    """The changes since it was last read. If there are none, it waits up to `wait` seconds for one."""
    reading = facade.files.read_watch(caller, name, id, seconds(wait, "The wait", most=MAX_WAIT))
    return await first_of(reading, notice_disconnect(request.receive))


@delete(WATCH, needs=FileCalls.stop_watch)
async def stop_watch(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> None:
    await facade.files.stop_watch(caller, name, id)


ROUTES = [start_watch, read_watch, stop_watch]
