"""What a browser is answered when it has opened a login link."""

import html
from typing import Any

from box_app.config.domain import Domain
from box_app.facade.types import URL_LOGIN_LIFETIME, UrlLogin
from box_app.frontends.http.responses import respond
from box_app.frontends.urls import filtering


async def welcome(login: UrlLogin, domain: Domain, scope: Any, send: Any) -> None:
    if login.is_for_a_page and "." not in domain.name:
        # Each name under localhost is a site of its own, and browsers send no other cookie between sites.
        reach = "SameSite=None; Secure; Partitioned"
    else:
        reach = "SameSite=Lax" + "; Secure" * (domain.scheme == "https")
    attributes = f"Path=/; Max-Age={URL_LOGIN_LIFETIME}; HttpOnly; {reach}"
    cookie = filtering.COOKIE + f"={login.cookie}; {attributes}".encode()
    headers = [(b"set-cookie", cookie), (b"cache-control", b"no-store")]
    if login.is_for_a_page:
        await respond(scope, send, 204, headers, b"")
    elif login.further_links:
        # The refresh waits for the images, each of which sets the cookie of its own URL.
        images = "".join(f'<img hidden alt="" src="{html.escape(link)}">' for link in login.further_links)
        page = f'<!doctype html><meta http-equiv="refresh" content="0; url=/"><title>Box</title>{images}'
        await respond(scope, send, 200, [*headers, (b"content-type", b"text/html")], page.encode())
    else:
        await respond(scope, send, 303, [*headers, (b"location", b"/")], b"")
