"""Answers requests to a box's URLs. Only one that is let in wakes the box."""

from functools import partial
from typing import Any
from urllib.parse import parse_qs

import structlog

from box_app.base.error_mapping import explain
from box_app.config.domain import Domain, port_and_rest
from box_app.facade import Facade
from box_app.facade.guard import Rule, rule_of
from box_app.facade.types import URL_LOGIN_PATH, Caller, Site
from box_app.frontends.http import forwarding, headers
from box_app.frontends.http.gate import Gate, Serving, address_of
from box_app.frontends.http.responses import Sender, refuse, respond
from box_app.frontends.urls import error_pages, filtering, proxy
from box_app.frontends.urls.welcoming import welcome
from box_client.errors import BoxError, Unauthorized, Unreachable

# The same for a box that is not there, so that nobody learns which names are.
PRIVATE = (
    "This URL is private. Send `Authorization: Bearer TOKEN`, or open the link that "
    "`box url NAME --login` prints, with `--of PORT` for a port's own URL."
)

log = structlog.get_logger()


class BoxUrls:
    def __init__(self, facade: Facade, gate: Gate, domain: Domain) -> None:
        self._facade = facade
        self._gate = gate
        self._domain = domain

    async def serve(self, label: str, scope: Any, receive: Any, send: Any) -> None:
        send = error_pages.explaining(scope, send)
        try:
            site = await self._facade.routing.site_at(label)
        except BoxError:
            return await refuse(scope, send, Unreachable(forwarding.UNREACHABLE))
        if self._facade.routing.is_here(site.name):
            return await self._serve_here(site, scope, receive, send)
        # Its host says who the visitor is. Until then, nothing is moved or held up for it.
        here = partial(self._serve_here, site)
        passing = partial(self._on_its_host, site.name, Rule("use", holds=False), here)
        await self._gate.serve_as(
            self._facade.access.stranger(address_of(scope)), passing, scope, receive, send
        )

    async def serve_passed_on(self, name: str, scope: Any, receive: Any, send: Any) -> None:
        """Another host has found that the URL is one of that box's."""
        label = self._label(scope)
        parts = None if label == name else port_and_rest(label)
        await self._serve_here(Site(name, parts[0] if parts else None), scope, receive, send)

    async def _on_its_host(
        self, name: str, rule: Rule, here: Serving, scope: Any, receive: Any, send: Any
    ) -> None:
        await forwarding.serve_on_its_host(self._facade, None, name, rule, here, scope, receive, send)

    async def _serve_here(self, site: Site, scope: Any, receive: Any, send: Any) -> None:
        try:
            if scope["path"] == URL_LOGIN_PATH:
                return await self._log_in(site, scope, send)
            caller = await self._identify(site, scope)
            if caller is None and _is_preflight(scope) and await self._is_from_own_page(site, scope):
                return await respond(scope, send, 204, _go_ahead(scope), b"")
            if caller is None and await self._facade.access.catch_up():
                caller = await self._identify(site, scope)
            if caller is None:
                raise Unauthorized(PRIVATE)
        except BoxError as error:
            return await refuse(scope, send, error)
        here = partial(self._pass_on, caller, site)
        visit = partial(self._on_its_host, site.name, rule_of(self._facade.ports.visit), here)
        await self._gate.serve_as(caller, visit, scope, receive, send)

    async def _pass_on(self, caller: Caller, site: Site, scope: Any, receive: Any, send: Any) -> None:
        answer = Sender(send)
        try:
            passed = filtering.inwards(scope["headers"], self._domain.scheme, address_of(scope))
            async with self._facade.ports.visit(caller, site.name, port=site.port) as port:
                passing = proxy.pass_request if scope["type"] == "http" else proxy.pass_websocket
                await passing(port, scope, passed, receive, answer)
        except Exception as error:
            if answer.has_begun:
                log.info("answer broke off", box=site.name, cause=str(explain(error)))
            else:
                await refuse(scope, send, explain(error))

    async def _log_in(self, site: Site, scope: Any, send: Any) -> None:
        ticket = parse_qs(scope["query_string"].decode("latin-1")).get("ticket", [""])[0]
        await welcome(self._facade.access.log_in_to_url(site, ticket), self._domain, scope, send)

    async def _identify(self, site: Site, scope: Any) -> Caller | None:
        given: headers.Headers = scope["headers"]
        if (cookies := filtering.login_cookies(given)) and not await self._is_from_own_page(site, scope):
            cookies = []
        # A bearer token of another shape is for the server in the box, and is no failed login.
        offered = [*headers.values(given, filtering.TOKEN_HEADER), *headers.bearer_tokens(given)]
        token = next((each for each in offered if filtering.TOKEN.search(each.encode("latin-1"))), None)
        passes = headers.values(given, headers.TRAFFIC_PASS)
        return self._facade.access.visitor(site, address_of(scope), cookies, token, passes)

    async def _is_from_own_page(self, site: Site, scope: Any) -> bool:
        """At any of the box's URLs, or follows a link. A browser would let one box use another's cookie."""
        given = dict(scope["headers"])
        if (page := given.get(b"origin")) is None:
            is_link = scope.get("method") == "GET" and given.get(b"sec-fetch-dest") == b"document"
            if is_link or given.get(b"sec-fetch-site", b"none") in (b"none", b"same-origin"):
                return True
            page = given.get(b"referer", b"")  # An image or a script is fetched with no Origin.
        if (label := self._domain.label_of(page.decode("latin-1"))) is None:
            return False
        return label == self._label(scope) or (await self._facade.routing.site_at(label)).name == site.name

    def _label(self, scope: Any) -> str:
        return self._domain.label_in("".join(headers.values(scope["headers"], b"host"))) or ""


def _is_preflight(scope: Any) -> bool:
    wanted = {b"origin", b"access-control-request-method"}
    return scope.get("method") == "OPTIONS" and wanted <= dict(scope["headers"]).keys()


def _go_ahead(scope: Any) -> headers.Headers:
    """A preflight never has a cookie, so it cannot be let in. The request that follows it is checked."""
    given = dict(scope["headers"])
    return [
        (b"access-control-allow-origin", given[b"origin"]),
        (b"access-control-allow-credentials", b"true"),
        (b"access-control-allow-methods", given[b"access-control-request-method"]),
        (b"access-control-allow-headers", given.get(b"access-control-request-headers", b"")),
    ]
