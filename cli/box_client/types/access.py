"""The API's requests and answers about tokens, keys and the console's login."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from box_client.base_types import Duration, Request
from box_client.types.boxes import Size

Role = Literal["read", "use", "manage", "admin"]


class ConsoleCode(Struct):
    code: Annotated[str, Meta(description="Works once")]
    expires_at: datetime


class Limits(Request, kw_only=True):
    """What is left out is as the caller has it. With `boxes` or a grant, the role is then at most manage."""

    role: Role | None = None
    boxes: Annotated[list[str], Meta(description="Names, or prefixes such as `team-*`")] | None = None
    expires: Duration | None = None


class AddKeys(Limits, kw_only=True):
    keys: Annotated[str, Meta(description="Public keys, as in an authorized_keys file")]


class KeyInfo(Struct):
    fingerprint: str
    algorithm: str
    comment: str
    added_at: datetime
    role: Role
    boxes: list[str] | None
    expires_at: datetime | None
    made_by: Annotated[str, Meta(description="The token that it ends with")] | None


class CreateToken(Limits, kw_only=True):
    name: str
    max_boxes: Annotated[int, Meta(description="Quotas count every box that the token covers")] | None = None
    max_memory: Size | None = None
    max_disk: Size | None = None
    grant: Annotated[str, Meta(description="A box whose own `box` command is to hold it")] | None = None


class TokenInfo(Struct):
    name: str
    created_at: datetime
    role: Role
    boxes: list[str] | None
    expires_at: datetime | None
    max_boxes: int | None
    max_memory: int | None
    max_disk: int | None
    made_by: Annotated[str, Meta(description="The token that it ends with")] | None
    granted_to: str | None


class NewToken(TokenInfo):
    token: Annotated[str, Meta(description="Null for one that is granted to a box")] | None
    e2b_key: Annotated[str, Meta(description="The same token, spelt as E2B's keys are")] | None = None
