"""The HTTP application: its routes, who may call them, and how errors look."""

import asyncio
from functools import partial
from typing import Any

import structlog
from litestar import Litestar, Request, Response
from litestar.di import Provide
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    LitestarException,
    SerializationException,
)
from litestar.types import ASGIApp, Receive, Send

from box_app.base.error_mapping import explain
from box_app.base.spools import Spools
from box_app.daemon.service import Service
from box_app.frontends import sprites
from box_app.frontends.console import logins, pages
from box_app.frontends.http import gate, headers, spooling, validation
from box_app.frontends.http.current import asking
from box_app.frontends.http.responses import Sender, headers_of, refuse, reported
from box_app.frontends.mcp.endpoint import WithMcp
from box_app.frontends.rest import (
    boxes,
    checkpoints,
    credentials,
    events,
    exec,
    files,
    host,
    images,
    network,
    ports,
    services,
    sessions,
    wakes,
)
from box_app.frontends.rest.schema import openapi_config
from box_app.frontends.urls import endpoint as urls
from box_client import errors
from box_client.types import ErrorBody

ROUTE_MODULES = (
    host,
    credentials,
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
    images,
    sprites,
    logins,
    pages,
)
MAX_BODY = 2 << 20
SHUTTING_DOWN = "The service is shutting down. What was asked for may still have been done."

log = structlog.get_logger()


def create_app(service: Service, spools: Spools) -> ASGIApp:
    def respond_to(request: Request[Any, Any, Any], error: Exception) -> Response[ErrorBody]:
        if isinstance(error, errors.Forbidden):
            service.credentials.note_refusal(asking(), request.path_params.get("name"), error)
        return _respond_to(request, error)

    app = Litestar(
        [route for module in ROUTE_MODULES for route in module.ROUTES],
        middleware=[gate.authorizing(service)],
        before_request=validation.check_body,
        dependencies={
            "service": Provide(lambda: service, sync_to_thread=False),
            "spools": Provide(lambda: spools, sync_to_thread=False),
        },
        exception_handlers={Exception: respond_to, 500: respond_to},
        request_max_body_size=MAX_BODY,
        logging_config=None,
        openapi_config=openapi_config(),
    )

    async def guarded(scope: Any, receive: Receive, send: Send) -> None:
        name = service.domain.box_named_by("".join(headers.values(scope["headers"], b"host")))
        if name is not None and "inside" not in scope["state"]:
            return await urls.serve(service, name, scope, receive, send)
        try:
            await gate.authenticate(service, served, scope, receive, send)
        except LitestarException as error:  # The answer had begun, so all that is left is to break it off.
            log.warning("answer broke off", cause=str(explain(_unwrapped(error))))

    served = WithMcp(partial(spooling.spooling, spools, app), guarded, MAX_BODY)
    return partial(_until_shutdown, guarded)


async def _until_shutdown(app: gate.Serving, scope: Any, receive: Any, send: Any) -> None:
    """uvicorn cancels what is under way as it stops, and would report that as the application's failure."""
    answer = Sender(send)
    try:
        await app(scope, receive, answer)
    except asyncio.CancelledError:
        if not answer.has_begun:
            await refuse(scope, send, errors.Unreachable(SHUTTING_DOWN))


def _unwrapped(error: BaseException) -> BaseException:
    """Litestar wraps it once for each layer of middleware."""
    return _unwrapped(error.__cause__) if type(error) is LitestarException and error.__cause__ else error


def _respond_to(request: Request[Any, Any, Any], error: Exception) -> Response[ErrorBody]:
    if isinstance(error, HTTPException) and error.status_code == 405:
        body = ErrorBody("method_not_allowed", f"{request.url.path} does not take {request.method}.")
        return Response(body, status_code=405)
    explained = _explain(request, error)
    return Response(reported(explained), status_code=explained.status, headers=headers_of(explained))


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
