"""Routes for commands and terminals that outlive their clients."""

from typing import Any

from litestar import WebSocket, get, post, websocket

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.websockets import Socket
from box_app.frontends.rest.boxes import BOX
from box_app.runtime import commands, sessions
from box_client.types import KillSession, SessionInfo, StartSession

SESSION = f"{BOX}/sessions/{{id:str}}"


@post(f"{BOX}/sessions", needs="use")
async def start_session(service: Service, name: str, data: StartSession) -> SessionInfo:
    return await sessions.start(service.guests, service.registry.get(name, asking().sees), data)


@get(f"{BOX}/sessions", needs="read")
async def list_sessions(service: Service, name: str) -> list[SessionInfo]:
    """Those that are running, and the last 20 that have ended. Wakes a sleeping box."""
    return await sessions.list_all(service.guests, service.registry.get(name, asking().sees))


@post(f"{SESSION}/kill", status_code=200, needs="use")
async def kill_session(service: Service, name: str, id: str, data: KillSession | None = None) -> SessionInfo:
    return await sessions.kill(
        service.guests, service.registry.get(name, asking().sees), id, data or KillSession()
    )


@websocket(SESSION, needs="use")
async def attach(service: Service, socket: WebSocket[Any, Any, Any], name: str, id: str) -> None:
    async def carry() -> None:
        async with commands.attached(
            service.guests, service.registry.get(name, asking().sees), id, client.show
        ) as command:
            await client.carry(command)

    client = Socket(socket)
    await client.serve(carry())


ROUTES = [start_session, list_sessions, kill_session, attach]
