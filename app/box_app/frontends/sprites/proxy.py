"""A WebSocket for each TCP connection into a sprite."""

import contextlib
from typing import Any

import msgspec
from litestar import WebSocket, websocket
from litestar.params import FromPath

from box_app.base.error_mapping import explain
from box_app.base.tasks import first_of
from box_app.facade import Facade
from box_app.facade.ports import PortCalls
from box_app.facade.types import Caller, Port
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.responses import refuse
from box_app.frontends.http.websockets import CLOSE_DONE, CLOSE_FAILED, ClientLeft, Socket
from box_app.frontends.sprites.wire import SPRITE
from box_client.errors import BoxError, Invalid


class Target(msgspec.Struct):
    port: int
    host: str = ""


@websocket(f"{SPRITE}/proxy", needs=PortCalls.connect)
async def proxy(
    facade: FacadeDep, caller: CallerDep, socket: WebSocket[Any, Any, Any], name: FromPath[str]
) -> None:
    """Sends no keepalives: a client could take them for the connection's own bytes."""
    try:
        await facade.boxes.get(caller, name)
    except BoxError as error:
        return await refuse(socket.scope, socket.send, error)
    await socket.accept()
    client = Socket(socket)
    with contextlib.suppress(ClientLeft):
        await client.close(await _connect(facade, caller, name, client))


async def _connect(facade: Facade, caller: Caller, name: str, client: Socket) -> int:
    """Returns the code to close with."""
    is_connected = False
    try:
        target = _read_target(await client.receive())
        host = target.host or "localhost"
        async with facade.ports.connect(caller, name, target.port, host) as channel:
            await client.tell(status="connected", target=f"{host}:{target.port}")
            is_connected = True
            await first_of(_pass_outwards(channel, client), _pass_inwards(channel, client))
    except ClientLeft:
        raise
    except Exception as error:
        failure = explain(error)
        if not is_connected:
            await client.tell(status="error", error=failure.code, message=str(failure))
        return CLOSE_FAILED
    return CLOSE_DONE


def _read_target(message: str | bytes) -> Target:
    try:
        return msgspec.json.decode(message, type=Target)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"The first message must give a `port`, in JSON: {error}") from None


async def _pass_outwards(channel: Port, client: Socket) -> None:
    while chunk := await channel.read():
        await client.send(chunk.data)


async def _pass_inwards(channel: Port, client: Socket) -> None:
    while True:
        if isinstance(message := await client.receive(), bytes):
            await channel.write(message)


ROUTES = [proxy]
