"""Routes for a fleet's hosts."""

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.facade.fleet import FleetCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_client import types

HOST = "/v1/hosts/{host:str}"


@get("/v1/hosts", needs=FleetCalls.list_hosts)
async def list_hosts(facade: FacadeDep, caller: CallerDep) -> list[types.HostInfo]:
    """A host that is in no fleet lists only itself."""
    return await facade.fleet.list_hosts(caller)


@post(f"{HOST}/drain", status_code=200, needs=FleetCalls.drain)
async def drain_host(
    facade: FacadeDep, caller: CallerDep, host: FromPath[str], force: FromQuery[bool] = False
) -> types.Drained:
    """It takes no new boxes, and moves its own away. It keeps trying with those that it lists as problems."""
    return await facade.fleet.drain(caller, host, force=force)


@post(f"{HOST}/resume", status_code=200, needs=FleetCalls.resume)
async def resume_host(facade: FacadeDep, caller: CallerDep, host: FromPath[str]) -> types.HostInfo:
    """Ends a drain."""
    return await facade.fleet.resume(caller, host)


@delete(HOST, needs=FleetCalls.remove)
async def remove_host(facade: FacadeDep, caller: CallerDep, host: FromPath[str]) -> None:
    """For one that has been drained, or is down."""
    await facade.fleet.remove(caller, host)


@post(f"{BOX}/move", status_code=200, needs=FleetCalls.move)
async def move(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[types.Move | None] = None
) -> types.BoxInfo:
    """To another host, with its processes. Waits up to a minute for attached commands and connections."""
    return await facade.fleet.move(caller, name, data or types.Move())


@post("/v1/fleet/rebuild", status_code=200, needs=FleetCalls.rebuild)
async def rebuild_fleet(facade: FacadeDep, caller: CallerDep) -> types.Rebuilt:
    """Fills an empty database from the bucket and the hosts."""
    return await facade.fleet.rebuild(caller)


ROUTES = [list_hosts, drain_host, resume_host, remove_host, move, rebuild_fleet]
