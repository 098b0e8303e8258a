"""What a box has been refused lately, each with the narrowest rule that would allow it."""

from ipaddress import IPv4Address

import msgspec

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_client.types import Refusal
from box_hypervisor.network import neighbours, rules
from box_hypervisor.network.addresses import is_public
from box_hypervisor.network.policy import Destination, Policy, Refused

EVENTS_READ = 1000


class _Attempt(msgspec.Struct):
    reason: str
    name: str = ""
    address: str = ""
    port: int = 0

    @property
    def plain_name(self) -> str | None:
        """The guest chose it. Asking for `*` or `mirrors` must not get such a rule proposed."""
        return self.name if rules.is_name(self.name) and self.name != rules.MIRRORS else None

    @property
    def is_private(self) -> bool:
        return bool(self.address) and not (is_public(IPv4Address(self.address)) or self.is_neighbour)

    @property
    def is_neighbour(self) -> bool:
        return bool(self.address) and IPv4Address(self.address) in neighbours.ADDRESSES

    @property
    def rule(self) -> str | None:
        if self.is_neighbour:
            return f"{self.name}:{self.port}" if neighbours.box_named(self.name) else None
        if not self.address:
            return None if neighbours.is_neighbour(self.name) else self.plain_name
        host = self.address if self.is_private else self.plain_name or self.address
        return f"{host}:{self.port}" if self.port else None

    def passes(self, policy: Policy) -> bool:
        try:
            if self.address:
                names = (self.plain_name,) if self.plain_name else ()
                policy.permit(Destination(IPv4Address(self.address), self.port, names))
            else:
                policy.check_lookup(self.name)
        except Refused:
            return False
        return True


async def recent(box: Box) -> list[Refusal]:
    """In the order that they first appear."""
    events = await box.trail.read(0, ["refused"], EVENTS_READ, oldest=False)
    policy = policies.compiled(box.record.config.network)
    changes = await box.trail.read(0, ["policy"], 1, oldest=False)
    by_rule: dict[str, Refusal] = {}
    for event in events:
        if event.kind != "refused":
            continue  # A count of those that were dropped.
        attempt = msgspec.convert(event.details, _Attempt)
        if (rule := attempt.rule) is None:
            continue
        # A rule for another box can lapse, so one that was there at the time is of no use.
        may_pass = not attempt.is_neighbour or any(change.id > event.id for change in changes)
        count = by_rule[rule].count + 1 if rule in by_rule else 1
        allowed = may_pass and attempt.passes(policy)
        by_rule[rule] = Refusal(rule, attempt.reason, count, event.at, attempt.is_private, allowed)
    return list(by_rule.values())
