"""One Jupyter kernel, from its start to its end.

Not with jupyter_client's manager, which polls, and would have to be imported before the kernel could start.
"""

import asyncio
import contextlib
import ctypes
import importlib
import os
import shutil
import signal
import tempfile
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from box_interpreter import connection
from box_interpreter.languages import Language
from box_interpreter.pipes import Pipes
from box_interpreter.replies import Reply

if TYPE_CHECKING:
    from box_interpreter.channels import Channels

# For an emulated CPU that is starting several at once.
START_DEADLINE = 300
PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class KernelEnded(Exception):
    """Its text says why, for the user."""


class Kernel:
    def __init__(self, language: Language, cwd: str, environment: dict[str, str], parent: Path) -> None:
        self.ending: str | None = None
        self._language = language
        self._pipes = Pipes()
        self._process: asyncio.subprocess.Process | None = None
        self._channels: Channels | None = None
        self._exchanges: set[asyncio.Task[None]] = set()
        self._ready = asyncio.Event()
        self._life = asyncio.create_task(self._live(cwd, environment, parent))

    async def ready(self) -> None:
        await self._ready.wait()
        if self.ending:
            raise KernelEnded(self.ending)

    async def execute(self, code: str, reply: Reply, *, hidden: bool) -> None:
        """Hidden code is not counted, and shows nothing unless it fails."""
        await self._pipes.drain()  # What was written between runs belongs to neither.
        try:
            await self._while_alive(self._execute(code, reply, hidden))
        finally:
            try:
                await self._pipes.drain()
            finally:
                self._pipes.attach(None)

    def interrupt(self) -> None:
        if self._language.interrupts_by_signal:
            self._signal(signal.SIGINT)
        elif self._channels:
            self._channels.interrupt()

    async def end(self, cause: str) -> None:
        self.ending = self.ending or cause
        self._signal(signal.SIGKILL)
        await asyncio.shield(self._life)

    async def _live(self, cwd: str, environment: dict[str, str], parent: Path) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._ready.set)
            cleanup.callback(self._pipes.close)
            try:
                folder = Path(tempfile.mkdtemp(dir=parent))
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                file = connection.write(folder, self._language.transport)
                self._process = await self._spawn(file, cwd, environment)
            except OSError as error:
                self.ending = self.ending or f"The {self._language.name} kernel could not start: {error}"
                return
            if self.ending:
                self._signal(signal.SIGKILL)
            greeting = asyncio.create_task(self._greet(file, cwd))
            deadline = asyncio.get_running_loop().call_later(START_DEADLINE, self._give_up)
            greeting.add_done_callback(lambda _: deadline.cancel())
            status = await self._process.wait()
            self.ending = self.ending or self._explain(status)
            self._signal(signal.SIGKILL)  # What it had started.
            self._process = None
            for task in (tasks := [greeting, *self._exchanges]):
                task.cancel()
            await asyncio.wait(tasks)
            if self._channels:
                self._channels.close()
                self._channels = None

    async def _spawn(self, file: Path, cwd: str, environment: dict[str, str]) -> asyncio.subprocess.Process:
        stdout, stderr, messages = self._pipes.open()
        return await asyncio.create_subprocess_exec(
            *(word.replace("{connection_file}", str(file)) for word in self._language.argv),
            cwd=self._language.starting_folder(file.parent, cwd),
            env=environment | self._language.env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[messages] if self._language.prelude else [],
            start_new_session=True,
            # Nothing could reach a kernel that outlived the server.
            preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0),
        )

    async def _greet(self, file: Path, cwd: str) -> None:
        try:
            # Only now, so that the first kernel does its own imports meanwhile.
            module = await asyncio.to_thread(importlib.import_module, "box_interpreter.channels")
            self._channels = channels = module.Channels(file)
            await channels.greet()
            if self._language.prelude:
                prelude = self._language.prelude(cwd, self._pipes.messages_fd)
                if failure := await channels.execute(prelude, None):
                    raise RuntimeError(failure.get("evalue"))
        except Exception as error:
            self.ending = self.ending or f"The {self._language.name} kernel could not start: {error}"
            self._signal(signal.SIGKILL)
        else:
            self._ready.set()

    def _give_up(self) -> None:
        self.ending = self.ending or f"The {self._language.name} kernel did not start in {START_DEADLINE} s."
        self._signal(signal.SIGKILL)

    def _explain(self, status: int) -> str:
        how = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        if status == -signal.SIGKILL:
            how = "was killed, most likely because the box ran out of memory"
        if self._ready.is_set():
            return f"The kernel died, and the context's variables were lost: it {how}."
        return (
            f"The {self._language.name} kernel could not start: it {how}. {self._pipes.last_words()}".strip()
        )

    async def _while_alive(self, exchange: Coroutine[Any, Any, None]) -> None:
        self._exchanges.add(task := asyncio.create_task(exchange))
        await asyncio.wait([task])
        self._exchanges.remove(task)
        if task.cancelled():
            raise KernelEnded(self.ending)
        task.result()

    async def _execute(self, code: str, reply: Reply, hidden: bool) -> None:
        if self.ending or not self._channels:
            raise KernelEnded(self.ending)
        if hidden:
            if failure := await self._channels.execute(code, None):
                await reply.stream("stderr", f"The variables could not be set: {failure.get('evalue')}\n")
            return

        async def relay(kind: str, content: dict[str, Any]) -> None:
            if kind == "execute_input":
                await reply.relay(kind, content)
                self._pipes.release()
            elif kind != "status":
                await self._pipes.drain()  # It was written first.
                await reply.relay(kind, content)

        self._pipes.attach(reply)
        failure = await self._channels.execute(code, relay)
        if failure and not reply.has_failed and not reply.gone.done():
            if self._language.find_fault:
                failure = await self._channels.execute(self._language.find_fault(code), None) or failure
            await relay("error", failure)

    def _signal(self, number: int) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)
