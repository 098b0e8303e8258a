"""The API's requests and answers about tokens, keys and the console's login."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from box_client.base_types import Duration, Request
from box_client.types.boxes import Expiry, Idle, Size
from box_client.types.network import NetworkPolicy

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
    token: Annotated[str, Meta(description="The token that they belong to, if not the caller's")] | None = (
        None
    )


class KeyInfo(Struct):
    fingerprint: str
    algorithm: str
    comment: str
    added_at: datetime
    role: Role
    boxes: list[str] | None
    expires_at: datetime | None
    made_by: Annotated[str, Meta(description="The token that it ends with")] | None
    last_used_at: datetime | None = None


class SetDefaults(Request):
    """For the boxes that a token makes. What is left out stays as it is, and null removes a default."""

    image: str | UnsetType | None = UNSET
    memory: Size | UnsetType | None = UNSET
    cpus: int | UnsetType | None = UNSET
    disk: Size | UnsetType | None = UNSET
    idle: Idle | UnsetType | None = UNSET
    expires: Expiry | UnsetType | None = UNSET
    network: NetworkPolicy | UnsetType | None = UNSET


class TokenDefaults(Struct):
    """Null where the service's default applies."""

    image: str | None = None
    memory: int | None = None
    cpus: int | None = None
    disk: int | None = None
    idle: float | Literal["never"] | None = None
    expires: float | Literal["never"] | None = None
    network: NetworkPolicy | None = None


class BoxDefaults(Struct):
    """What the caller's new box gets where it says nothing."""

    image: str
    memory: int
    cpus: int
    disk: int
    idle_seconds: float | None
    expires_seconds: float | None
    network: NetworkPolicy


class CreateToken(Limits, kw_only=True):
    name: str
    max_boxes: Annotated[int, Meta(description="Quotas count every box that the token covers")] | None = None
    max_memory: Size | None = None
    max_disk: Size | None = None
    max_running: Annotated[int, Meta(description="Boxes that may run at once")] | None = None
    max_cpus: Annotated[int, Meta(description="Of the running boxes together")] | None = None
    network: Annotated[NetworkPolicy, Meta(description="The loosest that its boxes may have")] | None = None
    defaults: SetDefaults | None = None
    grant: Annotated[str, Meta(description="A box whose own `box` command is to hold it")] | None = None


class EditToken(Request):
    """What is left out stays as it is. Null lifts a limit, as far as the token that made this one allows."""

    role: Role | UnsetType | None = UNSET
    boxes: list[str] | UnsetType | None = UNSET
    expires: Duration | UnsetType | None = UNSET
    max_boxes: int | UnsetType | None = UNSET
    max_memory: Size | UnsetType | None = UNSET
    max_disk: Size | UnsetType | None = UNSET
    max_running: int | UnsetType | None = UNSET
    max_cpus: int | UnsetType | None = UNSET
    network: NetworkPolicy | UnsetType | None = UNSET
    defaults: SetDefaults | UnsetType | None = UNSET


class QuotaUse(Struct):
    """Of the boxes that a token covers. `cpus` are those of the running ones."""

    boxes: int
    memory: int
    disk: int
    running: int
    cpus: int


class TokenInfo(Struct, kw_only=True):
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
    max_running: int | None = None
    max_cpus: int | None = None
    network: Annotated[NetworkPolicy, Meta(description="The loosest that its boxes may have")] | None = None
    defaults: TokenDefaults = field(default_factory=TokenDefaults)
    last_used_at: datetime | None = None
    used: Annotated[QuotaUse, Meta(description="Null while a fleet's database is down")] | None = None
    notice: Annotated[str, Meta(description="Of boxes that a new policy puts out of its reach")] | None = None


class NewToken(TokenInfo, kw_only=True):
    token: Annotated[str, Meta(description="Null for one that is granted to a box")] | None
    e2b_key: Annotated[str, Meta(description="The same token, spelt as E2B's keys are")] | None = None
