"""The few of the API's types that `box exec` needs. `types` has them too, and is slow to load."""

from typing import Annotated

from msgspec import Meta, Struct

Duration = Annotated[float | str, Meta(description="Seconds, or text such as `1h30m`")]


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A misspelt field is an error, not a setting silently ignored."""


class ExecStart(Request, tag_field="type", tag="start"):
    """The first message on an exec WebSocket opened with `start=message`."""

    command: str | list[str] | None = None
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: Duration | None = None
    stdin: bool = True
    tty: bool = False
    rows: Annotated[int, Meta(ge=0, le=65535)] = 24
    cols: Annotated[int, Meta(ge=0, le=65535)] = 80


class ErrorBody(Struct):
    error: str
    message: str
