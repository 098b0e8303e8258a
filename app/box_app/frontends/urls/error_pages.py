"""Shows a browser a page where a program gets Box's error as JSON. The box's own answers are left alone."""

import html
import re
from typing import Any

import msgspec

from box_app.frontends.http import headers
from box_app.frontends.http.responses import respond
from box_client.types import ErrorBody

# Marks the start of an answer that the server in the box gave. It passes between a fleet's hosts too.
FROM_THE_BOX = "from_the_box"
HEADERS = [
    (b"content-type", b"text/html; charset=utf-8"),
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
# What happened and what to do, by the error's code. A visitor may be anyone, so none of it names a box.
EXPLANATIONS = {
    "not_listening": (
        "Nothing is listening here",
        "The box is running, but no server in it answers on that port. If it is yours, start its server, or "
        "lead the URL to another port with `box url NAME --port PORT`. Then reload this page.",
    ),
    "unauthorized": (
        "You are not logged in to this URL",
        "If the box is yours, press Open URL on its page in the console. If not, ask its owner for a link.",
    ),
    "forbidden": ("You may not open this URL", "Ask the box's owner for access."),
    "not_found": ("There is no such box", "Check the address. The box may have been renamed or deleted."),
    "vm_failed": (
        "The box did not answer",
        "Reload this page. If that does not help, `box events NAME` and its server's log may say why.",
    ),
    "paused": ("This sandbox is paused", "Resume it, and reload this page."),
    "unreachable": ("The box cannot be reached", "Wait a moment, and reload this page."),
    "no_memory": (
        "There is no room to wake the box",
        "Reload this page once other boxes have gone to sleep.",
    ),
    "overloaded": ("The service is too busy", "Wait a moment, and reload this page."),
    "too_many_attempts": ("There have been too many failed logins", "Wait a minute, and reload this page."),
}
OTHERWISE = (
    "This page cannot be shown",
    "Reload it. If that does not help, tell the box's owner what it says.",
)
PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>
body {{ max-width: 36rem; margin: 14vh auto; padding: 0 20px; font: 16px/1.5 system-ui, sans-serif; }}
body {{ overflow-wrap: anywhere; }}
h1 {{ font-size: 1.5rem; }}
small {{ opacity: 0.7; }}
</style>
<h1>{title}</h1>
<p>{message}</p>
<p>{advice}</p>
<small>Box · {status} {code}</small>
</html>
"""


def explaining(scope: Any, send: Any) -> Any:
    """Gives the `send` for a request to a box's URL."""
    if scope["type"] != "http" or not _wants_a_page(scope):
        return send
    held: Any = None

    async def send_or_explain(message: Any) -> None:
        nonlocal held
        if message.get("status", 0) >= 400 and not message.get(FROM_THE_BOX):
            held = message
            return
        start, held = held, None
        if start and (error := _error_in(message)):
            kept = [pair for pair in start["headers"] if not pair[0].startswith(b"content-")]
            return await respond(scope, send, start["status"], kept + HEADERS, _page(start["status"], error))
        if start:
            await send(start)
        await send(message)

    return send_or_explain


def _wants_a_page(scope: Any) -> bool:
    """Whether it asks for HTML by name, and not for JSON first."""
    for offer in ",".join(headers.values(scope["headers"], b"accept")).lower().split(","):
        kind, _, parameters = offer.replace(" ", "").partition(";")
        if kind in ("text/html", "application/json") and not re.fullmatch(r"q=0(\.0*)?", parameters):
            return kind == "text/html"
    return False


def _error_in(message: Any) -> ErrorBody | None:
    try:
        return msgspec.json.decode(message.get("body", b""), type=ErrorBody)
    except msgspec.DecodeError:
        return None


def _page(status: int, error: ErrorBody) -> bytes:
    title, advice = EXPLANATIONS.get(error.error, OTHERWISE)
    texts = {"title": title, "message": error.message, "advice": advice, "code": error.error}
    return PAGE.format(status=status, **{name: _marked_up(text) for name, text in texts.items()}).encode()


def _marked_up(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
