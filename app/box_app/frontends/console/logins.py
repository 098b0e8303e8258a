"""Routes for logging in to the console. Beyond these, it uses the API as any client does."""

from typing import Any

from litestar import Request, Response, get, post
from msgspec import Struct

from box_app.daemon.service import Service
from box_app.frontends.http import browser, gate
from box_app.frontends.http.current import asking
from box_app.identity.callers import Caller
from box_client import types
from box_client.errors import Forbidden, Invalid, Unauthorized

SPENT = "This link has been used, or is too old. `box console` makes another."
WRONG = "That token is wrong, revoked or expired. `box token create NAME` makes one."


class LogIn(types.Request):
    code: str | None = None
    token: str | None = None


class Key(Struct):
    key: str


class Identity(Struct):
    token: str
    role: types.Role
    boxes: list[str] | None


@post("/v1/console/code", needs="read")
async def console_code(service: Service) -> types.ConsoleCode:
    """Opening `/#code=CODE` logs one browser in to the console, with the caller's scope."""
    return service.console_logins.new_code(_token_digest(asking()))


@post("/v1/console/login", status_code=200, include_in_schema=False)
async def log_in(service: Service, request: Request[Any, Any, Any], data: LogIn) -> Response[Key]:
    _require_outside(asking())
    browser.require_own_page(request.scope)
    if (data.code is None) == (data.token is None):
        raise Invalid("Give either a code or a token.")
    if data.code is not None:
        caller = gate.console_caller(service, request.scope, service.console_logins.redeem(data.code))
    else:
        caller = gate.token_caller(service, request.scope, (data.token or "").strip())
    if caller is None:
        raise Unauthorized(WRONG if data.code is None else SPENT)
    halves = await service.console_logins.begin(_token_digest(caller))
    return Response(Key(halves.key), cookies=[browser.cookie(request.scope, halves.cookie)])


@post("/v1/console/logout", status_code=204, needs="read", include_in_schema=False)
async def log_out(service: Service, request: Request[Any, Any, Any]) -> Response[None]:
    if offered := browser.offered_logins(request.scope):
        await service.console_logins.end(offered)
    return Response(None, cookies=[browser.cookie(request.scope, "")])


@get("/v1/console/identity", needs="read", include_in_schema=False)
async def identity(service: Service) -> Identity:
    if (token := service.tokens.with_digest(_token_digest(asking()))) is None:
        raise Unauthorized(WRONG)
    return Identity(token.name, token.scope.role, token.scope.boxes)


def _token_digest(caller: Caller) -> str:
    _require_outside(caller)
    assert caller.id
    return caller.id


def _require_outside(caller: Caller) -> None:
    if caller.inside:
        raise Forbidden("A box cannot log in to the console.")


ROUTES = [console_code, log_in, log_out, identity]
