"""Answers requests to a box's URL. Only one that is let in wakes the box."""

from functools import partial
from typing import Any
from urllib.parse import parse_qs

import structlog

from box_app.auth.url_logins import COOKIE_LIFETIME, LOGIN_PATH
from box_app.base.error_mapping import explain
from box_app.boxes.box import Box
from box_app.daemon.service import Service
from box_app.frontends.http import gate, headers
from box_app.frontends.http.current import asking
from box_app.frontends.http.headers import Headers
from box_app.frontends.http.responses import Sender, refuse, respond
from box_app.frontends.urls import filtering, proxy
from box_app.identity.callers import Caller
from box_app.runtime import ports
from box_client.errors import BoxError, Unauthorized

# The same for a box that is not there, so that nobody learns which names are.
PRIVATE = (
    "This URL is private. Send `Authorization: Bearer TOKEN`, or open the link that "
    "`box url NAME --login` prints."
)
SPENT = "This link has been used, or is too old. `box url NAME --login` prints another."

log = structlog.get_logger()


async def serve(service: Service, name: str, scope: Any, receive: Any, send: Any) -> None:
    box = service.registry.find(name)
    try:
        if scope["path"] == LOGIN_PATH:
            return await _log_in(service, box, scope, send)
        if box and box.record.config.public:
            caller = Caller(f"anyone from {gate.address_of(scope)}")
        elif found := _identify(service, box, scope):
            service.credentials.admit(caller := found, "use", name)
            box = service.registry.get(name, asking().sees)
        else:
            raise Unauthorized(PRIVATE)
    except BoxError as error:
        return await refuse(scope, send, error)

    def is_let_in() -> bool:
        return service.credentials.still_reaches(caller, name) if caller.id else box.record.config.public

    await gate.serve_as(service, caller, is_let_in, partial(_pass_on, service, box), scope, receive, send)


async def _pass_on(service: Service, box: Box, scope: Any, receive: Any, send: Any) -> None:
    answer = Sender(send)
    try:
        passed = filtering.inwards(scope["headers"], service.domain.scheme, gate.address_of(scope))
        async with ports.connected(service.guests, box, box.http_port, "its URL is in use") as channel:
            passing = proxy.pass_request if scope["type"] == "http" else proxy.pass_websocket
            await passing(channel, scope, passed, receive, answer)
    except Exception as error:
        if answer.has_begun:
            log.info("answer broke off", box=box.name, cause=str(explain(error)))
        else:
            await refuse(scope, send, explain(error))


async def _log_in(service: Service, box: Box | None, scope: Any, send: Any) -> None:
    ticket = parse_qs(scope["query_string"].decode("latin-1")).get("ticket", [""])[0]
    if box is None or (value := service.logins.redeem(box, ticket)) is None:
        raise Unauthorized(SPENT)
    attributes = f"Path=/; Max-Age={COOKIE_LIFETIME}; HttpOnly; SameSite=Lax"
    secure = "; Secure" * (service.domain.scheme == "https")
    cookie = filtering.COOKIE + f"={value}; {attributes}{secure}".encode()
    answer = [(b"set-cookie", cookie), (b"location", b"/"), (b"cache-control", b"no-store")]
    await respond(scope, send, 303, answer, b"")


def _identify(service: Service, box: Box | None, scope: Any) -> Caller | None:
    given: Headers = scope["headers"]
    if box and _is_from_own_page(box, scope):
        for cookie in filtering.login_cookies(given):
            token = service.logins.token_behind(box, cookie)
            if caller := service.credentials.token_caller(token, gate.address_of(scope)):
                return caller
    # A bearer token of another shape is for the server in the box, and is no failed log-in.
    offered = [*headers.values(given, filtering.TOKEN_HEADER), *headers.bearer_tokens(given)]
    ours = next((each for each in offered if filtering.TOKEN.search(each.encode("latin-1"))), None)
    return gate.token_caller(service, scope, ours) if ours else None


def _is_from_own_page(box: Box, scope: Any) -> bool:
    """Or follows a link. Boxes are the same site to a browser, so it would send one's cookie for another."""
    given = dict(scope["headers"])
    if given.get(b"origin", box.url.encode()) != box.url.encode():
        return False
    is_link = scope.get("method") == "GET" and given.get(b"sec-fetch-dest") == b"document"
    return is_link or given.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin")
