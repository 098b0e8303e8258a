"""A box's checkpoints."""

from dataclasses import dataclass

from box_app.boxes.box import Box
from box_app.checkpoints.compaction import Compactor
from box_app.checkpoints.history import History
from box_app.facade.guard import Calls, on_box
from box_app.facade.loans import LoanCalls
from box_app.facade.types import Caller
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.descriptions import describe
from box_app.operations.restoring import Restorer
from box_client.errors import Invalid
from box_client.types import CheckpointInfo, CreateCheckpoint, Restored


@dataclass(frozen=True)
class CheckpointCalls(Calls):
    _history: History
    _checkpointer: Checkpointer
    _restorer: Restorer
    _compactor: Compactor
    _loans: LoanCalls

    @on_box("use", inside=True)
    async def create(self, caller: Caller, box: Box, request: CreateCheckpoint) -> CheckpointInfo:
        return await self._checkpointer.create(
            box, request.comment, memory=request.memory, wait=request.wait, name=request.name
        )

    @on_box("read", inside=True)
    async def list_all(self, caller: Caller, box: Box) -> list[CheckpointInfo]:
        """Oldest first."""
        return await self._history.list_all(box)

    @on_box("read", inside=True)
    async def get(self, caller: Caller, box: Box, checkpoint: str) -> CheckpointInfo:
        return self._history.describe(await self._history.find(box, checkpoint))

    @on_box("manage")
    async def restore(
        self, caller: Caller, box: Box, checkpoint: str, *, disk_only: bool = False
    ) -> Restored:
        restored, undo = await self._restorer.restore(box, checkpoint, disk_only=disk_only)
        return Restored(describe(box), restored, undo)

    @on_box("manage")
    async def restore_from(self, caller: Caller, box: Box, source: str) -> Restored:
        """`source` is BOX@CHECKPOINT, or BOX as it is now. The caller's scope must cover that box too."""

        async def restore() -> Restored:
            loan = await self._loans.borrow(caller, source)
            restored, undo = await self._restorer.restore_from(caller, box, loan)
            return Restored(describe(box), restored, undo, loan.lent.label)

        name, _, checkpoint = source.partition("@")
        if name.lower() != box.name:
            return await box.chore("restore", restore())
        if not checkpoint:
            raise Invalid(f"{box.name} has its own disk already. Name another box, or a checkpoint.")
        return await self.restore(caller, name, checkpoint, disk_only=True)

    @on_box("admin")
    async def forget(self, caller: Caller, box: Box, checkpoint: str) -> None:
        await self._compactor.forget(box, await self._history.find(box, checkpoint))
