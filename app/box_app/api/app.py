"""The HTTP application: its routes, who may call them, and how errors look."""

import re
from importlib.metadata import version
from typing import Any

import structlog
from litestar import Litestar, Request, Response
from litestar.connection import ASGIConnection
from litestar.di import Provide
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    LitestarException,
    SerializationException,
)
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Send

from box_app import sprites
from box_app.api import (
    boxes,
    checkpoints,
    events,
    exec,
    files,
    host,
    mcp,
    network,
    ports,
    services,
    sessions,
    wakes,
)
from box_app.api.answers import refuse
from box_app.failures import explain
from box_app.service import Service
from box_app.urls import front, headers
from box_client import errors
from box_client.types import ErrorBody

ROUTE_MODULES = (
    host,
    boxes,
    checkpoints,
    exec,
    sessions,
    files,
    services,
    wakes,
    events,
    ports,
    network,
    sprites,
)
MAX_BODY = 2 << 20
OWN_BOX = "/v1/boxes/_self"
OPEN_PATHS = ("/healthz", "/schema/openapi.json")
UNAUTHORIZED = (
    "The token is missing or wrong. Send `Authorization: Bearer TOKEN`; `box token create NAME` makes one."
)

log = structlog.get_logger()


def create_app(service: Service) -> ASGIApp:
    app = Litestar(
        [route for module in ROUTE_MODULES for route in module.ROUTES],
        guards=[_keep_inside],
        dependencies={"service": Provide(lambda: service, sync_to_thread=False)},
        exception_handlers={Exception: _respond_to, 500: _respond_to},
        request_max_body_size=MAX_BODY,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="Box",
            version=version("box"),
            description='Errors are `{"error": CODE, "message": TEXT}`.',
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
            components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
            security=[{"token": []}],
        ),
    )

    async def guarded(scope: Any, receive: Receive, send: Send) -> None:
        state, given = scope["state"], scope["headers"]
        if box := state.get("inside"):
            scope["path"] = re.sub(rf"^{OWN_BOX}(?=/|$)", f"/v1/boxes/{box.name}", scope["path"])
        elif (name := service.domain.box_named_by("".join(headers.values(given, b"host")))) is not None:
            return await front.serve(service, name, scope, receive, send)
        elif scope["path"] not in OPEN_PATHS:
            state["token"] = service.tokens.find(next(headers.bearer_tokens(given), ""))
            if state["token"] is None:
                return await refuse(scope, send, errors.Unauthorized(UNAUTHORIZED))
        try:
            await served(scope, receive, send)
        except LitestarException as error:  # The answer had begun, so all that is left is to break it off.
            log.warning("answer broke off", cause=str(explain(error.__cause__ or error)))

    served = mcp.WithMcp(app, guarded, MAX_BODY)
    return guarded


async def _keep_inside(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """A call from inside a box reaches only the routes marked `inside`, and only for that box."""
    if box := connection.scope["state"].get("inside"):
        box.require_present()
        if not (handler.opt.get("inside") and connection.path_params.get("name", "").lower() == box.name):
            raise errors.Forbidden(
                "From inside, a box reaches only its own checkpoints, holds, wakes and services."
            )


def _respond_to(request: Request[Any, Any, Any], error: Exception) -> Response[ErrorBody]:
    if isinstance(error, HTTPException) and error.status_code == 405:
        body = ErrorBody("method_not_allowed", f"{request.url.path} does not take {request.method}.")
        return Response(body, status_code=405)
    explained = _explain(request, error)
    return Response(ErrorBody(explained.code, str(explained)), status_code=explained.status)


def _explain(request: Request[Any, Any, Any], error: BaseException) -> errors.BoxError:
    if isinstance(error, BaseExceptionGroup):
        return _explain(request, error.exceptions[0])
    if isinstance(error, SerializationException | UnicodeDecodeError | RecursionError):
        return errors.Invalid(f"The body is not valid JSON: {error}")
    if isinstance(error, InternalServerException) and "disconnected" in error.detail:
        return errors.Invalid("The request broke off.")
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        return explain(error)
    if error.status_code == 404:
        return errors.NotFound(f"There is no route {request.url.path}. /schema/openapi.json lists them.")
    if error.status_code == 413:
        return errors.TooLarge("A JSON body may be at most 2 MiB. Send larger data to the files route.")
    if isinstance(error.extra, list):
        faults = (f"{fault.get('key', 'body')}: {fault['message']}" for fault in error.extra)
        return errors.Invalid(f"The request is not valid. {'; '.join(faults)}")
    return errors.Invalid(f"The request is not valid: {error.detail}")
