"""Routes for boxes and their checkpoints."""

from litestar import delete, get, patch, post

from box_app.lifecycle.boxes import describe
from box_app.service import Service
from box_client import types

BOX = "/v1/boxes/{name:str}"


@post("/v1/boxes")
async def create(service: Service, data: types.CreateBox) -> types.BoxInfo:
    """Answers once the box is running. The first one also builds the images, which takes minutes."""
    return describe(await service.boxes.create(data))


@get("/v1/boxes")
async def list_boxes(service: Service) -> list[types.BoxInfo]:
    return [describe(box) for box in service.registry]


@get(BOX)
async def info(service: Service, name: str) -> types.BoxInfo:
    """Never wakes the box."""
    return await service.boxes.inspect(service.registry.get(name))


@patch(BOX)
async def change(service: Service, name: str, data: types.BoxSettings) -> types.BoxInfo:
    """Memory and cpus take effect at the next start; the rest at once."""
    await service.boxes.change(box := service.registry.get(name), data)
    return describe(box)


@delete(BOX)
async def delete_box(service: Service, name: str) -> None:
    await service.boxes.delete(service.registry.get(name))


@post(f"{BOX}/sleep", status_code=200)
async def sleep(service: Service, name: str, force: bool = False) -> types.BoxInfo:
    """Waits up to 10 s for attached commands and transfers. With `force`, they pause with the box."""
    await service.boxes.sleep(box := service.registry.get(name), force=force)
    return describe(box)


@post(f"{BOX}/wake", status_code=200)
async def wake(service: Service, name: str) -> types.BoxInfo:
    await service.boxes.wake(box := service.registry.get(name))
    return describe(box)


@post(f"{BOX}/stop", status_code=200)
async def stop(service: Service, name: str) -> types.BoxInfo:
    """Ends the box's processes and keeps its disk."""
    await service.boxes.stop(box := service.registry.get(name))
    return describe(box)


@post(f"{BOX}/restart", status_code=200)
async def restart(service: Service, name: str) -> types.BoxInfo:
    await service.boxes.restart(box := service.registry.get(name))
    return describe(box)


@post(f"{BOX}/hold", status_code=200)
async def hold(service: Service, name: str, data: types.Hold) -> types.BoxInfo:
    """Keeps the box awake for that long from now. Zero ends a hold."""
    await service.boxes.hold(box := service.registry.get(name), data.duration)
    return describe(box)


@post(f"{BOX}/checkpoints")
async def checkpoint(
    service: Service, name: str, data: types.CreateCheckpoint | None = None
) -> types.CheckpointInfo:
    data = data or types.CreateCheckpoint()
    return await service.checkpoints.create(service.registry.get(name), data.comment, wait=data.wait)


@get(f"{BOX}/checkpoints")
async def history(service: Service, name: str) -> list[types.CheckpointInfo]:
    """Oldest first."""
    return await service.checkpoints.history(service.registry.get(name))


@post(f"{BOX}/checkpoints/{{id:str}}/restore", status_code=200)
async def restore(service: Service, name: str, id: str) -> types.Restored:
    """Ends the box's processes. The disk that this replaces becomes the checkpoint `undo`."""
    restored, undo = await service.checkpoints.restore(box := service.registry.get(name), id)
    return types.Restored(describe(box), restored.id, undo.id)


ROUTES = [
    create,
    list_boxes,
    info,
    change,
    delete_box,
    sleep,
    wake,
    stop,
    restart,
    hold,
    checkpoint,
    history,
    restore,
]
