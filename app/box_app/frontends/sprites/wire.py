"""What the areas of the Sprites API share."""

from typing import Any

import msgspec
from litestar import Response
from litestar.connection import ASGIConnection

from box_client.errors import BoxError

SPRITES = "/v1/sprites"
SPRITE = f"{SPRITES}/{{name:str}}"
NDJSON = "application/x-ndjson"
PYTHON_SDK, GO_SDK = "sprites-py", "sprites-go-sdk"

Fields = dict[str, Any]


class Unsupported(BoxError):
    code, status = "unsupported", 501

    def __init__(self, what: str, instead: str = "") -> None:
        super().__init__(f"Box does not support {what}. {instead}".strip())


def is_from(connection: ASGIConnection[Any, Any, Any, Any], sdk: str) -> bool:
    return connection.headers.get("user-agent", "").startswith(sdk)


def line(**fields: object) -> bytes:
    return msgspec.json.encode(fields) + b"\n"


def report(*lines: bytes) -> Response[bytes]:
    """Of work that is over, so that a failure has a status: the SDKs raise nothing for an `error` line."""
    return Response(b"".join(lines), media_type=NDJSON, status_code=200)
