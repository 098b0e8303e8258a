"""Who may let a box reach another, and what such a rule is then tied to.

A rule names its target, but holds only for the box that had the name when the rule was added, and only for as
long as the credential that added it. A rule that is tied to nothing allows nothing.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.finder import Finder, Found
from box_app.identity.callers import Caller
from box_app.identity.tokens import Tokens, is_admin
from box_client.errors import Forbidden, Invalid, NotFound
from box_storage.archive.documents import Neighbour, Network


class Vouched(NamedTuple):
    neighbour: Neighbour
    target: Found


class NeighbourRules:
    def __init__(self, finder: Finder, tokens: Tokens) -> None:
        self._finder = finder
        self._tokens = tokens

    async def vouch(
        self, caller: Caller, source: str, rules: Iterable[str], present: Network | None = None
    ) -> list[Vouched]:
        """For those of the rules that name a box, and that the `present` policy lacks."""
        vouched, token = [], self._tokens.with_id(caller.id)
        # The admin token is replaced by removing its file, and lost with its host. That must void nothing.
        credential = None if token and is_admin(token.name) else caller.id
        for rule in rules:
            if (name := policies.neighbour_in(rule)) is None or (present and rule in present.allow):
                continue
            caller.require("admin", name, "Letting a box reach another")
            if name == source:
                raise Invalid(f"{source} reaches its own ports at localhost, and needs no rule for that.")
            if (target := await self._finder.named(name)) is None:
                raise NotFound(f"There is no box named {name!r}, which {rule} names. Create it first.")
            vouched.append(Vouched(Neighbour(rule, target.id, credential), target))
        return vouched


def tied(policy: Network, before: Network, vouched: Sequence[Vouched]) -> Network:
    """The rules that it keeps from `before` stay tied as they were."""
    for _, target in vouched:
        if not policies.may_visit(policy, target.network):
            raise Forbidden(
                f"The network policy of {target.name} is looser than this one, so {target.name} could be "
                f"used to get round it. Tighten that policy first, as with: box network set {target.name} off"
            )
    by_rule = {each.rule: each for each in (*before.neighbours, *(each.neighbour for each in vouched))}
    return replace(policy, neighbours=[by_rule[rule] for rule in policy.allow if rule in by_rule])


def inherited(caller: Caller, policy: Network) -> Network:
    """A new box reaches no box that its maker may not use."""
    return policies.without_neighbours(policy, lambda name: not caller.sees(name))
