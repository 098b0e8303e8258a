"""A box's network policy, and the secrets that are put into its requests on their way out."""

from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.types import Caller
from box_app.features import refusals
from box_app.features.egress import Egress
from box_app.features.secret_sharing import SecretSharing
from box_app.features.secrets import Secrets
from box_app.fleet.parts import Fleet
from box_client.types import (
    ChangeRules,
    NetworkPolicy,
    Refusal,
    SecretInfo,
    SetSecret,
    SharedSecretInfo,
    ShareSecret,
)


@dataclass(frozen=True)
class NetworkCalls(Calls):
    """Loosening a policy takes a higher role: see `permissions.require_to_set_policy`."""

    _egress: Egress
    _secrets: Secrets
    _sharing: SecretSharing
    _tasks: Tasks
    _fleet: Fleet | None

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
        await self._catch_up()
        return await self._secrets.set(caller, box, secret, request)

    @on_box("admin")
    async def remove_secret(self, caller: Caller, box: Box, secret: str) -> None:
        await self._secrets.remove(box, secret)

    @on_host("read")
    async def list_shared_secrets(self, caller: Caller) -> list[SharedSecretInfo]:
        await self._catch_up()
        return self._sharing.list_all(caller)

    @on_host("operator")
    async def share_secret(self, caller: Caller, secret: str, request: ShareSecret) -> SharedSecretInfo:
        await self._catch_up()
        return await self._tasks.finish(self._sharing.set(secret, request), "sharing a secret")

    @on_host("operator")
    async def remove_shared_secret(self, caller: Caller, secret: str) -> None:
        await self._catch_up()
        await self._tasks.finish(self._sharing.remove(secret), "removing a shared secret")

    async def _catch_up(self) -> None:
        if self._fleet:
            await self._fleet.tables.replica.catch_up()
