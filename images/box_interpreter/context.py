"""A place where runs take turns and share their variables. It outlasts its kernels."""

import asyncio
import contextlib
from pathlib import Path

from box_interpreter.kernel import Kernel, KernelEnded
from box_interpreter.languages import Language
from box_interpreter.replies import Reply
from box_interpreter.requests import Request

# More than one, since a kernel ignores an interrupt that comes before the cell has begun.
INTERRUPTS, SECONDS_FOR_EACH = 3, 3
REMOVED = "The context was removed."


class Context:
    def __init__(
        self, id: str, language: Language, cwd: str, folder: Path, inherited: dict[str, str]
    ) -> None:
        self.id = id
        self.language = language
        self.cwd = cwd
        self._folder = folder
        self._inherited = inherited
        self._turn = asyncio.Lock()
        self._kernel: Kernel | None = None
        self._box_env: dict[str, str] = {}  # As the kernel was last told.
        self._is_removed = False

    async def start(self, box_env: dict[str, str]) -> Kernel:
        """Unless it has a kernel."""
        if self._is_removed:
            raise KernelEnded(REMOVED)
        if self._kernel is None or self._kernel.ending:
            self._kernel = Kernel(self.language, self.cwd, self._inherited | box_env, self._folder)
            self._box_env = box_env
        kernel = self._kernel
        await kernel.ready()
        return kernel

    async def restart(self) -> None:
        if self._kernel:
            await self.end("The context was restarted.")
            await self.start(self._box_env)

    async def remove(self) -> None:
        self._is_removed = True
        await self.end(REMOVED)

    async def end(self, cause: str) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            await kernel.end(cause)

    async def run(self, request: Request, reply: Reply) -> None:
        async with self._turn:
            if reply.gone.done():
                return
            if self._kernel and self._kernel.ending:
                await reply.stream("stderr", f"{self._kernel.ending} This run has a new kernel.\n")
            try:
                await self._run(await self.start(request.box_env), request, reply)
            except KernelEnded as ending:
                await reply.error("KernelEnded", str(ending))
                if self._kernel and self._kernel.ending and not reply.gone.done():
                    self._kernel = None  # The client knows, so the next run need not be told.

    async def _run(self, kernel: Kernel, request: Request, reply: Reply) -> None:
        changed: dict[str, str | None] = {
            name: request.box_env.get(name, self._inherited.get(name))
            for name in self._box_env | request.box_env
            if self._box_env.get(name) != request.box_env.get(name)
        }
        set_variables = self.language.set_variables
        if set_variables and (changed or request.env):
            await _see_through(kernel, set_variables(changed, request.env), reply, hidden=True)
            if kernel is self._kernel:
                self._box_env = request.box_env
        if not reply.gone.done():
            await _see_through(kernel, request.code, reply, hidden=False)
        if set_variables and request.env:
            with contextlib.suppress(KernelEnded):  # The cell has its answer. The next run is told.
                await _see_through(kernel, set_variables({}, {}), reply, hidden=True)


async def _see_through(kernel: Kernel, code: str, reply: Reply, *, hidden: bool) -> None:
    """Leaves the kernel idle or ended, even if the client leaves."""
    work = asyncio.create_task(kernel.execute(code, reply, hidden=hidden))
    await asyncio.wait([work, reply.gone], return_when=asyncio.FIRST_COMPLETED)
    for _ in range(INTERRUPTS):
        if work.done():
            break
        if not hidden:
            kernel.interrupt()
        await asyncio.wait([work], timeout=SECONDS_FOR_EACH)
    if not work.done():
        await kernel.end("An earlier run could not be interrupted, so the context's variables were lost.")
    await work
