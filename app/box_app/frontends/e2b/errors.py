"""Box's errors, in the forms in which E2B's clients read them."""

from typing import Any, Literal

import msgspec

from box_app.frontends.e2b.frames import STREAM_TYPE, last_frame
from box_app.frontends.http.responses import respond
from box_client.errors import BoxError
from box_client.types import ErrorBody

# About a sandbox; or into one, as plain HTTP, or as one of Connect's two kinds of call.
Form = Literal["api", "plain", "unary", "stream"]

WRONG_KEY = "E2B_API_KEY must be a token of this service. `box token create NAME --json` gives its `e2b_key`."
CONNECT_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    413: "invalid_argument",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    504: "deadline_exceeded",
}


class Unsupported(BoxError):
    code, status = "unsupported", 501

    def __init__(self, what: str, instead: str) -> None:
        super().__init__(f"Box does not support {what}. {instead}")


class Gone(BoxError):
    code, status = "sandbox_gone", 502

    def __init__(self, name: str) -> None:
        # Clients look for the words "was not found".
        super().__init__(f"The sandbox {name[:80]} was not found running. It is paused, or has been deleted")


class AlreadyPaused(BoxError):
    code, status = "already_paused", 409


class DeadlineExceeded(BoxError):
    code, status = "deadline_exceeded", 504


def status_of(form: Form, code: str, status: int) -> int:
    """Clients take a 409 for "that has been done already", and a 502 from a sandbox for its end."""
    if status == 409 and code not in (AlreadyPaused.code, "name_taken"):
        return 503 if form == "api" else 429
    return 500 if status == 502 and form != "api" and code != Gone.code else status


def in_connects_form(code: str, status: int, message: str) -> dict[str, str]:
    return {"code": CONNECT_CODES.get(status_of("unary", code, status), "internal"), "message": message}


class Translator:
    """A request's `send`. The gate, the router and other hosts all give errors in Box's own form."""

    def __init__(self, form: Form, scope: Any, send: Any) -> None:
        self._form: Form = form
        self._scope = scope
        self._send = send
        self._start: Any = None
        self._body = b""

    async def __call__(self, message: Any) -> None:
        if message["type"] == "http.response.start" and message["status"] >= 400:
            self._start = message
        elif self._start is None:
            await self._send(message)
        else:
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                await self._refuse(msgspec.json.decode(self._body, type=ErrorBody))

    async def _refuse(self, error: ErrorBody) -> None:
        status, kind = status_of(self._form, error.error, self._start["status"]), b"application/json"
        message = WRONG_KEY if self._form == "api" and status == 401 else error.message
        if self._form == "stream":
            status, kind = 200, STREAM_TYPE
            body = last_frame(in_connects_form(error.error, self._start["status"], message))
        elif self._form == "unary":
            body = msgspec.json.encode(in_connects_form(error.error, self._start["status"], message))
        else:
            body = msgspec.json.encode({"code": status, "message": message})
        kept = [each for each in self._start["headers"] if not each[0].startswith(b"content-")]
        await respond(self._scope, self._send, status, [*kept, (b"content-type", kind)], body)
