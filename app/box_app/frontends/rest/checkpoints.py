"""Routes for a box's checkpoints."""

from litestar import delete, get, post

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.rest.boxes import BOX
from box_app.operations.descriptions import describe
from box_client import types

CHECKPOINT = f"{BOX}/checkpoints/{{id:str}}"


@post(f"{BOX}/checkpoints", inside=True, needs="use")
async def checkpoint(
    service: Service, name: str, data: types.CreateCheckpoint | None = None
) -> types.CheckpointInfo:
    data = data or types.CreateCheckpoint()
    return await service.checkpointer.create(
        service.registry.get(name, asking().sees), data.comment, memory=data.memory, wait=data.wait
    )


@get(f"{BOX}/checkpoints", inside=True, needs="read")
async def history(service: Service, name: str) -> list[types.CheckpointInfo]:
    """Oldest first."""
    return await service.history.list_all(service.registry.get(name, asking().sees))


@post(f"{CHECKPOINT}/restore", status_code=200, needs="manage")
async def restore(service: Service, name: str, id: str, disk_only: bool = False) -> types.Restored:
    """Ends the box's processes. The disk that this replaces becomes the checkpoint `undo`."""
    restored, undo = await service.restorer.restore(
        box := service.registry.get(name, asking().sees), id, disk_only=disk_only
    )
    return types.Restored(describe(box), restored, undo)


@get(f"{CHECKPOINT}/diff", needs="read")
async def diff(service: Service, name: str, id: str, to: str | None = None, path: str = "/") -> types.Diff:
    """The first 100,000 changes under `path`: up to the checkpoint `to`, or up to now."""
    box = service.registry.get(name, asking().sees)
    return await box.chore("diff", service.inspector.diff(box, id, to, path))


@delete(CHECKPOINT, needs="admin")
async def forget(service: Service, name: str, id: str) -> None:
    box = service.registry.get(name, asking().sees)
    await service.compactor.forget(box, await service.history.find(box, id))


ROUTES = [checkpoint, history, restore, diff, forget]
