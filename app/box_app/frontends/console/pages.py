"""Serves the console's files. They hold no secret, so they need no login."""

from pathlib import Path

from litestar import Response, get
from litestar.params import FromPath

from box_client.errors import NotFound

MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Building or installing Box makes the folder `xterm`: see deploy/xterm.
STATIC = {
    f"/{path.relative_to(folder)}": path
    for folder in map(Path(__file__).with_name, ("static", "xterm"))
    for path in folder.rglob("*")
    if path.suffix in MEDIA_TYPES
}
POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self' 'unsafe-inline'",  # xterm.js writes its own style sheets.
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these the browser refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "content-security-policy": "; ".join(POLICY),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@get("/", include_in_schema=False, sync_to_thread=True)
def index() -> Response[bytes]:
    return _answer("/index.html")


@get("/console/{file:path}", include_in_schema=False, sync_to_thread=True)
def static(file: FromPath[str]) -> Response[bytes]:
    if file not in STATIC:
        raise NotFound(f"The console has no file {file[:80]!r}.")
    return _answer(file)


def _answer(name: str) -> Response[bytes]:
    path = STATIC[name]
    return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix], headers=HEADERS)


ROUTES = [index, static]
