"""Routes that lead to a box's ports."""

import contextlib
from typing import Any

import msgspec
from litestar import WebSocket, post, websocket

from box_app.base.tasks import first_of
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.websockets import Control, Socket
from box_app.frontends.rest.boxes import BOX
from box_app.runtime import ports
from box_client.types import LoginLink
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Channel


@post(f"{BOX}/login-link", needs="use")
async def login_link(service: Service, name: str) -> LoginLink:
    """Lets a browser in to this box's URL alone, for 7 days or until the token is revoked."""
    return service.logins.link(service.registry.get(name, asking().sees), asking())


@websocket(f"{BOX}/ports/{{port:int}}", needs="use")
async def forward(service: Service, socket: WebSocket[Any, Any, Any], name: str, port: int) -> None:
    async def carry() -> None:
        async with ports.connected(
            service.guests, service.registry.get(name, asking().sees), port, ports.FORWARDING
        ) as channel:
            await client.tell(type="connected")
            await first_of(_pass_outwards(channel, client), _pass_inwards(channel, client))

    client = Socket(socket)
    await client.serve(carry())


async def _pass_outwards(channel: Channel, client: Socket) -> None:
    with contextlib.suppress(HypervisorError, GuestRefused):  # A close with no `eof` tells of a reset.
        while chunk := await channel.read():
            await client.send(chunk.data)
        await client.tell(type="eof")
        await channel.wait_closed()


async def _pass_inwards(channel: Channel, client: Socket) -> None:
    while True:
        if isinstance(message := await client.receive(), bytes):
            await channel.write(message)
        else:
            with contextlib.suppress(msgspec.DecodeError):
                if msgspec.json.decode(message, type=Control).type == "eof":
                    channel.write_eof()


ROUTES = [login_link, forward]
