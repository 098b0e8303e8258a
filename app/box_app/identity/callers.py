"""Who is asking, and what their credential allows."""

from dataclasses import dataclass
from typing import Protocol, get_args

from box_app.audit.actor import SERVICE, Actor
from box_app.boxes.box import Box
from box_app.boxes.names import Span, spans
from box_client.errors import Forbidden
from box_storage.archive.documents import Network, Role, Scope

ROLES: tuple[Role, ...] = get_args(Role)


class Holder(Protocol):
    """A box that has been granted a token. In a fleet, it may be on another host."""

    @property
    def name(self) -> str: ...

    @property
    def network(self) -> Network: ...

    @property
    def is_deleted(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Caller:
    """Each request or connection has one of its own."""

    label: str
    # Its token's digest or its key's fingerprint, with its scope; then those of the tokens that made it.
    lineage: tuple[tuple[str, Scope], ...] = ()
    # The box that it calls from.
    inside: Box | None = None
    # Boxes that were granted it, or a token that made it, nearest first. It reaches no further than they do.
    holders: tuple[Holder, ...] = ()

    @property
    def id(self) -> str | None:
        return self.lineage[0][0] if self.lineage else None

    @property
    def name(self) -> str:
        """Its label, without where it calls from."""
        return self.label.partition(" from ")[0]

    @property
    def account(self) -> str:
        """Whose allowances it uses. A token shares them with those that stem from it."""
        return self.lineage[-1][0] if self.lineage else self.inside.id if self.inside else self.label

    @property
    def actor(self) -> Actor:
        """Its name in the audit trail."""
        return SERVICE if self is SYSTEM else Actor(self.label, self.id is not None, self.inside is not None)

    @property
    def scope(self) -> Scope | None:
        return self.lineage[0][1] if self.lineage else None

    @property
    def is_operator(self) -> bool:
        return self.has("admin") and self.sees("*")

    def has(self, role: Role) -> bool:
        return self.scope is not None and ROLES.index(self.scope.role) >= ROLES.index(role)

    def sees(self, name: str) -> bool:
        return self.scope is not None and covers(self.scope, name.lower())

    def spans(self, prefix: str = "", after: str = "") -> list[Span]:
        """The names that it sees, of those with the prefix that come after that name."""
        return spans(self.scope.boxes if self.scope else (), prefix, after)

    def require(self, role: Role, name: str | None = None, doing: str = "This") -> None:
        """That it has the role and, if one is named, that its scope covers the box."""
        if self.scope is None:
            raise Forbidden(
                "From inside, a box reaches only its own checkpoints, holds, wakes, hooks and services. "
                "Its owner can grant it more: box token create NAME --grant BOX --boxes PATTERN"
            )
        if name is not None and not self.sees(name):
            raise Forbidden(
                f"{name[:80]} is outside your scope, which is: {', '.join(self.scope.boxes or ())}."
            )
        if not self.has(role):
            raise Forbidden(f"{doing} needs the role {role}, and yours is {self.scope.role}.")

    def require_operator(self, doing: str = "This") -> None:
        self.require("admin", doing=doing)
        if not self.is_operator:
            raise Forbidden(f"{doing} concerns the whole host, and your scope is limited to some boxes.")


# For what the service does of its own accord. No credential leads to it.
SYSTEM = Caller("the service", (("system", Scope()),))


def covers(scope: Scope, name_or_pattern: str) -> bool:
    """A pattern is a name, or the start of one and a star."""
    return scope.boxes is None or any(
        name_or_pattern.startswith(each[:-1]) if each.endswith("*") else name_or_pattern == each
        for each in scope.boxes
    )
