"""A second box's checkpoint, for a call about a first. The caller is checked on both."""

from dataclasses import dataclass
from functools import partial

from box_app.boxes.box import Box
from box_app.checkpoints.loans import Lent, Loan
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.types import Caller, messages
from box_app.fleet.parts import Fleet
from box_app.operations.lending import Lender


@dataclass(frozen=True)
class LoanCalls(Calls):
    _lender: Lender
    _fleet: Fleet | None

    @on_host("read")
    async def borrow(self, caller: Caller, source: str) -> Loan:
        """`source` is BOX@CHECKPOINT, or BOX as it is now."""
        name, at, checkpoint = source.partition("@")
        here = partial(self._here, caller, name, wanted := checkpoint if at else None)
        if self._fleet is None:
            return await here()
        found = await self._fleet.dispatcher.beside(name, caller, messages.Lend(wanted), Lent, here)
        return await self._lender.borrow(found) if isinstance(found, Lent) else found

    @on_box("read")
    async def lend(self, caller: Caller, box: Box, checkpoint: str | None) -> Lent:
        """To another host."""
        return await self._lender.lend_through_bucket(box, checkpoint)

    @on_box("read")
    async def _here(self, caller: Caller, box: Box, checkpoint: str | None) -> Loan:
        return await self._lender.lend(box, checkpoint)
