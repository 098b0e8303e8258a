"""The HTTP API as programs inside a box reach it. The link that a connection came on says which box calls."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog

from box_app.facade import Facade
from box_app.frontends.http.gate import Gate, Serving
from box_app.frontends.http.responses import refuse
from box_client.errors import BoxError

OWN_BOX = re.compile(r"^/v1/boxes/_self(?=/|$)")
LINK = "guest_link"

log = structlog.get_logger()


async def accept_connections(
    facade: Facade, new_protocol: Callable[[dict[str, Any]], asyncio.Protocol]
) -> None:
    """Hands each to the HTTP server. `new_protocol` takes the ASGI state that its requests will have."""
    while True:
        link, connection = await facade.access.next_guest_connection()
        protocol = partial(new_protocol, {LINK: link})
        try:
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        except OSError as error:
            connection.close()
            log.warning("a box's call was dropped", box=link.name, cause=str(error))


def is_from_a_box(scope: Any) -> bool:
    return LINK in scope["state"]


async def serve(facade: Facade, gate: Gate, routes: Serving, scope: Any, receive: Any, send: Any) -> None:
    link = scope["state"][LINK]
    try:
        caller = facade.access.by_link(link)
    except BoxError as error:
        return await refuse(scope, send, error)
    scope["path"] = OWN_BOX.sub(f"/v1/boxes/{link.name}", scope["path"])
    await gate.serve_as(caller, routes, scope, receive, send)
