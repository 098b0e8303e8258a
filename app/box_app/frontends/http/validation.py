"""Refuses what a route would ignore: an unknown query parameter, a second value for one, or a needless body.

A parameter may be repeated if its type is a list. A route that reads the query for itself describes it with a
TypedDict in `query=`. With `any_body=True`, a body passes.
"""

import functools
from typing import Any, get_type_hints
from urllib.parse import parse_qsl

from litestar import Request
from litestar.handlers import BaseRouteHandler
from litestar.params import QueryParameter
from litestar.typing import FieldDefinition

from box_app.frontends.http.browser import KEY_PARAMETER
from box_client.errors import Invalid

# Pages and probes are left out: browsers and monitors add parameters of their own.
API = "/v1/"
# What HTTP libraries send for nothing.
NO_BODY = (b"", b"{}", b"null")


def check_query(scope: Any) -> None:
    if scope["query_string"] and scope["path"].startswith(API):
        known = _parameters_of(scope["route_handler"])
        given: dict[str, str] = {}
        for name, value in parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True):
            if (name not in known or name in scope["path_params"]) and name != KEY_PARAMETER:
                taken = _taken(scope)
                raise Invalid(f"There is no query parameter {name[:80]!r} here. This route takes: {taken}.")
            if given.setdefault(name, value) != value and not known.get(name):
                raise Invalid(f"The query parameter {name!r} has two values. Give only one.")


async def check_body(request: Request[Any, Any, Any]) -> None:
    handler = request.route_handler
    may_have_body = {"data", "request"} & handler.parsed_fn_signature.parameters.keys()
    if not (may_have_body or handler.opt.get("any_body")) and (await request.body()).strip() not in NO_BODY:
        raise Invalid(f"This route takes no body. Its query parameters are: {_taken(request.scope)}.")


def _taken(scope: Any) -> str:
    return ", ".join(sorted(_parameters_of(scope["route_handler"]).keys() - scope["path_params"])) or "none"


@functools.cache
def _parameters_of(handler: BaseRouteHandler) -> dict[str, bool]:
    """By name, whether each may be repeated."""
    described = get_type_hints(handler.opt["query"]) if "query" in handler.opt else {}
    fields = {name: FieldDefinition.from_annotation(kind) for name, kind in described.items()}
    for name, field in handler.parsed_fn_signature.parameters.items():
        if isinstance(field.kwarg_definition, QueryParameter):
            fields[field.kwarg_definition.name or name] = field
    return {name: _is_list(field) for name, field in fields.items()}


def _is_list(field: FieldDefinition) -> bool:
    return any(map(_is_list, field.inner_types)) if field.is_union else field.is_non_string_sequence
