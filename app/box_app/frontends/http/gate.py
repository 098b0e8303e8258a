"""What every HTTP request and WebSocket passes: it finds the caller, and breaks off if that loses its right.

What a caller may do is for the facade to decide. The gate only asks it early, so that no body is read and no
WebSocket accepted for a caller who will be refused. For that, a route names the call that it makes with
`needs=`, or gives a `Rule`, and calls the box in its path `name`. One that states nothing is the operator's.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from box_app.facade import Facade
from box_app.facade.guard import Rule, rule_of
from box_app.facade.types import Caller
from box_app.frontends.http import browser, headers, validation
from box_app.frontends.http.dependencies import caller_of
from box_app.frontends.http.responses import Sender, refuse
from box_app.frontends.http.timeouts import Exchange
from box_client.errors import BoxError, Stalled, Unauthorized

OPEN_PATHS = re.compile(r"/healthz|/schema/openapi\.json|/|/console/([a-z]+/)?[^/]+|/v1/console/login")
UNAUTHORIZED = (
    "The token is missing, wrong, revoked or expired. Send `Authorization: Bearer TOKEN`; "
    "`box token create NAME` makes one."
)
STALLED = "The request's body stopped coming for longer than BOX_STALL_LIMIT."
LOGGED_OUT = "This login has ended, or its token was revoked or has expired."

Serving = Callable[[Any, Any, Any], Awaitable[None]]


def address_of(scope: Any) -> str:
    return str(scope["client"][0]) if scope.get("client") else "nowhere"


class Gate:
    def __init__(self, facade: Facade, stall_limit: float) -> None:
        self._access = facade.access
        self._stall_limit = stall_limit

    async def authenticate(self, app: Serving, scope: Any, receive: Any, send: Any) -> None:
        """By a bearer token, or by the console's login."""
        try:
            caller, if_shut_out = self._identify(scope)
            if caller is None and await self._access.catch_up():
                caller, if_shut_out = self._identify(scope)
            if caller is None:
                if any(headers.bearer_tokens(scope["headers"])):
                    self._access.note_failed_login(address_of(scope), "the API")
                raise Unauthorized(if_shut_out)
        except BoxError as error:
            return await refuse(scope, send, error)
        await self.serve_as(caller, app, scope, receive, send, if_shut_out)

    async def serve_as(
        self,
        caller: Caller,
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

        scope["user"] = caller
        exchange = Exchange(scope, receive, answer := Sender(send), self._stall_limit, end)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as lifetime:
                with contextlib.ExitStack() as connection:
                    try:
                        connection.enter_context(self._access.connection(caller, end))
                    except BoxError as error:
                        return await refuse(scope, send, error)
                    await app(scope, exchange.receive, exchange.send)
        if lifetime.expired() and not answer.has_begun:
            await refuse(scope, send, Stalled(STALLED) if exchange.has_stalled else Unauthorized(if_shut_out))

    def _identify(self, scope: Any) -> tuple[Caller | None, str]:
        """With what to say if there is none, or if it is shut out later."""
        address = address_of(scope)
        if OPEN_PATHS.fullmatch(scope["path"]):
            return self._access.stranger(address), UNAUTHORIZED
        if offered := browser.offered_logins(scope):
            browser.require_own_page(scope)
            return self._access.by_console_login(offered, address), LOGGED_OUT
        token = next(headers.bearer_tokens(scope["headers"]), "")
        return self._access.by_token(token, address) if token else None, UNAUTHORIZED

    def refusing_early(self, app: ASGIApp) -> ASGIApp:
        """Middleware, since one of Litestar's guards could not give a WebSocket an HTTP answer."""

        async def check(scope: Any, receive: Any, send: Any) -> None:
            try:
                if not OPEN_PATHS.fullmatch(scope["path"]):
                    rule = rule_for(scope["route_handler"])
                    name = scope["path_params"]["name"] if rule.names_box else None
                    self._access.check_early(caller_of(scope), rule, name)
                validation.check_query(scope)
            except BoxError as error:
                return await refuse(scope, send, error)
            await app(scope, receive, send)

        return check


def rule_for(handler: BaseRouteHandler) -> Rule:
    """With `outside_only=True`, a box cannot use the route about itself, even if it may make the call."""
    needs = handler.opt.get("needs", Rule("operator"))
    rule = needs if isinstance(needs, Rule) else rule_of(needs)
    return replace(rule, inside=False) if handler.opt.get("outside_only") else rule
