"""Routes for boxes."""

from typing import Annotated

from litestar import delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from box_app.facade.boxes import BoxCalls
from box_app.facade.deletions import DeletionCalls
from box_app.facade.types import Filter
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types

BOX = "/v1/boxes/{name:str}"


@post("/v1/boxes", needs=BoxCalls.create)
async def create(facade: FacadeDep, caller: CallerDep, data: JSONBody[types.CreateBox]) -> types.BoxInfo:
    """Answers once the box is running. The first one also builds the images, which takes minutes."""
    return await facade.boxes.create(caller, data)


@get("/v1/boxes", needs=BoxCalls.list_all)
async def list_boxes(
    facade: FacadeDep,
    caller: CallerDep,
    prefix: FromQuery[str] = "",
    after: FromQuery[str] = "",
    limit: FromQuery[int | None] = None,
    waiting: FromQuery[bool] = False,
    label: FromQuery[list[str] | None] = None,
    in_state: Annotated[types.State | None, QueryParameter(name="state")] = None,
) -> list[types.BoxInfo]:
    """In order of name. For the next page, give the last name of this one as `after`.

    With `waiting`, only the boxes that have a checkpoint to upload. A box must have each `label` that is
    given: `K=V`, or `K` with any value.
    """
    found = await facade.boxes.list_all(caller, prefix, after, limit, waiting, Filter(label or (), in_state))
    return [summary.info for summary in found]


@get(BOX, needs=BoxCalls.inspect)
async def info(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> types.BoxInfo:
    """Never wakes the box."""
    return await facade.boxes.inspect(caller, name)


@get(f"{BOX}/metrics", needs=BoxCalls.metrics)
async def metrics(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[types.Sample]:
    """The last 240 samples of its CPUs, memory and disk, oldest first. Never wakes the box."""
    return await facade.boxes.metrics(caller, name)


@patch(BOX, needs=BoxCalls.change)
async def change(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.BoxSettings]
) -> types.BoxInfo:
    """Memory and cpus take effect at the next start; the rest at once."""
    return await facade.boxes.change(caller, name, data)


@delete(BOX, needs=BoxCalls.delete)
async def delete_box(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    purge: FromQuery[bool] = False,
    deleted: FromQuery[bool] = False,
) -> None:
    """Without `purge`, it can be recovered for 7 days. With it, one that was deleted earlier can be named.

    With `deleted` too, it purges only the deleted boxes of that name, and spares one that has the name now.
    """
    await facade.boxes.delete(caller, name, purge=purge, deleted=deleted)


@post("/v1/delete", status_code=200, needs=DeletionCalls.delete_many)
async def delete_boxes(
    facade: FacadeDep, caller: CallerDep, data: JSONBody[types.DeleteBoxes]
) -> types.Deleted:
    """Deletes boxes by name or by label. If a name is wrong, it deletes none."""
    return await facade.deletions.delete_many(caller, data)


@post(f"{BOX}/rename", status_code=200, needs=BoxCalls.rename)
async def rename(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.Rename]
) -> types.BoxInfo:
    """Its URL and its hostname change too. Its processes carry on."""
    return await facade.boxes.rename(caller, name, data.name)


@post(f"{BOX}/fork", needs=BoxCalls.fork)
async def fork(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.Fork]
) -> list[types.BoxInfo]:
    """Makes and starts all of the copies, or none."""
    return await facade.boxes.fork(caller, name, data)


@post(f"{BOX}/archive", status_code=200, needs=BoxCalls.archive)
async def archive(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], force: FromQuery[bool] = False
) -> types.BoxInfo:
    """Puts the box to sleep, and takes it off this host once the bucket has all of it."""
    return await facade.boxes.archive(caller, name, force=force)


@post(f"{BOX}/sleep", status_code=200, needs=BoxCalls.sleep)
async def sleep(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], force: FromQuery[bool] = False
) -> types.BoxInfo:
    """Waits up to 10 s for attached commands and transfers. With `force`, they pause with the box."""
    return await facade.boxes.sleep(caller, name, force=force)


@post(f"{BOX}/wake", status_code=200, needs=BoxCalls.wake)
async def wake(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> types.BoxInfo:
    return await facade.boxes.wake(caller, name)


@post(f"{BOX}/stop", status_code=200, needs=BoxCalls.stop)
async def stop(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> types.BoxInfo:
    """Ends the box's processes and keeps its disk."""
    return await facade.boxes.stop(caller, name)


@post(f"{BOX}/restart", status_code=200, needs=BoxCalls.restart)
async def restart(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> types.BoxInfo:
    return await facade.boxes.restart(caller, name)


@post(f"{BOX}/hold", status_code=200, needs=BoxCalls.hold)
async def hold(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.Hold]
) -> types.BoxInfo:
    """Keeps the box awake for that long from now. Zero ends a hold."""
    return await facade.boxes.hold(caller, name, data.duration)


ROUTES = [
    create,
    list_boxes,
    info,
    metrics,
    change,
    delete_box,
    delete_boxes,
    rename,
    fork,
    archive,
    sleep,
    wake,
    stop,
    restart,
    hold,
]
