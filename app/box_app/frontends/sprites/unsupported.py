"""Routes of the Sprites API that Box lacks. Each says so, rather than pass for a missing sprite."""

from typing import Any

from litestar import WebSocket, get, post, route, websocket
from litestar.params import FromPath

from box_app.facade.guard import Rule
from box_app.frontends.http.responses import refuse
from box_app.frontends.sprites.wire import SPRITE, Unsupported

USE = Rule("use", names_box=True)


@route(f"{SPRITE}/policy/{{kind:str}}", http_method=["GET", "POST", "DELETE"], needs=USE)
async def policy(name: FromPath[str], kind: FromPath[str]) -> None:
    raise Unsupported(f"the {kind[:80]} policy of Sprites")


@get(f"{SPRITE}/check", needs=USE)
async def check(name: FromPath[str]) -> None:
    raise Unsupported("health checks", "Run a command instead.")


@post(f"{SPRITE}/fs/chown", needs=USE)
async def chown(name: FromPath[str]) -> None:
    raise Unsupported("fs/chown", "Run `sudo chown` instead.")


@websocket([f"{SPRITE}/fs/watch", f"{SPRITE}/ports/watch"], needs=USE)
async def watch(socket: WebSocket[Any, Any, Any], name: FromPath[str]) -> None:
    await refuse(socket.scope, socket.send, Unsupported("watching files or ports"))


ROUTES = [policy, check, chown, watch]
