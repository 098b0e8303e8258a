"""The bucket. It holds every box, so all but deleted boxes are for the operator alone."""

from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.facade.guard import Calls, on_host
from box_app.facade.types import Caller, messages
from box_app.fleet.parts import Fleet
from box_app.operations.recovery.contents import Contents
from box_app.operations.recovery.recovery import Recovery
from box_app.replication.archives import Archives
from box_app.replication.maintenance import Maintenance
from box_client.types import BucketContents, Pruned, Recover, Recovered, StoredBox, Verified, Verify


@dataclass(frozen=True)
class BucketCalls(Calls):
    _tasks: Tasks
    _archives: Archives
    _recovery: Recovery
    _contents: Contents
    _maintenance: Maintenance
    _fleet: Fleet | None

    @on_host("read")
    async def list_deleted(self, caller: Caller) -> list[StoredBox]:
        return await self._contents.deleted(caller, await self._recovery.own_hosts(self._of_fleet()))

    @on_host("operator")
    async def contents(self, caller: Caller) -> BucketContents:
        return await self._contents.everything()

    @on_host("manage")
    async def recover(self, caller: Caller, request: Recover) -> Recovered:
        """Only an operator may do more than bring back a deleted box."""

        async def recover() -> Recovered:
            if name and not caller.is_operator:
                recovering = self._recovery.bring_back(caller, name, request.copy_as, self._of_fleet())
            else:
                recovering = self._recovery.recover(request, self._of_fleet(), caller)
            return await self._tasks.finish(recovering, "recover")

        fleet, name = self._fleet, request.name
        if not name or request.take_over or request.fetch:
            caller.require_operator("Recovering anything but a deleted box")
        # To the host that has it, or that may still be storing the last checkpoint of a deleted one.
        if fleet and name and not request.copy_as and (request.fetch or not request.take_over):
            return await fleet.dispatcher.beside(name, caller, messages.Recover(request), Recovered, recover)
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
        changing = self._archives.change_passphrase(passphrase)
        noted = self._guard.trail.recording(changing, "passphrase", lambda _: {"action": "changed"})
        await self._tasks.finish(noted, "change of passphrase")

    def _of_fleet(self) -> list[str]:
        """The ids of the fleet and of its hosts."""
        return [*self._fleet.trust.members, self._fleet.tables.replica.fleet_id] if self._fleet else []
