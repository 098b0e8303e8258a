"""Commands in a box, as every front end runs them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from box_app.lifecycle import validation
from box_app.lifecycle.box import Box
from box_app.lifecycle.boxes import Boxes
from box_client.errors import BoxError, Invalid
from box_client.types import ExecRequest, ExecResult, ExecStart
from box_client.units import format_size
from box_hypervisor.guest import Channel, Chunk, Guest
from box_hypervisor.guest_messages import Exec, Exit, Terminal

MAX_BUFFERED_OUTPUT = 4 << 20
TIMED_OUT = 124

Messenger = Callable[[str], Awaitable[None]]


def specify(request: ExecRequest | ExecStart, terminal: Terminal | None = None, detach: bool = False) -> Exec:
    command = request.command
    if command is not None and not (command and command[0]):
        raise Invalid("The command is empty.")
    for name in request.env:
        if not name or "=" in name:
            raise Invalid(f"{name!r} cannot name an environment variable.")
    texts = [
        *(command if isinstance(command, list) else [command]),
        request.cwd,
        *request.env,
        *request.env.values(),
    ]
    if any(text and "\0" in text for text in texts):
        raise Invalid("A command, folder or environment variable cannot hold a NUL character.")
    timeout = (
        None if request.timeout is None else validation.seconds(request.timeout, "A timeout", least=0.001)
    )
    return Exec(command, request.user, request.cwd, request.env, timeout, terminal, detach)


class Command:
    def __init__(self, boxes: Boxes, box: Box, guest: Guest, channel: Channel, pid: int, spec: Exec) -> None:
        self.pid = pid
        self.exit = Exit(255)
        # Set for a session that the box may sleep under. Hears why, when input fails to wake it.
        self.on_stuck: Messenger | None = None
        self._boxes = boxes
        self._box = box
        self._guest = guest
        self._channel = channel
        self._line_end = "\r\n" if spec.terminal else "\n"

    @property
    def exit_code(self) -> int:
        return TIMED_OUT if self.exit.timed_out else self.exit.code

    async def output(self) -> AsyncIterator[Chunk]:
        """Ends when the command does, with `exit` set."""
        while chunk := await self._channel.read():
            yield chunk
        self.exit = await self._channel.receive(Exit)
        if self.exit.out_of_memory:
            record = self._box.record
            memory = (record.machine or record).memory
            message = (
                f"box: {record.name} ran out of memory ({format_size(memory)}) and a process was killed. "
                f"For more: box set {record.name} --memory {format_size(2 * memory)} "
                f"&& box restart {record.name}"
            )
            yield Chunk((message + self._line_end).encode(), is_stderr=True)

    async def write(self, data: bytes) -> bool:
        await self._rouse()
        return await self._channel.write(data)

    async def close_stdin(self) -> None:
        await self._rouse()
        self._channel.write_eof()

    async def signal(self, number: int) -> None:
        await self._rouse()
        self._channel.send(signal=number)

    def close_stdout(self) -> None:
        self._channel.send(close_stdout=True)

    def resize(self, rows: int, columns: int) -> None:
        """Wakes nothing: a sleeping box hears of it with the next key."""
        self._channel.send(rows=rows, columns=columns)

    async def _rouse(self) -> None:
        if self.on_stuck:
            try:
                await self._boxes.rouse(self._box, self._guest)
            except BoxError as error:
                await self.on_stuck(f"box: {error}{self._line_end}")


@contextlib.asynccontextmanager
async def started(
    boxes: Boxes, box: Box, spec: Exec, on_stuck: Messenger | None = None
) -> AsyncIterator[Command]:
    """Leaving the block hangs the command up. With `on_stuck`, only its input keeps the box awake."""
    async with contextlib.AsyncExitStack() as keeping_awake:
        guest = await keeping_awake.enter_async_context(boxes.use(box, "a command is running"))
        channel, process = await guest.exec(spec)
        with contextlib.closing(channel):
            command = Command(boxes, box, guest, channel, process.pid, spec)
            if on_stuck:
                command.on_stuck = on_stuck
                await keeping_awake.aclose()
            yield command


async def run_buffered(boxes: Boxes, box: Box, request: ExecRequest) -> ExecResult:
    async def feed(command: Command) -> None:
        await command.write(request.stdin.encode())
        await command.close_stdin()

    async with started(boxes, box, specify(request, detach=request.detach)) as command:
        if request.detach:
            return ExecResult(0, "", "", truncated=False, timed_out=False, pid=command.pid)
        outputs, truncated = (bytearray(), bytearray()), False
        feeding = asyncio.create_task(feed(command))
        try:
            async for chunk in command.output():
                kept = outputs[chunk.is_stderr]
                truncated |= len(kept) + len(chunk.data) > MAX_BUFFERED_OUTPUT
                kept += chunk.data[: MAX_BUFFERED_OUTPUT - len(kept)]
        finally:
            feeding.cancel()
    stdout, stderr = (output.decode(errors="replace") for output in outputs)
    return ExecResult(command.exit_code, stdout, stderr, truncated, command.exit.timed_out)
