"""Routes for a box's checkpoints."""

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.facade.checkpoints import CheckpointCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_client import types

CHECKPOINT = f"{BOX}/checkpoints/{{id:str}}"


@post(f"{BOX}/checkpoints", needs=CheckpointCalls.create)
async def checkpoint(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    data: JSONBody[types.CreateCheckpoint | None] = None,
) -> types.CheckpointInfo:
    return await facade.checkpoints.create(caller, name, data or types.CreateCheckpoint())


@get(f"{BOX}/checkpoints", needs=CheckpointCalls.list_all)
async def history(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[types.CheckpointInfo]:
    """Oldest first."""
    return await facade.checkpoints.list_all(caller, name)


@post(f"{CHECKPOINT}/restore", status_code=200, needs=CheckpointCalls.restore)
async def restore(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    disk_only: FromQuery[bool] = False,
) -> types.Restored:
    """Ends the box's processes. The disk that this replaces becomes the checkpoint `undo`."""
    return await facade.checkpoints.restore(caller, name, id, disk_only=disk_only)


@post(f"{BOX}/restore", status_code=200, needs=CheckpointCalls.restore_from)
async def restore_from(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.RestoreFrom]
) -> types.Restored:
    """Gives the box another's disk. It keeps its own name, URL, settings and history."""
    return await facade.checkpoints.restore_from(caller, name, data.source)


@delete(CHECKPOINT, needs=CheckpointCalls.forget)
async def forget(facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]) -> None:
    await facade.checkpoints.forget(caller, name, id)


ROUTES = [checkpoint, history, restore, restore_from, forget]
