"""A box's network policy, and the secrets that are put into its requests on their way out."""

from dataclasses import dataclass

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller
from box_app.features import refusals
from box_app.features.egress import Egress
from box_app.features.secrets import Secrets
from box_client.types import ChangeRules, NetworkPolicy, Refusal, SecretInfo, SetSecret


@dataclass(frozen=True)
class NetworkCalls(Calls):
    """Loosening a policy takes a higher role: see `permissions.require_to_set_policy`."""

    _egress: Egress
    _secrets: Secrets

    @on_box("read")
    async def policy(self, caller: Caller, box: Box) -> NetworkPolicy:
        return policies.describe(box.record.config.network)

    @on_box("manage")
    async def set_policy(self, caller: Caller, box: Box, request: NetworkPolicy) -> NetworkPolicy:
        return await self._egress.set_policy(caller, box, request)

    @on_box("manage")
    async def change_rules(self, caller: Caller, box: Box, request: ChangeRules) -> NetworkPolicy:
        return await self._egress.change_rules(caller, box, request)

    @on_box("read")
    async def list_refusals(self, caller: Caller, box: Box) -> list[Refusal]:
        return await refusals.recent(box)

    @on_box("read")
    async def list_secrets(self, caller: Caller, box: Box) -> list[SecretInfo]:
        """No call returns a value."""
        return self._secrets.list_all(box)

    @on_box("admin")
    async def set_secret(self, caller: Caller, box: Box, secret: str, request: SetSecret) -> SecretInfo:
        return await self._secrets.set(box, secret, request)

    @on_box("admin")
    async def remove_secret(self, caller: Caller, box: Box, secret: str) -> None:
        await self._secrets.remove(box, secret)
