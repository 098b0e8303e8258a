"""Code in a box's Jupyter kernels. A context is one kernel, and keeps its variables from run to run."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller, CodeEvent
from box_app.runtime.interpreter import Interpreter
from box_client.types import CodeResult, ContextInfo, CreateContext, RunCode


@dataclass(frozen=True)
class InterpreterCalls(Calls):
    _interpreter: Interpreter

    @on_box("use", wakes=True)
    async def run(self, caller: Caller, box: Box, request: RunCode) -> CodeResult:
        """An error in the code is part of the result."""
        return await self._interpreter.run(box, request)

    @on_box("use", wakes=True)
    def start(
        self, caller: Caller, box: Box, request: RunCode
    ) -> AbstractAsyncContextManager[AsyncIterator[CodeEvent]]:
        """Gives its output as that comes, and heeds no timeout. Leaving the block interrupts the code."""
        return self._interpreter.started(box, request)

    @on_box("use", wakes=True)
    async def create_context(self, caller: Caller, box: Box, request: CreateContext) -> ContextInfo:
        return await self._interpreter.create_context(box, request)

    @on_box("use", wakes=True)
    async def list_contexts(self, caller: Caller, box: Box) -> list[ContextInfo]:
        return await self._interpreter.list_contexts(box)

    @on_box("use", wakes=True)
    async def restart_context(self, caller: Caller, box: Box, context: str) -> None:
        await self._interpreter.restart_context(box, context)

    @on_box("use", wakes=True)
    async def remove_context(self, caller: Caller, box: Box, context: str) -> None:
        await self._interpreter.remove_context(box, context)
