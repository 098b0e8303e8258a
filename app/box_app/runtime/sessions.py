"""Commands that outlive their clients. The box's agent holds them, so they last as long as its processes."""

import asyncio
import contextlib
from collections.abc import AsyncIterable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.runtime import commands
from box_app.runtime.guests import Guests
from box_app.vms import audit_details, outcomes
from box_client.errors import Invalid, NotFound
from box_client.types import KillSession, ProcessInfo, SessionInfo, SessionOutput, StartSession
from box_hypervisor.guest_messages import Done, Exit, SessionStatus, Terminal

LOOKING = "its sessions are being looked at"
MAX_GRACE = 600
# Each key of a terminal may be a request of its own.
INPUT_NOTED_EVERY = 600
MAX_OUTPUT = 256 << 10
# Nothing marks the end of what a session has kept, so it is read until it pauses, or for so long.
PAUSE, LONGEST_REPLAY = 0.5, 3


async def start(guests: Guests, box: Box, request: StartSession) -> SessionInfo:
    if request.command is None and not request.tty:
        raise Invalid("Give a command, or set `tty` for a login shell.")
    session = replace(commands.new_session(), keeps_input=request.stdin)
    if request.idle_linger is not None:
        if request.command is not None:
            raise Invalid("`idle_linger` is for a login shell. To limit a command, give a `timeout`.")
        linger = validation.seconds(request.idle_linger, "`idle_linger`", least=1)
        session = replace(session, idle_linger=linger)
    spec = replace(commands.specify(request), session=session)
    audit_details.command(box, spec)
    async with guests.use(box, commands.RUNNING) as guest:
        if request.stdin:  # An agent that would close the input all the same refuses this too.
            await guest.processes()
        await commands.start_detached(box, guest, spec)
        found = [each for each in await guest.sessions() if each.id == session.id]
    if not found:
        raise NotFound("The command ran, but so many others have ended since that its session has gone.")
    return _describe(found[0])


async def list_all(guests: Guests, box: Box) -> list[SessionInfo]:
    if not box.may_have_processes:
        return []  # It has no processes, so there is no need to start it.
    async with guests.use(box, LOOKING) as guest:
        return [_describe(each) for each in await guest.sessions()]


async def output(guests: Guests, box: Box, session_id: str, seconds: float) -> SessionOutput:
    if not box.may_have_processes:
        raise NotFound(f"{box.name} has no session {session_id[:80]!r}.")
    recent, now = bytearray(), asyncio.get_running_loop().time
    async with guests.use(box, LOOKING) as guest:
        channel, status = await guest.attach(session_id)
        box.note("attach", session=session_id)
        with contextlib.closing(channel), contextlib.suppress(TimeoutError):
            await guest.sessions()  # However slow the box is, it has begun to send by its answer.
            earliest, latest = now() + seconds, now() + max(seconds, LONGEST_REPLAY)
            async with asyncio.timeout_at(latest) as deadline:
                while True:
                    if status.exit is None:
                        deadline.reschedule(min(max(earliest, now() + PAUSE), latest))
                    if not (chunk := await channel.read()):
                        break
                    recent += chunk.data
                    del recent[:-MAX_OUTPUT]
                status = replace(status, exit=await channel.receive(Exit))
    return SessionOutput(_describe(status), recent.decode(errors="replace"))


async def processes(guests: Guests, box: Box) -> list[ProcessInfo]:
    if not box.may_have_processes:
        return []
    async with guests.use(box, LOOKING) as guest:
        return msgspec.convert(await guest.processes(), list[ProcessInfo], from_attributes=True)


async def send_input(
    guests: Guests,
    box: Box,
    session_id: str | int,
    content: AsyncIterable[bytes] | None,
    terminal: Terminal | None,
    close: bool,
) -> None:
    if content:
        box.trail.note_unless_recent("attach", {"session": session_id}, INPUT_NOTED_EVERY)
    async with guests.use(box, commands.RUNNING) as guest:
        with contextlib.closing(await guest.feed(session_id, terminal, close)) as channel:
            if content:
                async for data in content:
                    box.uses.note_input()
                    if not await channel.write(data):
                        break
            channel.write_eof()
            await channel.receive(Done)


async def kill(guests: Guests, box: Box, session_id: str | int, request: KillSession) -> SessionInfo:
    number = None if request.signal is None else validation.signal_number(request.signal)
    grace = validation.seconds(request.grace, "The grace", most=MAX_GRACE)
    box.note("signal", session=session_id, signal=request.signal)
    async with guests.use(box, LOOKING) as guest:
        return _describe(await guest.kill_session(session_id, number, grace))


def _describe(status: SessionStatus) -> SessionInfo:
    return SessionInfo(
        id=status.id,
        command=status.command,
        cwd=status.cwd,
        tty=status.tty,
        pid=status.pid,
        created_at=datetime.fromtimestamp(status.created_at, UTC),
        active_at=datetime.fromtimestamp(status.active_at, UTC),
        clients=status.clients,
        exit_code=None if status.exit is None else outcomes.exit_code(status.exit),
    )
