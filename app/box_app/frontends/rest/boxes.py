"""Routes for boxes."""

from litestar import delete, get, patch, post
from msgspec.structs import replace

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking, visible
from box_app.operations.descriptions import describe, inspect
from box_client import types
from box_client.errors import NotFound

BOX = "/v1/boxes/{name:str}"


@post("/v1/boxes", needs="manage")
async def create(service: Service, data: types.CreateBox) -> types.BoxInfo:
    """Answers once the box is running. The first one also builds the images, which takes minutes."""
    warnings: list[str] = []
    box = await service.tasks.finish(service.creator.create(asking(), data, warnings.append), "create")
    return _with_warnings(describe(box), warnings)


@get("/v1/boxes", needs="read")
async def list_boxes(service: Service) -> list[types.BoxInfo]:
    return [describe(box) for box in visible(service.registry)]


@get(BOX, inside=True, needs="read")
async def info(service: Service, name: str) -> types.BoxInfo:
    """Never wakes the box."""
    return await inspect(service.registry.get(name, asking().sees), service.usage)


@patch(BOX, inside=True, needs="use")
async def change(service: Service, name: str, data: types.BoxSettings) -> types.BoxInfo:
    """Memory and cpus take effect at the next start; the rest at once."""
    warnings: list[str] = []
    await service.configurator.change_settings(
        asking(), box := service.registry.get(name, asking().sees), data, warnings.append
    )
    return _with_warnings(describe(box), warnings)


def _with_warnings(info: types.BoxInfo, warnings: list[str]) -> types.BoxInfo:
    return replace(info, notice=" ".join(filter(None, [info.notice, *warnings])) or None)


@delete(BOX, needs="manage")
async def delete_box(service: Service, name: str, purge: bool = False) -> None:
    """Without `purge`, it can be recovered for 7 days. With it, one that was deleted earlier can be named."""
    if purge:
        asking().require("admin", doing="Purging")
    try:
        box = service.registry.get(name, asking().sees)
    except NotFound:
        forgo = (service.deleter.purge_lingering, service.maintenance.purge_deleted) if purge else ()
        for purge_earlier in forgo:
            if await service.tasks.finish(purge_earlier(name.lower()), "purge"):
                return
        raise
    await service.tasks.finish(service.deleter.delete(box, purge=purge), "delete", box=box.name)


@post(f"{BOX}/fork", needs="manage")
async def fork(service: Service, name: str, data: types.Fork) -> list[types.BoxInfo]:
    """Makes and starts all of the copies, or none."""
    forks = await service.tasks.finish(
        service.creator.fork(asking(), service.registry.get(name, asking().sees), data), "fork"
    )
    return [describe(box) for box in forks]


@post(f"{BOX}/archive", status_code=200, needs="manage")
async def archive(service: Service, name: str, force: bool = False) -> types.BoxInfo:
    """Puts the box to sleep, and takes it off this host once the bucket has all of it."""
    await service.controls.sleep(box := service.registry.get(name, asking().sees), force=force)
    await box.chore("archive", service.archiver.archive(box))
    return describe(box)


@post(f"{BOX}/sleep", status_code=200, needs="use")
async def sleep(service: Service, name: str, force: bool = False) -> types.BoxInfo:
    """Waits up to 10 s for attached commands and transfers. With `force`, they pause with the box."""
    await service.controls.sleep(box := service.registry.get(name, asking().sees), force=force)
    return describe(box)


@post(f"{BOX}/wake", status_code=200, needs="use")
async def wake(service: Service, name: str) -> types.BoxInfo:
    await service.controls.wake(box := service.registry.get(name, asking().sees))
    return describe(box)


@post(f"{BOX}/stop", status_code=200, needs="use")
async def stop(service: Service, name: str) -> types.BoxInfo:
    """Ends the box's processes and keeps its disk."""
    await service.controls.stop(box := service.registry.get(name, asking().sees))
    return describe(box)


@post(f"{BOX}/restart", status_code=200, needs="use")
async def restart(service: Service, name: str) -> types.BoxInfo:
    await service.controls.restart(box := service.registry.get(name, asking().sees))
    return describe(box)


@post(f"{BOX}/hold", status_code=200, inside=True, needs="use")
async def hold(service: Service, name: str, data: types.Hold) -> types.BoxInfo:
    """Keeps the box awake for that long from now. Zero ends a hold."""
    await service.controls.hold(box := service.registry.get(name, asking().sees), data.duration)
    return describe(box)


ROUTES = [create, list_boxes, info, change, delete_box, fork, archive, sleep, wake, stop, restart, hold]
