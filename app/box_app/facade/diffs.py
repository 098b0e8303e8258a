"""What differs between two checkpoints."""

from dataclasses import dataclass

from box_app.boxes.box import Box
from box_app.checkpoints.loans import Loan
from box_app.facade.guard import Calls, on_box
from box_app.facade.loans import LoanCalls
from box_app.facade.types import Caller
from box_app.operations.diffs.diffs import Differ
from box_app.operations.lending import Lender
from box_client.errors import Invalid
from box_client.types import Diff


@dataclass(frozen=True)
class DiffCalls(Calls):
    _differ: Differ
    _lender: Lender
    _loans: LoanCalls

    @on_box("read")
    async def diff(
        self,
        caller: Caller,
        box: Box,
        earlier: str | None,
        later: str | None,
        path: str,
        *,
        other: str | None = None,
        patch: bool = False,
    ) -> Diff:
        """`later` is a checkpoint of `other`, if that is given. None stands for a box as it is now."""

        async def sides() -> tuple[Loan, Loan]:
            if other is None or other.lower() == box.name:
                if earlier is None and later is None:
                    raise Invalid(f"Give a checkpoint or another box to compare {box.name} with.")
                return await self._lender.lend(box, earlier), await self._lender.lend(box, later)
            # The other first, so that a caller who may not read it causes no checkpoint.
            theirs = await self._loans.borrow(caller, other if later is None else f"{other}@{later}")
            return await self._lender.lend(box, earlier), theirs

        return await box.chore("diff", self._differ.diff(box, sides, path, patch=patch))
