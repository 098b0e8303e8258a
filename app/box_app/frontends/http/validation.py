"""Refuses what a route would ignore: an unknown query parameter, a second value for one, or a needless body.

A route that reads the query for itself names the parameters in `query=`. With `any_body=True`, a body passes.
"""

import functools
from typing import Any
from urllib.parse import parse_qsl

from litestar import Request
from litestar.constants import RESERVED_KWARGS
from litestar.handlers import BaseRouteHandler

from box_app.frontends.http.browser import KEY_PARAMETER
from box_client.errors import Invalid

# Pages and probes are left out: browsers and monitors add parameters of their own.
API = "/v1/"
# What HTTP libraries send for nothing.
NO_BODY = (b"", b"{}", b"null")
REPEATABLE = ("cmd", "env", "kind")


def check_query(scope: Any) -> None:
    if scope["query_string"] and scope["path"].startswith(API):
        pairs = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
        known = _parameters_of(scope["route_handler"]) - scope["path_params"].keys()
        given: dict[str, str] = {}
        for name, value in pairs:
            if name not in known and name != KEY_PARAMETER:
                taken = ", ".join(sorted(known)) or "none"
                raise Invalid(f"There is no query parameter {name[:80]!r} here. This route takes: {taken}.")
            if given.setdefault(name, value) != value and name not in REPEATABLE:
                raise Invalid(f"The query parameter {name!r} has two values. Give only one.")


async def check_body(request: Request[Any, Any, Any]) -> None:
    handler = request.route_handler
    may_have_body = {"data", "request"} & handler.parsed_fn_signature.parameters.keys()
    if not (may_have_body or handler.opt.get("any_body")) and (await request.body()).strip() not in NO_BODY:
        taken = ", ".join(sorted(_parameters_of(handler) - request.path_params.keys())) or "none"
        raise Invalid(f"This route takes no body. Its query parameters are: {taken}.")


@functools.cache
def _parameters_of(handler: BaseRouteHandler) -> set[str]:
    named = {
        getattr(field.kwarg_definition, "query", None) or name
        for name, field in handler.parsed_fn_signature.parameters.items()
        if name not in RESERVED_KWARGS and name not in handler.resolve_dependencies()
    }
    return named | set(handler.opt.get("query", ()))
