"""The bucket. It holds every box, so these calls are the operator's."""

from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.facade.guard import Calls, on_host
from box_app.facade.types import Caller, messages
from box_app.fleet.parts import Fleet
from box_app.operations.recovery.recovery import Recovery
from box_app.replication.archives import Archives
from box_app.replication.maintenance import Maintenance
from box_client.types import Pruned, Recover, Recovered, Verified, Verify


@dataclass(frozen=True)
class BucketCalls(Calls):
    _tasks: Tasks
    _archives: Archives
    _recovery: Recovery
    _maintenance: Maintenance
    _fleet: Fleet | None

    @on_host("operator")
    async def recover(self, caller: Caller, request: Recover) -> Recovered:
        async def recover() -> Recovered:
            own = [*fleet.trust.members, fleet.tables.replica.fleet_id] if fleet else []
            return await self._tasks.finish(self._recovery.recover(request, own), "recover")

        if (fleet := self._fleet) and request.name and request.fetch and not request.copy_as:
            return await fleet.dispatcher.beside(
                request.name, caller, messages.Recover(request), Recovered, recover
            )
        return await recover()

    @on_host("operator")
    async def verify(self, caller: Caller, request: Verify) -> Verified:
        verifying = self._maintenance.verify(read_data=request.read_data, adopt=request.adopt)
        return await self._tasks.finish(verifying, "verify")

    @on_host("operator")
    async def prune(self, caller: Caller) -> Pruned:
        return await self._tasks.finish(self._maintenance.prune(), "prune")

    @on_host("operator")
    async def change_passphrase(self, caller: Caller, passphrase: str) -> None:
        await self._tasks.finish(self._archives.change_passphrase(passphrase), "change of passphrase")
