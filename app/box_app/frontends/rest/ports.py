"""Routes that lead to a box's ports."""

import contextlib
from typing import Any

import msgspec
from litestar import WebSocket, post, websocket
from litestar.params import FromPath

from box_app.base.tasks import first_of
from box_app.facade.ports import PortCalls
from box_app.facade.types import GUEST_FAILURES, Port
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.websockets import Control, Socket
from box_app.frontends.rest.boxes import BOX
from box_client.types import LoginLink


@post(f"{BOX}/login-link", needs=PortCalls.login_link)
async def login_link(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> LoginLink:
    """Lets a browser in to this box's URL alone, for 7 days or until the token is revoked."""
    return await facade.ports.login_link(caller, name)


@websocket(f"{BOX}/ports/{{port:int}}", needs=PortCalls.connect)
async def forward(
    facade: FacadeDep,
    caller: CallerDep,
    socket: WebSocket[Any, Any, Any],
    name: FromPath[str],
    port: FromPath[int],
) -> None:
    async def carry() -> None:
        async with facade.ports.connect(caller, name, port) as channel:
            await client.tell(type="connected")
            await first_of(_pass_outwards(channel, client), _pass_inwards(channel, client))

    client = Socket(socket)
    await client.serve(carry())


async def _pass_outwards(channel: Port, client: Socket) -> None:
    with contextlib.suppress(*GUEST_FAILURES):  # A close with no `eof` tells of a reset.
        while chunk := await channel.read():
            await client.send(chunk.data)
        await client.tell(type="eof")
        await channel.wait_closed()


async def _pass_inwards(channel: Port, client: Socket) -> None:
    while True:
        if isinstance(message := await client.receive(), bytes):
            await channel.write(message)
        else:
            with contextlib.suppress(msgspec.DecodeError):
                if msgspec.json.decode(message, type=Control).type == "eof":
                    channel.write_eof()


ROUTES = [login_link, forward]
