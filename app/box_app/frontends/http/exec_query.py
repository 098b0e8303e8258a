"""A command that is given in the query of a WebSocket."""

import contextlib
from typing import Any, TypedDict

import msgspec
from litestar.datastructures import MultiDict

from box_client.errors import Invalid
from box_client.types import ExecStart


class ExecQuery(TypedDict, total=False):
    cmd: list[str]
    path: str
    env: list[str]
    dir: str
    user: str
    timeout: str
    stdin: bool
    tty: bool
    rows: int
    cols: int


def request_in_query(query: MultiDict[Any]) -> ExecStart:
    fields = {key: query[key] for key in ("user", "timeout", "tty", "rows", "cols") if key in query}
    fields |= {
        "command": query.getall("cmd", None) or ([query["path"]] if "path" in query else None),
        "cwd": query.get("dir"),
        "env": dict(pair.partition("=")[::2] for pair in query.getall("env", [])),
        "stdin": query.get("stdin", False),
    }
    with contextlib.suppress(KeyError, ValueError):
        fields["timeout"] = float(fields["timeout"])
    try:
        return msgspec.convert(fields, ExecStart, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"The request is not valid: {error}") from None
