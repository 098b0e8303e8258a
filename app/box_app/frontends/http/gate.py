"""What every HTTP request and WebSocket passes: who is asking, and whether they may.

A route states what it takes with `needs=ROLE`, and `inside=True` if a box may call it about itself. One that
states nothing is the operator's alone.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

from litestar.types import ASGIApp

from box_app.daemon.service import Service
from box_app.frontends.http import browser, current, headers, validation
from box_app.frontends.http.current import asking
from box_app.frontends.http.responses import Sender, refuse
from box_app.frontends.http.timeouts import Exchange
from box_app.identity import tokens
from box_app.identity.callers import Caller
from box_client.errors import BoxError, Overloaded, Stalled, Unauthorized

OWN_BOX = "/v1/boxes/_self"
OPEN_PATHS = re.compile(r"/healthz|/schema/openapi\.json|/|/console/[^/]+|/v1/console/login")
UNAUTHORIZED = (
    "The token is missing, wrong, revoked or expired. Send `Authorization: Bearer TOKEN`; "
    "`box token create NAME` makes one."
)
STALLED = "The request's body stopped coming for longer than BOX_STALL_LIMIT."
LOGGED_OUT = "This log-in has ended, or its token was revoked or has expired."

Serving = Callable[[Any, Any, Any], Awaitable[None]]


def address_of(scope: Any) -> str:
    return str(scope["client"][0]) if scope.get("client") else "nowhere"


def token_caller(service: Service, scope: Any, token: str) -> Caller | None:
    address, digest = address_of(scope), tokens.digest(token)
    return service.login_throttle.attempt(
        address, digest, lambda: service.credentials.token_caller(service.tokens.with_digest(digest), address)
    )


def console_caller(service: Service, scope: Any, token_digest: str | None) -> Caller | None:
    token = service.tokens.with_digest(token_digest or "")
    return service.credentials.token_caller(token, f"the console at {address_of(scope)}")


async def authenticate(service: Service, app: Serving, scope: Any, receive: Any, send: Any) -> None:
    caller: Caller | None
    if_shut_out = UNAUTHORIZED
    try:
        if box := scope["state"].get("inside"):
            box.require_present()
            scope["path"] = re.sub(rf"^{OWN_BOX}(?=/|$)", f"/v1/boxes/{box.name}", scope["path"])
            caller = service.credentials.inside_caller(box)
        elif OPEN_PATHS.fullmatch(scope["path"]):
            caller = Caller(f"anyone from {address_of(scope)}, at the API")
        elif offered := browser.offered_logins(scope):
            browser.require_own_page(scope)
            if_shut_out = LOGGED_OUT
            if not (caller := console_caller(service, scope, service.console_logins.token_behind(offered))):
                raise Unauthorized(LOGGED_OUT)
        else:
            token = next(headers.bearer_tokens(scope["headers"]), "")
            if (caller := token_caller(service, scope, token) if token else None) is None:
                raise Unauthorized(UNAUTHORIZED)
    except BoxError as error:
        return await refuse(scope, send, error)

    def is_let_in() -> bool:
        driven = None if scope.get("method") == "GET" else scope.get("path_params", {}).get("name")
        return service.credentials.still_reaches(caller, driven)

    await serve_as(service, caller, is_let_in, app, scope, receive, send, if_shut_out)


async def serve_as(
    service: Service,
    caller: Caller,
    is_let_in: Callable[[], bool],
    app: Serving,
    scope: Any,
    receive: Any,
    send: Any,
    if_shut_out: str = UNAUTHORIZED,
) -> None:
    """Breaks off if the caller stalls, or loses the right meanwhile."""

    def end() -> None:
        if not lifetime.expired():
            lifetime.reschedule(0)

    current.begin(caller)
    exchange = Exchange(scope, receive, answer := Sender(send), service.stall_limit, end)
    with contextlib.ExitStack() as place, contextlib.suppress(TimeoutError):
        try:
            place.enter_context(service.request_limits.admitting(caller))
        except Overloaded as error:
            return await refuse(scope, send, error)
        async with asyncio.timeout(None) as lifetime:
            with service.credentials.watching(caller, end, is_let_in):
                await app(scope, exchange.receive, exchange.send)
    if lifetime.expired() and not answer.has_begun:
        await refuse(scope, send, Stalled(STALLED) if exchange.has_stalled else Unauthorized(if_shut_out))


def authorizing(service: Service) -> Callable[..., ASGIApp]:
    """Middleware, since a guard could not give a WebSocket an HTTP answer."""

    def wrap(app: ASGIApp) -> ASGIApp:
        async def authorize(scope: Any, receive: Any, send: Any) -> None:
            try:
                _check(service, scope)
                validation.check_query(scope)
            except BoxError as error:
                return await refuse(scope, send, error)
            await app(scope, receive, send)

        return authorize

    return wrap


def _check(service: Service, scope: Any) -> None:
    caller, stated = asking(), scope["route_handler"].opt
    name = scope["path_params"].get("name")
    is_about_itself = caller.inside and stated.get("inside") and str(name).lower() == caller.inside.name
    if OPEN_PATHS.fullmatch(scope["path"]) or (is_about_itself and name is not None):
        return
    if "needs" in stated:
        service.credentials.admit(caller, stated["needs"], name)
    else:
        caller.require_operator()
