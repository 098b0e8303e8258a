"""Who is asking, and the one check of what they may do. Every front end sets `current`."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from box_client.errors import Forbidden
from box_storage.archive.documents import Role, Scope

if TYPE_CHECKING:
    from box_app.boxes.box import Box

ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Caller:
    label: str
    # Its token's digest or its key's fingerprint, with its scope; then those of the tokens that made it.
    lineage: tuple[tuple[str, Scope], ...] = ()
    # The box that it calls from.
    inside: "Box | None" = None
    # Boxes that were granted it, or a token that made it, nearest first. It reaches no further than they do.
    holders: tuple["Box", ...] = ()

    @property
    def id(self) -> str | None:
        return self.lineage[0][0] if self.lineage else None

    @property
    def account(self) -> str:
        """Whose allowances it uses. A token shares them with those that stem from it."""
        return self.lineage[-1][0] if self.lineage else self.inside.id if self.inside else self.label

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


# None for what the service does unasked.
current: ContextVar[Caller | None] = ContextVar("caller", default=None)


def asking() -> Caller:
    """For front ends, where there always is one."""
    return current.get() or Caller("nobody")


def require(role: Role, name: str | None = None, doing: str = "This") -> None:
    if caller := current.get():
        caller.require(role, name, doing)


def visible(boxes: Iterable["Box"]) -> list["Box"]:
    caller = current.get()
    return [box for box in boxes if caller is None or caller.sees(box.name)]


def covers(scope: Scope, name_or_pattern: str) -> bool:
    """A pattern is a name, or the start of one and a star."""
    return scope.boxes is None or any(
        name_or_pattern.startswith(each[:-1]) if each.endswith("*") else name_or_pattern == each
        for each in scope.boxes
    )


@contextlib.contextmanager
def unasked() -> Iterator[None]:
    """For what the service does of its own accord, in a task that some request happened to start."""
    before = current.set(None)
    try:
        yield
    finally:
        current.reset(before)
