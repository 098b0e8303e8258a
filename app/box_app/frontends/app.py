"""The HTTP application, which passes each request to the front end that it is for."""

from functools import partial
from typing import Any

from litestar import Litestar
from litestar.types import ASGIApp, Receive, Send

from box_app.base.spools import Spools
from box_app.config.settings import Settings
from box_app.facade import Facade
from box_app.frontends import console, e2b, guest_api, rest, sprites
from box_app.frontends.e2b.endpoint import E2B, is_for_e2b, is_into_a_sandbox, sandbox_at
from box_app.frontends.http import dependencies, errors, forwarding, headers, spooling, validation
from box_app.frontends.http.gate import Gate
from box_app.frontends.http.responses import refuse
from box_app.frontends.mcp.endpoint import WithMcp
from box_app.frontends.rest.schema import openapi_config
from box_app.frontends.urls.endpoint import BoxUrls
from box_client.errors import BoxError

MAX_BODY = 2 << 20


def create_app(facade: Facade, settings: Settings, spools: Spools) -> ASGIApp:
    gate = Gate(facade, settings.stall_limit)
    routes = partial(errors.logging_breaks, partial(spooling.spooling, spools, create_router(facade, gate)))
    # MCP's tools call the routes with the request's token. A box has none, so it gets only the routes.
    with_mcp = WithMcp(routes, partial(gate.authenticate, routes), MAX_BODY)
    urls = BoxUrls(facade, gate, settings.domain)
    sandboxes = E2B(facade, gate, routes)

    async def dispatch(scope: Any, receive: Receive, send: Send) -> None:
        host = "".join(headers.values(scope["headers"], b"host"))
        if guest_api.is_from_a_box(scope):
            await guest_api.serve(facade, gate, routes, scope, receive, send)
        elif (opening := forwarding.opening_of(scope)) and opening.caller:
            try:
                caller = await facade.access.by_host(opening.caller)
            except BoxError as error:
                return await refuse(scope, send, error)
            serving = sandboxes.serve_here if is_into_a_sandbox(scope) else routes
            await gate.serve_as(caller, serving, scope, receive, send)
        elif opening:
            await urls.serve_passed_on(opening.box or "", scope, receive, send)
        elif (label := settings.domain.label_in(host)) is not None:
            if name := sandbox_at(label, scope):
                return await sandboxes.serve(scope, receive, send, name)
            await urls.serve(label, scope, receive, send)
        elif is_for_e2b(scope):
            await sandboxes.serve(scope, receive, send)
        else:
            await gate.authenticate(with_mcp, scope, receive, send)

    return partial(errors.until_shutdown, dispatch)


def create_router(facade: Facade, gate: Gate) -> Litestar:
    routing = [partial(forwarding.routing, facade)] if facade.routing.is_in_a_fleet else []
    return Litestar(
        [*rest.ROUTES, *sprites.ROUTES, *e2b.ROUTES, *console.ROUTES],
        middleware=[*routing, gate.refusing_early],
        before_request=validation.check_body,
        dependencies=dependencies.providers(facade),
        exception_handlers={Exception: errors.respond_to, 500: errors.respond_to},
        request_max_body_size=MAX_BODY,
        logging_config=None,
        openapi_config=openapi_config(),
    )
