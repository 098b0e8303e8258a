"""Passes an HTTP request or a WebSocket to the host that has its box, as ASGI's own messages."""

import asyncio
import contextlib
from typing import Any

from litestar.types import ASGIApp

from box_app.base.tasks import first_of
from box_app.facade import Facade
from box_app.facade.guard import Rule
from box_app.facade.types import Caller, Link, LinkLost, messages
from box_app.frontends.http import headers
from box_app.frontends.http.dependencies import caller_of
from box_app.frontends.http.gate import Serving, rule_for
from box_app.frontends.http.responses import Sender, refuse
from box_client.errors import BoxError, Unreachable

OPENING = "fleet_opening"
LAST_WORDS = 0.5
# All that a visitor is told, who may be anyone.
UNREACHABLE = "This URL cannot be reached for now. `box info NAME` says why."
PASSED_ON = (
    *("type", "asgi", "http_version", "method", "scheme", "root_path", "path", "raw_path", "query_string"),
    *("headers", "client", "server", "subprotocols", "extensions"),
)


def opening_of(scope: Any) -> messages.Open | None:
    """Of a request that another host has passed on."""
    opening: messages.Open | None = scope["state"].get(OPENING)
    return opening


def routing(facade: Facade, app: ASGIApp) -> ASGIApp:
    """Middleware, for the routes that name a box."""

    async def route(scope: Any, receive: Any, send: Any) -> None:
        async def settling(message: Any) -> None:
            if message["type"] == "http.response.start" and scope["method"] != "GET":
                await facade.routing.settle(name)
            await send(message)

        async def serve_here(*_: object) -> None:
            await app(scope, receive, settling)

        if not (rule := rule_for(scope["route_handler"])).names_box:
            return await app(scope, receive, send)
        name = scope["path_params"]["name"]
        if opening_of(scope):
            return await serve_here()
        await serve_on_its_host(facade, caller_of(scope), name, rule, serve_here, scope, receive, send)

    return route


async def serve_on_its_host(
    facade: Facade,
    caller: Caller | None,
    name: str,
    rule: Rule,
    here: Serving,
    scope: Any,
    receive: Any,
    send: Any,
) -> None:
    async with contextlib.AsyncExitStack() as visit:
        answer = Sender(send)
        try:
            if link := await visit.enter_async_context(facade.routing.reach(caller, name, rule)):
                return await _pass_on(link, scope, receive, answer)
        except BoxError as error:
            if not answer.has_begun:
                await refuse(scope, send, error if caller else Unreachable(UNREACHABLE))
            elif scope["type"] == "websocket":
                with contextlib.suppress(OSError, RuntimeError):  # It may have been closed already.
                    await send({"type": "websocket.close", "code": 1011, "reason": str(error)[:100]})
            return
        await here(scope, receive, send)


async def serve_passed_on(app: Serving, link: Link, opening: messages.Open, request: messages.Web) -> None:
    """The other end of `_pass_on`."""

    gone, turn = {"type": f"{request.scope['type']}.disconnect", "code": 1006}, asyncio.Lock()
    has_left, is_expected = False, bool(headers.values(request.scope["headers"], b"expect"))

    async def receive() -> Any:
        nonlocal has_left, is_expected
        if is_expected:
            is_expected = False
            link.post(messages.Started())
        async with turn:
            if not has_left:
                with contextlib.suppress(LinkLost):
                    event = await link.receive()
                    assert isinstance(event, messages.Event)
                    has_left = event.message["type"] == gone["type"]
                    return event.message
            has_left = True
            return gone

    async def send(message: Any) -> None:
        try:
            await link.send(messages.Event(message))
        except LinkLost:
            if scope["type"] == "websocket":  # As uvicorn has it, which drops what is sent over HTTP.
                raise ConnectionResetError from None

    scope = request.scope | {
        "headers": list(map(tuple, request.scope["headers"])),
        "state": {OPENING: opening},
    }
    await app(scope, receive, send)


async def _pass_on(link: Link, scope: Any, receive: Any, send: Any) -> None:
    async def inwards() -> None:
        if headers.values(scope["headers"], b"expect"):  # Reading would tell the client to send its body.
            await is_wanted.wait()
        with contextlib.suppress(LinkLost):  # The other direction says so.
            while True:
                await link.send(messages.Event(message := await receive()))
                if message["type"].endswith(".disconnect"):
                    break
        await asyncio.Future()

    async def outwards() -> None:
        while not isinstance(event := await link.receive(), messages.Done):
            if not isinstance(event, messages.Event):
                is_wanted.set()
                continue
            if "headers" in event.message:
                event.message["headers"] = list(map(tuple, event.message["headers"]))
            try:
                await send(event.message)
            except (OSError, RuntimeError):  # The client has left. The other host is still to hear how.
                return await asyncio.sleep(LAST_WORDS)

    is_wanted = asyncio.Event()
    link.post(messages.Web({key: scope[key] for key in PASSED_ON if key in scope}))
    await first_of(outwards(), inwards())
