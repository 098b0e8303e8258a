"""Routes that lead to a box's ports."""

import contextlib
from typing import Any

import msgspec
from litestar import WebSocket, get, post, put, websocket
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.base.tasks import first_of
from box_app.facade.ports import PortCalls
from box_app.facade.types import GUEST_FAILURES, Port
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.websockets import Control, Socket
from box_app.frontends.rest.boxes import BOX
from box_client.types import LoginLink, PortUrl, UrlSettings


@post(f"{BOX}/login-link", needs=PortCalls.login_link)
async def login_link(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    port: FromQuery[int | None] = None,
    also: FromQuery[list[int] | None] = None,
) -> LoginLink:
    """Lets a browser in to the box's main URL, or to one port's, for 7 days or until the token is revoked.

    The pages there can then also call the URLs of the ports in `also`.
    """
    return await facade.ports.login_link(caller, name, port, also or ())


@get(f"{BOX}/urls/{{port:int}}", needs=PortCalls.url)
async def port_url(facade: FacadeDep, caller: CallerDep, name: FromPath[str], port: FromPath[int]) -> PortUrl:
    """The port's own URL. Nothing need be listening there yet."""
    return await facade.ports.url(caller, name, port)


@put(f"{BOX}/urls/{{port:int}}", needs=PortCalls.set_public)
async def set_port_url(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    port: FromPath[int],
    data: JSONBody[UrlSettings],
) -> PortUrl:
    """Makes the port's own URL public, which takes the role `admin`, or private."""
    return await facade.ports.set_public(caller, name, port, data.public)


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


ROUTES = [login_link, port_url, set_port_url, forward]
