"""The contexts that a box has. Each language has a default one, whose id is the language's name."""

import os
import uuid
from pathlib import Path

from box_interpreter import languages
from box_interpreter.context import Context
from box_interpreter.kernel import KernelEnded
from box_interpreter.requests import Refused, Request

MAX_CONTEXTS = 32


class Contexts:
    def __init__(self, folder: Path, cwd: str) -> None:
        self._folder = folder
        self._cwd = cwd
        self._inherited = dict(os.environ)
        self._by_id: dict[str, Context] = {}

    async def all(self) -> list[Context]:
        python = await self._default("python")
        return [python, *(context for context in self._by_id.values() if context is not python)]

    async def for_run(self, request: Request) -> Context:
        if request.context is None:
            context = await self._default(request.language or "python")
        else:
            context = await self._find(request.context)
        if request.env and not context.language.set_variables:
            advice = "Set them in the code instead."
            raise Refused("EINVAL", f"A run in {context.language.name} cannot be given variables. {advice}")
        return self._keep(context, request)

    async def create(self, request: Request) -> Context:
        language = await languages.find(request.language or "python")
        cwd = os.path.normpath(os.path.join(self._cwd, request.cwd or ""))
        if not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
            raise Refused(
                "EINVAL", f"There is no folder {cwd[:200]!r} that this user may enter. Make it first."
            )
        context = self._keep(self._new(str(uuid.uuid4()), language, cwd), request)
        try:
            await context.start(request.box_env)
        except KernelEnded as ending:
            self._by_id.pop(context.id, None)
            raise Refused("EINVAL", str(ending)) from None
        return context

    async def restart(self, request: Request) -> Context:
        context = await self._find(request.context or "")
        try:
            await context.restart()
        except KernelEnded as ending:
            raise Refused("EINVAL", str(ending)) from None
        return context

    async def remove(self, request: Request) -> Context:
        context = await self._find(request.context or "")
        self._by_id.pop(context.id, None)
        await context.remove()
        return context

    async def _find(self, context_id: str) -> Context:
        try:
            return self._by_id.get(context_id) or await self._default(context_id)
        except Refused:
            advice = "It was removed, or the box has rebooted. Create another."
            raise Refused("ENOENT", f"There is no context {context_id[:80]!r}. {advice}") from None

    async def _default(self, name: str) -> Context:
        """One that has not been used is not kept."""
        if context := self._by_id.get(languages.usual_name(name)):
            return context
        language = await languages.find(name)
        return self._by_id.get(language.name) or self._new(language.name, language, self._cwd)

    def _new(self, context_id: str, language: languages.Language, cwd: str) -> Context:
        return Context(context_id, language, cwd, self._folder, self._inherited)

    def _keep(self, context: Context, request: Request) -> Context:
        # The default Python context is always listed, and so always counts.
        if len({"python", context.id, *self._by_id}) > MAX_CONTEXTS:
            raise Refused("EBUSY", f"A box may have at most {MAX_CONTEXTS} contexts. Remove one first.")
        # The server was started with the box's variables, and must not hand on one that the box drops later.
        for name in request.box_env.keys() - {"PATH", "HOME"}:
            self._inherited.pop(name, None)
        return self._by_id.setdefault(context.id, context)
