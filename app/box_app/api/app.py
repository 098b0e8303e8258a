"""The HTTP application: its routes, who may call them, and how errors look."""

from importlib.metadata import version
from typing import Any

import msgspec
import structlog
from litestar import Litestar, Request, Response
from litestar.di import Provide
from litestar.enums import ScopeType
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    LitestarException,
    SerializationException,
)
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Scope, Send

from box_app.api import boxes, checkpoints, exec, files, host
from box_app.failures import explain
from box_app.service import Service
from box_client import errors
from box_client.types import ErrorBody

MAX_BODY = 2 << 20
OPEN_PATHS = ("/healthz", "/schema/openapi.json")
UNAUTHORIZED = (
    "The token is missing or wrong. Send `Authorization: Bearer TOKEN`; `box token create NAME` makes one."
)

log = structlog.get_logger()


def create_app(service: Service) -> ASGIApp:
    app = Litestar(
        [*host.ROUTES, *boxes.ROUTES, *checkpoints.ROUTES, *exec.ROUTES, *files.ROUTES],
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

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        header = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
        scheme, _, token = header.partition(" ")
        if scope["path"] in OPEN_PATHS or (
            scheme.lower() == "bearer" and service.tokens.accepts(token.strip())
        ):
            try:
                await app(scope, receive, send)
            except (
                LitestarException
            ) as error:  # The answer had begun, so all that is left is to break it off.
                log.warning("answer broke off", cause=str(explain(error.__cause__ or error)))
        else:
            await _refuse(scope, send)

    return guarded


async def _refuse(scope: Scope, send: Any) -> None:
    """A WebSocket gets the same HTTP answer, before any upgrade."""
    prefix = "http.response" if scope["type"] == ScopeType.HTTP else "websocket.http.response"
    headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
    body = msgspec.json.encode(ErrorBody(errors.Unauthorized.code, UNAUTHORIZED))
    await send({"type": f"{prefix}.start", "status": errors.Unauthorized.status, "headers": headers})
    await send({"type": f"{prefix}.body", "body": body})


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
