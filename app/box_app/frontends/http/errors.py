"""Turns what a request raises into the API's error answer."""

import asyncio
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    LitestarException,
    SerializationException,
)

from box_app.base.error_mapping import explain
from box_app.frontends.http.gate import Serving
from box_app.frontends.http.responses import Sender, headers_of, refuse, reported
from box_client import errors
from box_client.types import ErrorBody

SHUTTING_DOWN = "The service is shutting down. What was asked for may still have been done."

log = structlog.get_logger()


async def logging_breaks(app: Serving, scope: Any, receive: Any, send: Any) -> None:
    try:
        await app(scope, receive, send)
    except LitestarException as error:  # The answer had begun, so all that is left is to break it off.
        log.warning("answer broke off", cause=str(explain(_unwrapped(error))))


async def until_shutdown(app: Serving, scope: Any, receive: Any, send: Any) -> None:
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


def respond_to(request: Request[Any, Any, Any], error: Exception) -> Response[ErrorBody]:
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
