"""The document that says who may use a host, and its parts."""

from typing import Literal

from msgspec import Struct, field

from box_storage.archive.documents import Document, Id, Moment, Network

Role = Literal["read", "use", "manage", "admin"]


class Defaults(Struct, frozen=True, omit_defaults=True):
    """What a new box gets where its maker says nothing. None leaves a choice to the next in line."""

    image: str | None = None
    memory: int | None = None
    cpus: int | None = None
    disk: int | None = None
    idle: float | Literal["never"] | None = None
    expires: float | Literal["never"] | None = None
    network: Network | None = None


class Scope(Struct, frozen=True):
    """What a token or an SSH key may do, within what its parent may. A default adds no limit to those."""

    role: Role = "admin"
    boxes: list[str] | None = None
    expires_at: Moment | None = None
    # For all the boxes that it covers, together.
    max_boxes: int | None = None
    max_memory: int | None = None
    max_disk: int | None = None
    # The id of the token that made it, without which it is void. None for the admin token's.
    parent: str | None = None
    # The id of the box that holds it.
    granted_to: str | None = None
    # For those of its boxes that are running.
    max_running: int | None = None
    max_cpus: int | None = None
    # The loosest policy that its boxes may have.
    network: Network | None = None
    defaults: Defaults = field(default_factory=Defaults)


class Key(Struct, frozen=True):
    line: str
    added_at: Moment
    scope: Scope


class Token(Struct, frozen=True):
    name: str
    digest: str
    created_at: Moment
    scope: Scope
    first_digest: str | None = None


class SharedSecret(Struct, frozen=True):
    """Its id stays the same when its value changes."""

    id: Id
    name: str
    value: str
    hosts: list[str]
    header: str | None  # None for the URL.
    set_at: Moment
    # The names and prefixes of the boxes that may have it. None for any that an operator gives it to.
    boxes: list[str] | None

    def __repr__(self) -> str:
        return f"SharedSecret(name={self.name!r}, ...)"


class Access(Document, frozen=True, kw_only=True):
    """All but its keys are stored only in an encrypted bucket."""

    # An older Box would not hold a token to its parent's limits, or to its network policy.
    format: int = 2
    written_at: Moment
    keys: list[Key]
    tokens: list[Token] = field(default_factory=list)
    ssh_host_key: str | None = None
    secrets: list[SharedSecret] = field(default_factory=list)
