"""Routes of the Sprites API that Box lacks. Each says so, rather than pass for a missing sprite."""

from typing import Any

from litestar import WebSocket, get, post, route, websocket

from box_app.frontends.http.responses import refuse
from box_app.frontends.sprites.wire import SPRITE, Unsupported


@route(f"{SPRITE}/policy/{{kind:str}}", http_method=["GET", "POST", "DELETE"])
async def policy(name: str, kind: str) -> None:
    raise Unsupported(f"the {kind[:80]} policy of Sprites")


@get(f"{SPRITE}/check")
async def check(name: str) -> None:
    raise Unsupported("health checks", "Run a command instead.")


@post(f"{SPRITE}/fs/chown")
async def chown(name: str) -> None:
    raise Unsupported("fs/chown", "Run `sudo chown` instead.")


@websocket([f"{SPRITE}/fs/watch", f"{SPRITE}/ports/watch"])
async def watch(socket: WebSocket[Any, Any, Any], name: str) -> None:
    await refuse(socket.scope, socket.send, Unsupported("watching files or ports"))


ROUTES = [policy, check, chown, watch]
