"""Routes for logging in to the console. Beyond these, it uses the API as any client does."""

from typing import Any

from litestar import Request, Response, get, post
from litestar.params import JSONBody
from msgspec import Struct

from box_app.facade.credentials import CredentialCalls
from box_app.frontends.http import browser, gate
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types


class LogIn(types.Request):
    code: str | None = None
    token: str | None = None


class Key(Struct):
    key: str


class Identity(Struct):
    token: str
    role: types.Role
    boxes: list[str] | None


@post("/v1/console/code", needs=CredentialCalls.console_code)
async def console_code(facade: FacadeDep, caller: CallerDep) -> types.ConsoleCode:
    """Opening `/#code=CODE` logs one browser in to the console, with the caller's scope."""
    return await facade.credentials.console_code(caller)


@post("/v1/console/login", status_code=200, include_in_schema=False)
async def log_in(
    facade: FacadeDep, caller: CallerDep, request: Request[Any, Any, Any], data: JSONBody[LogIn]
) -> Response[Key]:
    browser.require_own_page(request.scope)
    address = gate.address_of(request.scope)
    login = await facade.access.log_in_to_console(caller, address, code=data.code, token=data.token)
    return Response(Key(login.key), cookies=[browser.cookie(request.scope, login.cookie)])


@post(
    "/v1/console/logout", status_code=204, include_in_schema=False, needs=CredentialCalls.log_out_of_console
)
async def log_out(facade: FacadeDep, caller: CallerDep, request: Request[Any, Any, Any]) -> Response[None]:
    if offered := browser.offered_logins(request.scope):
        await facade.credentials.log_out_of_console(caller, offered)
    return Response(None, cookies=[browser.cookie(request.scope, "")])


@get("/v1/console/identity", include_in_schema=False, needs=CredentialCalls.console_identity)
async def identity(facade: FacadeDep, caller: CallerDep) -> Identity:
    token = await facade.credentials.console_identity(caller)
    return Identity(token.name, token.role, token.boxes)


ROUTES = [console_code, log_in, log_out, identity]
