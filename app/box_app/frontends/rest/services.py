"""Routes for a box's services."""

from collections.abc import AsyncGenerator

from litestar import delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody
from litestar.response import Stream

from box_app.facade.services import ServiceCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import BYTES, streamed
from box_app.frontends.rest.boxes import BOX
from box_client.types import DefineService, SendSignal, ServiceInfo

ONE = f"{BOX}/services/{{id:str}}"


@get(f"{BOX}/services", needs=ServiceCalls.list_all)
async def list_services(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[ServiceInfo]:
    """Never wakes the box."""
    return await facade.services.list_all(caller, name)


@get(ONE, needs=ServiceCalls.get)
async def get_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> ServiceInfo:
    return await facade.services.get(caller, name, id)


@put(ONE, needs=ServiceCalls.define)
async def define_service(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    data: JSONBody[DefineService],
) -> ServiceInfo:
    """Adds or replaces it, and starts it. A service does not keep its box awake."""
    return await facade.services.define(caller, name, id, data)


@delete(ONE, needs=ServiceCalls.remove)
async def remove_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> None:
    await facade.services.remove(caller, name, id)


@post(f"{ONE}/start", status_code=200, needs=ServiceCalls.start)
async def start_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> ServiceInfo:
    return await facade.services.start(caller, name, id)


@post(f"{ONE}/stop", status_code=200, needs=ServiceCalls.stop)
async def stop_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> ServiceInfo:
    """It stays stopped, through restarts too, until it is started."""
    return await facade.services.stop(caller, name, id)


@post(f"{ONE}/restart", status_code=200, needs=ServiceCalls.restart)
async def restart_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> ServiceInfo:
    return await facade.services.restart(caller, name, id)


@post(f"{ONE}/signal", status_code=204, needs=ServiceCalls.signal)
async def signal_service(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str], data: JSONBody[SendSignal]
) -> None:
    await facade.services.signal(caller, name, id, data.signal)


@get(f"{ONE}/logs", media_type=BYTES, needs=ServiceCalls.log)
async def service_logs(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    id: FromPath[str],
    lines: FromQuery[int] = 100,
    follow: FromQuery[bool] = False,
) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with facade.services.log(caller, name, id, lines, follow=follow) as log:
            yield b""
            while chunk := await log.read():
                yield chunk.data

    return await streamed(content(), BYTES)


ROUTES = [
    *(list_services, get_service, define_service, remove_service),
    *(start_service, stop_service, restart_service, signal_service, service_logs),
]
