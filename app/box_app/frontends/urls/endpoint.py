"""Answers requests to a box's URL. Only one that is let in wakes the box."""

from functools import partial
from typing import Any
from urllib.parse import parse_qs

import structlog

from box_app.base.error_mapping import explain
from box_app.config.domain import Domain
from box_app.facade import Facade
from box_app.facade.guard import Rule, rule_of
from box_app.facade.types import URL_LOGIN_LIFETIME, URL_LOGIN_PATH, Caller
from box_app.frontends.http import forwarding, headers
from box_app.frontends.http.gate import Gate, Serving, address_of
from box_app.frontends.http.responses import Sender, refuse, respond
from box_app.frontends.urls import filtering, proxy
from box_client.errors import BoxError, Unauthorized

# The same for a box that is not there, so that nobody learns which names are.
PRIVATE = (
    "This URL is private. Send `Authorization: Bearer TOKEN`, or open the link that "
    "`box url NAME --login` prints."
)

log = structlog.get_logger()


class BoxUrls:
    def __init__(self, facade: Facade, gate: Gate, domain: Domain) -> None:
        self._facade = facade
        self._gate = gate
        self._domain = domain

    async def serve(self, name: str, scope: Any, receive: Any, send: Any) -> None:
        if self._facade.routing.is_here(name) or forwarding.opening_of(scope):
            return await self._serve_here(name, scope, receive, send)
        # Its host says who the visitor is. Until then, nothing is moved or held up for it.
        passing = partial(self._on_its_host, name, Rule("use", holds=False), partial(self._serve_here, name))
        await self._gate.serve_as(
            self._facade.access.stranger(address_of(scope)), passing, scope, receive, send
        )

    async def _on_its_host(
        self, name: str, rule: Rule, here: Serving, scope: Any, receive: Any, send: Any
    ) -> None:
        await forwarding.serve_on_its_host(self._facade, None, name, rule, here, scope, receive, send)

    async def _serve_here(self, name: str, scope: Any, receive: Any, send: Any) -> None:
        try:
            if scope["path"] == URL_LOGIN_PATH:
                return await self._log_in(name, scope, send)
            caller = self._identify(name, scope)
            if caller is None and await self._facade.access.catch_up():
                caller = self._identify(name, scope)
            if caller is None:
                raise Unauthorized(PRIVATE)
        except BoxError as error:
            return await refuse(scope, send, error)
        visit = partial(
            self._on_its_host, name, rule_of(self._facade.ports.visit), partial(self._pass_on, caller, name)
        )
        await self._gate.serve_as(caller, visit, scope, receive, send)

    async def _pass_on(self, caller: Caller, name: str, scope: Any, receive: Any, send: Any) -> None:
        answer = Sender(send)
        try:
            passed = filtering.inwards(scope["headers"], self._domain.scheme, address_of(scope))
            async with self._facade.ports.visit(caller, name) as port:
                passing = proxy.pass_request if scope["type"] == "http" else proxy.pass_websocket
                await passing(port, scope, passed, receive, answer)
        except Exception as error:
            if answer.has_begun:
                log.info("answer broke off", box=name, cause=str(explain(error)))
            else:
                await refuse(scope, send, explain(error))

    async def _log_in(self, name: str, scope: Any, send: Any) -> None:
        ticket = parse_qs(scope["query_string"].decode("latin-1")).get("ticket", [""])[0]
        value = self._facade.access.log_in_to_url(name, ticket)
        attributes = f"Path=/; Max-Age={URL_LOGIN_LIFETIME}; HttpOnly; SameSite=Lax"
        secure = "; Secure" * (self._domain.scheme == "https")
        cookie = filtering.COOKIE + f"={value}; {attributes}{secure}".encode()
        answer = [(b"set-cookie", cookie), (b"location", b"/"), (b"cache-control", b"no-store")]
        await respond(scope, send, 303, answer, b"")

    def _identify(self, name: str, scope: Any) -> Caller | None:
        given: headers.Headers = scope["headers"]
        cookies = filtering.login_cookies(given) if self._is_from_own_page(name, scope) else []
        # A bearer token of another shape is for the server in the box, and is no failed login.
        offered = [*headers.values(given, filtering.TOKEN_HEADER), *headers.bearer_tokens(given)]
        token = next((each for each in offered if filtering.TOKEN.search(each.encode("latin-1"))), None)
        return self._facade.access.visitor(name, address_of(scope), cookies, token)

    def _is_from_own_page(self, name: str, scope: Any) -> bool:
        """Or follows a link. To a browser all boxes are one site, so one could use another's cookie."""
        given, origin = dict(scope["headers"]), self._domain.url_of(name).encode()
        if given.get(b"origin", origin) != origin:
            return False
        is_link = scope.get("method") == "GET" and given.get(b"sec-fetch-dest") == b"document"
        return is_link or given.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin")
