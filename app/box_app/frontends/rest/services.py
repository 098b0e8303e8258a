"""Routes for a box's services."""

from collections.abc import AsyncGenerator

from litestar import delete, get, post, put
from litestar.response import Stream

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.streaming import BYTES, streamed
from box_app.frontends.rest.boxes import BOX
from box_client.types import DefineService, SendSignal, ServiceInfo

ONE = f"{BOX}/services/{{id:str}}"


@get(f"{BOX}/services", inside=True, needs="read")
async def list_services(service: Service, name: str) -> list[ServiceInfo]:
    """Never wakes the box."""
    return await service.services.list_all(service.registry.get(name, asking().sees))


@get(ONE, inside=True, needs="read")
async def get_service(service: Service, name: str, id: str) -> ServiceInfo:
    return await service.services.get(service.registry.get(name, asking().sees), id)


@put(ONE, inside=True, needs="use")
async def define_service(service: Service, name: str, id: str, data: DefineService) -> ServiceInfo:
    """Adds or replaces it, and starts it. A service does not keep its box awake."""
    return await service.services.define(service.registry.get(name, asking().sees), id, data)


@delete(ONE, inside=True, needs="use")
async def remove_service(service: Service, name: str, id: str) -> None:
    await service.services.remove(service.registry.get(name, asking().sees), id)


@post(f"{ONE}/start", status_code=200, inside=True, needs="use")
async def start_service(service: Service, name: str, id: str) -> ServiceInfo:
    return await service.services.start(service.registry.get(name, asking().sees), id)


@post(f"{ONE}/stop", status_code=200, inside=True, needs="use")
async def stop_service(service: Service, name: str, id: str) -> ServiceInfo:
    """It stays stopped, through restarts too, until it is started."""
    return await service.services.stop(service.registry.get(name, asking().sees), id)


@post(f"{ONE}/restart", status_code=200, inside=True, needs="use")
async def restart_service(service: Service, name: str, id: str) -> ServiceInfo:
    return await service.services.restart(service.registry.get(name, asking().sees), id)


@post(f"{ONE}/signal", status_code=204, inside=True, needs="use")
async def signal_service(service: Service, name: str, id: str, data: SendSignal) -> None:
    await service.services.signal(service.registry.get(name, asking().sees), id, data.signal)


@get(f"{ONE}/logs", media_type=BYTES, inside=True, needs="read")
async def service_logs(
    service: Service, name: str, id: str, lines: int = 100, follow: bool = False
) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with service.services.log(
            service.registry.get(name, asking().sees), id, lines, follow=follow
        ) as channel:
            yield b""
            while chunk := await channel.read():
                yield chunk.data

    return await streamed(content(), BYTES)


ROUTES = [
    *(list_services, get_service, define_service, remove_service),
    *(start_service, stop_service, restart_service, signal_service, service_logs),
]
