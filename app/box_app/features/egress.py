"""Changes a box's network policy. That waits for no operation, and never wakes the box."""

from collections.abc import Callable, Sequence

from msgspec.structs import asdict, replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.identity import permissions
from box_app.identity.callers import Caller
from box_app.operations.configuration import Configurator
from box_app.operations.neighbour_rules import NeighbourRules, Vouched, tied
from box_client.errors import NotFound
from box_client.types import ChangeRules, NetworkPolicy
from box_storage.archive.documents import Config, Network


class Egress:
    def __init__(self, configurator: Configurator, neighbour_rules: NeighbourRules) -> None:
        self._neighbour_rules = neighbour_rules
        self._configurator = configurator

    async def set_policy(self, caller: Caller, box: Box, request: NetworkPolicy) -> NetworkPolicy:
        policy = policies.valid(request)
        vouched = await self._neighbour_rules.vouch(caller, box.name, policy.allow, box.network)
        return await self._change(caller, box, lambda _: policy, vouched)

    async def change_rules(self, caller: Caller, box: Box, request: ChangeRules) -> NetworkPolicy:
        def edit(policy: Network) -> Network:
            allow, deny, remove = map(policies.spelt, (request.allow, request.deny, request.remove))
            if unknown := [rule for rule in remove if rule not in (*policy.allow, *policy.deny)]:
                raise NotFound(
                    f"{box.name} has no rule {unknown[0]}. `box network list {box.name}` shows them."
                )
            return policies.valid(
                Network(
                    "list" if policy.mode == "off" and allow else policy.mode,
                    [*(rule for rule in policy.allow if rule not in (*remove, *deny)), *allow],
                    [*(rule for rule in policy.deny if rule not in (*remove, *allow)), *deny],
                )
            )

        edit(box.network)  # Refuses a bad rule before any box is looked for.
        # A rule that the box has already is renewed.
        vouched = await self._neighbour_rules.vouch(caller, box.name, policies.spelt(request.allow))
        return await self._change(caller, box, edit, vouched)

    async def _change(
        self, caller: Caller, box: Box, edit: Callable[[Network], Network], vouched: Sequence[Vouched]
    ) -> NetworkPolicy:
        """Every change to the policy of a box that exists comes through here."""

        def changed(config: Config) -> Config:
            policy = tied(edit(config.network), config.network, vouched)
            permissions.require_to_set_policy(caller, policy, config.network)
            return replace(config, network=policy)

        async def change() -> NetworkPolicy:
            await self._configurator.change(box, changed)
            policy = policies.describe(box.network)
            box.note("policy", **asdict(policy))
            return policy

        return await box.chore("policy", change())
