"""Who is asking, and what their credential allows."""

from dataclasses import dataclass, field
from typing import Protocol, get_args

from box_app.audit.actor import SERVICE, Actor
from box_app.boxes.box import Box
from box_app.boxes.names import Span, spans
from box_app.identity.defaults import layered
from box_client.errors import Forbidden
from box_storage.archive.access import Defaults, Role, Scope
from box_storage.archive.documents import Network

ROLES: tuple[Role, ...] = get_args(Role)
# A token's id or a key's fingerprint, with what its scope comes to; then the same of the tokens that made it.
Lineage = tuple[tuple[str, Scope], ...]


class Holder(Protocol):
    """A box that has been granted a token. In a fleet, it may be on another host."""

    @property
    def name(self) -> str: ...

    @property
    def network(self) -> Network: ...

    @property
    def is_deleted(self) -> bool: ...


@dataclass(eq=False)
class Caller:
    """Each request or connection has one of its own."""

    label: str
    # `Callers.renew` keeps this up to date, since a token can be edited.
    lineage: Lineage = ()
    # The box that it calls from.
    inside: Box | None = None
    # Boxes that were granted it, or a token that made it, nearest first. It reaches no further than they do.
    holders: tuple[Holder, ...] = ()
    service_defaults: Defaults = field(default_factory=Defaults)
    # Of the token's text, if it showed that. It ends when the text is replaced.
    digest: str | None = None
    # The name of the highest token that it stems from and that is no operator's. It stands for a person.
    person: str | None = None

    @property
    def id(self) -> str | None:
        return self.lineage[0][0] if self.lineage else None

    @property
    def credentials(self) -> list[str]:
        """Its id, and those of the tokens that made it."""
        return [each for each, _ in self.lineage]

    @property
    def defaults(self) -> Defaults:
        """For its new boxes."""
        return layered(self.scope.defaults if self.scope else Defaults(), self.service_defaults)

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
        if self is SYSTEM:
            return SERVICE
        return Actor(self.label, self.id, self.inside is not None, self.is_operator, self.person)

    @property
    def bounds(self) -> list[tuple[str, Network]]:
        """The policies that its boxes cannot exceed, nearest first, each after whose it is."""
        of_token = [("your token", self.scope.network)] if self.scope and self.scope.network else []
        return of_token + [(f"{box.name}, which holds the grant", box.network) for box in self.holders]

    @property
    def scope(self) -> Scope | None:
        return self.lineage[0][1] if self.lineage else None

    @property
    def is_operator(self) -> bool:
        return self.scope is not None and is_operators(self.scope)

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


def is_operators(scope: Scope) -> bool:
    return scope.role == "admin" and covers(scope, "*")


def covers(scope: Scope, name_or_pattern: str) -> bool:
    """A pattern is a name, or the start of one and a star."""
    return scope.boxes is None or any(
        name_or_pattern.startswith(each[:-1]) if each.endswith("*") else name_or_pattern == each
        for each in scope.boxes
    )
