"""Looks into checkpoints. Each is mounted in a throwaway VM with no network, never on the host."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from weakref import WeakKeyDictionary

from box_app.boxes.box import Box
from box_app.checkpoints.loans import Loan
from box_app.operations.restoring import Restorer
from box_app.vms.scratch import Scratch
from box_client.errors import Busy
from box_hypervisor.driver import Shape
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Provision, Setup

MAX_LOOKS_AT_ONCE = 3
TURN_DEADLINE = 300


class Inspector:
    def __init__(self, scratch: Scratch, restorer: Restorer) -> None:
        self._scratch = scratch
        self._restorer = restorer
        self._looks = asyncio.Semaphore(MAX_LOOKS_AT_ONCE)
        self._turns: WeakKeyDictionary[Box, asyncio.Lock] = WeakKeyDictionary()

    @contextlib.asynccontextmanager
    async def visit(self, box: Box, checkpoint_id: str) -> AsyncIterator[Guest]:
        setup = Setup(user=box.record.config.user, workdir=box.record.config.workdir)
        clone = partial(self._restorer.clone, box, checkpoint_id)
        async with self._turn(box), self._mounted(box, box.record.disk, setup, clone) as guest:
            yield guest

    @contextlib.asynccontextmanager
    async def visit_both(self, box: Box, one: Loan, other: Loan) -> AsyncIterator[list[Guest]]:
        """In one turn of the box's, whichever boxes they are from."""
        async with self._turn(box), contextlib.AsyncExitStack() as mounts:
            yield [
                await mounts.enter_async_context(
                    self._mounted(box, lent.disk, Setup(user=lent.user, workdir=lent.workdir), clone)
                )
                for lent, clone in (one, other)
            ]

    @contextlib.asynccontextmanager
    async def _turn(self, box: Box) -> AsyncIterator[None]:
        """One at a time for each box, so that its readers cannot take every place."""
        async with contextlib.AsyncExitStack() as held:
            try:
                async with asyncio.timeout(TURN_DEADLINE):
                    await held.enter_async_context(self._turns.setdefault(box, asyncio.Lock()))
                    await held.enter_async_context(self._looks)
            except TimeoutError:
                raise Busy(
                    "Others are reading checkpoints, and have been for minutes. Try again later."
                ) from None
            yield

    @contextlib.asynccontextmanager
    async def _mounted(
        self, box: Box, size: int, setup: Setup, clone: Callable[[str], Awaitable[str]]
    ) -> AsyncIterator[Guest]:
        # The box's own shape, whose template there already is.
        shape = Shape((box.record.machine or box.record).memory, (box.record.machine or box.record).cpus)
        async with self._scratch.running(shape, size, clone) as (_, _, _, guest):
            await guest.start(
                Provision(box.name, box.id, size, {}, "", setup, run_init=False, only_to_look=True)
            )
            yield guest
