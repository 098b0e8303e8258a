"""What a box has been refused lately, each with the narrowest rule that would allow it."""

from ipaddress import IPv4Address

import msgspec
from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_client.types import Refusal
from box_hypervisor.network import rules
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
        return bool(self.address) and not is_public(IPv4Address(self.address))

    @property
    def rule(self) -> str | None:
        if not self.address:
            return self.plain_name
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
    by_rule: dict[str, Refusal] = {}
    for event in events:
        if event.kind != "refused":
            continue  # A count of those that were dropped.
        attempt = msgspec.convert(event.details, _Attempt)
        if (rule := attempt.rule) is None:
            continue
        if earlier := by_rule.get(rule):
            by_rule[rule] = replace(earlier, reason=attempt.reason, count=earlier.count + 1, last_at=event.at)
        else:
            by_rule[rule] = Refusal(
                rule, attempt.reason, 1, event.at, private=attempt.is_private, allowed=attempt.passes(policy)
            )
    return list(by_rule.values())
