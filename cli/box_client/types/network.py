"""The API's requests and answers about a box's network policy, secrets and URLs."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from box_client.base_types import Request


class NetworkPolicy(Request, omit_defaults=False):
    mode: Annotated[
        Literal["open", "off", "list"],
        Meta(description="`open` is public addresses, the mirrors and `allow`; `list` is only `allow`"),
    ]
    allow: Annotated[
        list[str],
        Meta(description="`NAME`, `*.NAME`, `ADDRESS` or `NETWORK/BITS`, each with any `:PORT`; `mirrors`"),
    ] = []
    deny: Annotated[list[str], Meta(description="Names and wildcards. The most precise rule decides")] = []

    @classmethod
    def parse(cls, text: str) -> "NetworkPolicy":
        """`off`, or rules to allow, among which may be `open`. Commas or spaces lie between them."""
        words = text.lower().replace(",", " ").split()
        rules = [word for word in words if word not in ("open", "off")]
        return cls(mode="off" if "off" in words else "open" if "open" in words else "list", allow=rules)


class ChangeRules(Request):
    allow: list[str] = []
    deny: list[str] = []
    remove: list[str] = []


class Refusal(Struct):
    rule: Annotated[str, Meta(description="The narrowest rule that allows it")]
    reason: str
    count: int
    last_at: datetime
    private: Annotated[bool, Meta(description="The rule opens a private address")]
    allowed: Annotated[bool, Meta(description="The policy allows it by now")]


Hosts = Annotated[list[str], Meta(description="`NAME` or `*.NAME`, with `:PORT` unless it is 443")]


class SetSecret(Request):
    """Give either `value` and `hosts`, or `shared`."""

    value: str = ""
    hosts: Hosts = []
    header: Annotated[str, Meta(description="Where it may go; `Authorization` if left out")] | None = None
    in_url: Annotated[bool, Meta(description="It goes in the path or the query, and in no header")] = False
    shared: Annotated[str, Meta(description="The name of a shared secret")] | None = None

    def __repr__(self) -> str:
        return f"SetSecret(hosts={self.hosts!r}, ...)"


class ShareSecret(Request):
    """What is left out stays as it is. A new secret needs `value` and `hosts`."""

    value: str | None = None
    hosts: Hosts | None = None
    header: str | None = None
    in_url: bool | None = None
    boxes: list[str] | UnsetType | None = UNSET

    def __repr__(self) -> str:
        return f"ShareSecret(hosts={self.hosts!r}, ...)"


class SharedSecretInfo(Struct):
    name: str
    hosts: list[str]
    header: str | None
    in_url: bool
    boxes: (
        Annotated[list[str], Meta(description="Those that may have it. If null, any that an operator picks")]
        | None
    )
    set_at: datetime


class SecretInfo(Struct):
    name: str
    placeholder: Annotated[str, Meta(description="What the box finds in the variable")]
    hosts: list[str]
    header: str | None
    in_url: bool
    set_at: datetime
    missing: Annotated[bool, Meta(description="This host lacks the value, so it must be set again")]
    shared: Annotated[str, Meta(description="The shared secret that it stands for")] | None = None


class PortUrl(Struct):
    url: str
    public: bool
    port: int


class UrlSettings(Request):
    public: Annotated[bool, Meta(description="Whether the URL needs no token")]


class LoginLink(Struct):
    url: Annotated[str, Meta(description="Lets one browser in to the box's URL. Works once")]
    expires_at: datetime
