"""What the service may ask."""

import json
from typing import Any, Literal, NamedTuple

MAX_REQUEST = 3 << 20
OPERATIONS = ("run", "create", "list", "restart", "remove")


class Refused(Exception):
    def __init__(self, code: Literal["ENOENT", "EINVAL", "EBUSY"], message: str) -> None:
        super().__init__(message)
        self.code = code


class Request(NamedTuple):
    op: str
    code: str
    context: str | None
    language: str | None
    cwd: str | None
    env: dict[str, str]
    box_env: dict[str, str]


def parse(line: bytes) -> Request:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise Refused("EINVAL", f"The request is not JSON: {error}") from None
    if not isinstance(fields, dict) or fields.get("op") not in OPERATIONS:
        raise Refused("EINVAL", f"A request is an object whose op is one of: {', '.join(OPERATIONS)}.")
    op = fields["op"]
    return Request(
        op,
        _text(fields, "code", required=op == "run") or "",
        _text(fields, "context", required=op in ("restart", "remove")),
        _text(fields, "language"),
        _text(fields, "cwd"),
        _variables(fields, "env"),
        _variables(fields, "box_env"),
    )


def _text(fields: dict[str, Any], name: str, *, required: bool = False) -> str | None:
    value = fields.get(name)
    if value is None and not required:
        return None
    if not _is_text(value):
        raise Refused("EINVAL", f"The request's {name} must be a string of valid Unicode.")
    return str(value)


def _variables(fields: dict[str, Any], name: str) -> dict[str, str]:
    variables = fields.get(name) or {}
    if not isinstance(variables, dict):
        raise Refused("EINVAL", f"The request's {name} must be an object of names and values.")
    for key, value in variables.items():
        if not key or not _is_text(key) or "=" in key or "\0" in key:
            raise Refused("EINVAL", f"{key[:80]!r} cannot be the name of a variable.")
        if not _is_text(value) or "\0" in value:
            raise Refused(
                "EINVAL", f"The value of {key[:80]} must be a string of valid Unicode, with no NUL."
            )
    return variables


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="replace").decode() == value
