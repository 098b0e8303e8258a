"""What a browser's request says about its login, and about the page that sent it."""

from typing import Any
from urllib.parse import parse_qs

from litestar.datastructures import Cookie

from box_app.facade.types import CONSOLE_LOGIN_LIFETIME, ConsoleLogin
from box_app.frontends.http import headers
from box_client.errors import Forbidden

KEY_HEADER = b"x-box-console"
# A page cannot give a WebSocket a header.
KEY_PARAMETER = "console_key"
COOKIE_PATH = "/v1/"


def offered_logins(scope: Any) -> list[ConsoleLogin]:
    """Several if a neighbouring site has planted a cookie of the same name."""
    keys = headers.values(scope["headers"], KEY_HEADER)
    if scope["type"] == "websocket":
        keys = parse_qs(scope["query_string"].decode("latin-1")).get(KEY_PARAMETER, [])
    if not keys or not scope["path"].startswith(COOKIE_PATH):
        return []
    return [ConsoleLogin(value, keys[0]) for value in headers.cookies(scope["headers"], _cookie_name(scope))]


def require_own_page(scope: Any) -> None:
    """SameSite is not enough: a box's URL can be the same site, and so is every other port of this host."""
    origin, site, host = (_header(scope, name) for name in (b"origin", b"sec-fetch-site", b"host"))
    if site not in ("", "same-origin") or origin not in ("", f"http://{host}", f"https://{host}"):
        raise Forbidden(
            "Only the console's own page can use its login. A proxy must pass the Host header on unchanged."
        )


def cookie(scope: Any, value: str) -> Cookie:
    """An empty value removes it."""
    return Cookie(
        key=_cookie_name(scope),
        value=value,
        path=COOKIE_PATH,
        max_age=int(CONSOLE_LOGIN_LIFETIME.total_seconds()) if value else 0,
        httponly=True,
        samesite="strict",
        secure=scope["scheme"] == "https" or _header(scope, b"origin").startswith("https:"),
    )


def _cookie_name(scope: Any) -> str:
    """Services on two ports of one host would otherwise overwrite each other's."""
    port = _header(scope, b"host").rpartition(":")[2]
    return f"box_console_{port}" if port.isascii() and port.isdigit() else "box_console"


def _header(scope: Any, name: bytes) -> str:
    return ",".join(headers.values(scope["headers"], name))
