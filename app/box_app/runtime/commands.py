"""Commands in a box, as every front end runs them."""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from box_app.audit.actor import acting_as, current_actor
from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.runtime.entries import expand_home
from box_app.runtime.guests import Guests
from box_app.vms import audit_details, outcomes
from box_client.errors import BoxError
from box_client.types import ExecRequest, ExecStart, StartSession
from box_client.units import format_size
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Chunk, Guest
from box_hypervisor.guest_messages import Exec, Exit, Session, Terminal

MAX_TEXT = 1000
RUNNING = "a command is running"

Messenger = Callable[[str], Awaitable[None]]


def specify(request: ExecRequest | ExecStart | StartSession) -> Exec:
    validation.check_command(request.command, request.cwd, request.env)
    timeout = (
        None if request.timeout is None else validation.seconds(request.timeout, "A timeout", least=0.001)
    )
    spec = Exec(request.command, request.user, request.cwd, request.env, timeout)
    if isinstance(request, ExecRequest) or not request.tty:
        return spec
    return replace(
        spec, terminal=Terminal(request.rows, request.cols), env={"TERM": "xterm-256color", **spec.env}
    )


async def located(guest: Guest, spec: Exec) -> Exec:
    """With no `~` in its working folder, since the agent takes that as it is."""
    return replace(spec, cwd=await expand_home(guest, spec.cwd, spec.user)) if spec.cwd else spec


def new_session(linger: float | None = None) -> Session:
    return Session(secrets.token_hex(4), linger)


async def start_detached(box: Box, guest: Guest, spec: Exec) -> int:
    """A session. Returns its process id."""
    try:
        pid = await guest.start_detached(await located(guest, spec))
    except GuestRefused:
        outcomes.note_end(box, spec, None)
        raise
    outcomes.expect_session(box, spec.session)
    return pid


class Command:
    def __init__(
        self,
        guests: Guests,
        box: Box,
        guest: Guest,
        channel: Channel,
        label: str,
        pid: int,
        terminal: Terminal | None,
        text: str = "",
        created_at: float | None = None,
        on_stuck: Messenger | None = None,
        on_end: Callable[[Exit], None] | None = None,
    ) -> None:
        """With `on_stuck`, the box may sleep under it. That hears why, if input fails to wake the box."""
        # Its session's id, if it is one.
        self.id = label
        # As the box sees it, if it is a session. It is 0 if the program could not be started.
        self.pid = pid
        self.terminal = terminal
        self.text = text
        self.created_at = time.time() if created_at is None else created_at
        self.exit = Exit(255)
        self._on_stuck = on_stuck
        self._on_end = on_end or partial(outcomes.note_end_of_session, box, label)
        self._guests = guests
        self._box = box
        self._guest = guest
        self._channel = channel
        self._line_end = "\r\n" if terminal else "\n"

    @property
    def exit_code(self) -> int:
        return outcomes.exit_code(self.exit)

    async def output(self) -> AsyncIterator[Chunk]:
        """Ends when the command does, with `exit` set."""
        while chunk := await self._channel.read():
            yield chunk
        self.exit = await self._channel.receive(Exit)
        self._on_end(self.exit)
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
        if self._on_stuck:
            try:
                await self._guests.rouse(self._box, self._guest)
            except BoxError as error:
                await self._on_stuck(f"box: {error}{self._line_end}")


@contextlib.asynccontextmanager
async def started(
    guests: Guests, box: Box, spec: Exec, on_stuck: Messenger | None = None
) -> AsyncIterator[Command]:
    """Leaving the block hangs the command up, unless it is a session.

    With `on_stuck`, only its input keeps the box awake.
    """
    starter, is_noted = current_actor(), False

    def note_end(ending: Exit | None) -> None:
        nonlocal is_noted
        if not is_noted:
            is_noted = True
            with acting_as(starter):
                outcomes.note_end(box, spec, ending)

    audit_details.command(box, spec)
    async with contextlib.AsyncExitStack() as running, contextlib.AsyncExitStack() as keeping_awake:
        running.callback(note_end, None)
        guest = await keeping_awake.enter_async_context(guests.use(box, RUNNING))
        channel, process = await guest.exec(await located(guest, spec))
        outcomes.expect_session(box, spec.session)
        is_noted = spec.session is not None  # A session outlives the block.
        with contextlib.closing(channel):
            label = spec.session.id if spec.session else str(process.pid)
            words = spec.command if isinstance(spec.command, list) else [spec.command or ""]
            text = " ".join(words)[:MAX_TEXT]
            if on_stuck:
                await keeping_awake.aclose()
            yield Command(
                *(guests, box, guest, channel, label, process.pid, spec.terminal, text),
                on_stuck=on_stuck,
                on_end=None if spec.session else note_end,
            )


@contextlib.asynccontextmanager
async def attached(
    guests: Guests, box: Box, session_id: str | int, on_stuck: Messenger, *, replay: bool = True
) -> AsyncIterator[Command]:
    """With `replay`, its output begins with what is recent. The box may sleep under a terminal."""
    async with contextlib.AsyncExitStack() as keeping_awake:
        guest = await keeping_awake.enter_async_context(guests.use(box, RUNNING))
        channel, session = await guest.attach(session_id, replay=replay)
        box.note("attach", session=session.id)
        with contextlib.closing(channel):
            if session.tty:
                await keeping_awake.aclose()
            terminal, messenger = (Terminal(24, 80), on_stuck) if session.tty else (None, None)
            yield Command(
                guests,
                box,
                guest,
                channel,
                session.id,
                session.pid,
                terminal,
                session.command,
                session.created_at,
                messenger,
            )
