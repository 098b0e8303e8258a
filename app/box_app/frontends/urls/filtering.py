"""Which headers pass between a client and a box. Box's own credentials never do."""

import re
from collections.abc import Iterable

from box_app.facade.types import TOKEN_PATTERN
from box_app.frontends.http.headers import TRAFFIC_PASS, Headers, cookies, values

COOKIE = b"box_login"
# For a server in the box that needs Authorization for itself.
TOKEN_HEADER = b"x-box-token"
HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
NOT_FOR_THE_BOX = {
    TOKEN_HEADER,
    TRAFFIC_PASS,
    b"proxy-authorization",
    b"proxy-connection",
    b"expect",
    b"forwarded",
}
TOKEN = re.compile(TOKEN_PATTERN.encode())


def login_cookies(headers: Headers) -> list[str]:
    return cookies(headers, COOKIE.decode())


def inwards(headers: Headers, scheme: str, client: str) -> Headers:
    kept = []
    for name, value in _end_to_end(headers):
        if name == b"cookie":
            value = b";".join(each for each in value.split(b";") if not _is_login(each)).strip()
        is_ours = name in NOT_FOR_THE_BOX or name.startswith(b"x-forwarded-") or TOKEN.search(value)
        if not is_ours and (value or name != b"cookie"):
            kept.append((name, value))
    return [
        *kept,
        (b"x-forwarded-for", client.encode()),
        (b"x-forwarded-proto", scheme.encode()),
        (b"x-forwarded-host", dict(headers)[b"host"]),
    ]


def outwards(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """A box's cookies are for its own origin alone."""
    kept = []
    for name, value in _end_to_end(list(headers)):
        if name == b"set-cookie":
            if _is_login(value):
                continue
            value = re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value)
        if name != b"date":  # The service's server adds its own.
            kept.append((name, value))
    return kept


def _end_to_end(headers: Headers) -> Headers:
    named = {
        each.strip().lower().encode("latin-1")
        for value in values(headers, b"connection")
        for each in value.split(",")
    }
    unwanted = HOP_BY_HOP | named - {b"host", b"content-length"}
    if values(headers, b"transfer-encoding"):
        unwanted.add(b"content-length")
    return [(name, value) for name, value in headers if name not in unwanted]


def _is_login(cookie: bytes) -> bool:
    return cookie.partition(b"=")[0].strip() == COOKIE
