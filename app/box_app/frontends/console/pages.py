"""Serves the console's files. They hold no secret, so they need no log-in."""

from pathlib import Path

from litestar import Response, get

from box_app.daemon.service import Service
from box_client.errors import NotFound

STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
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
    return _answer("index.html", STATIC["index.html"].read_bytes())


@get("/console/{file:str}", include_in_schema=False, sync_to_thread=True)
def static(service: Service, file: str) -> Response[bytes]:
    content = STATIC[file].read_bytes() if file in STATIC else service.xterm.files.get(file)
    if content is None:
        raise NotFound(f"The console has no file {file[:80]!r}.")
    return _answer(file, content)


def _answer(name: str, content: bytes) -> Response[bytes]:
    return Response(content, media_type=MEDIA_TYPES[Path(name).suffix], headers=HEADERS)


ROUTES = [index, static]
