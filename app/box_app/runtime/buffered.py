"""Commands that are answered once, with how they ended and what they printed."""

import asyncio
import base64
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from box_app.base.spools import Spool, Spools
from box_app.boxes.box import Box
from box_app.runtime.commands import RUNNING, Command, new_session, specify, start_detached, started
from box_app.runtime.guests import Guests
from box_app.vms import audit_details
from box_client.errors import Invalid
from box_client.types import ExecRequest, ExecResult
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec, Session

MAX_BUFFERED_OUTPUT = 4 << 20
# Seconds for which detached shell text is watched, and how many more for each that it took to start.
SHORTEST_WATCH, LONGEST_WATCH, WATCH_PER_START = 1, 10, 10


@dataclass
class Outcome:
    """Of a command whose output is kept until it has ended. `result` has all but that output."""

    stdout: Spool
    stderr: Spool
    result: ExecResult


@contextlib.contextmanager
def new_outcome(spools: Spools, account: str) -> Iterator[Outcome]:
    spools.require_room(account, 2 * MAX_BUFFERED_OUTPUT)
    with spools.opened(account) as stdout, spools.opened(account) as stderr:
        yield Outcome(stdout, stderr, ExecResult(0, "", "", truncated=False, timed_out=False))


async def run(guests: Guests, box: Box, request: ExecRequest, outcome: Outcome) -> None:
    async def feed(command: Command) -> None:
        await command.write(stdin)
        await command.close_stdin()

    spec, stdin = specify(request), _input_of(request)
    if request.detach:
        if stdin:
            raise Invalid("A detached command takes no input. Write it to a file first.")
        return await _run_detached(guests, box, spec, outcome)
    async with started(guests, box, spec) as command:
        feeding = asyncio.create_task(feed(command))
        try:
            await _keep_output(command, outcome)
        finally:
            feeding.cancel()


async def _run_detached(guests: Guests, box: Box, spec: Exec, outcome: Outcome) -> None:
    """A shell starts even if its command cannot, so shell text is watched for an early failure."""
    audit_details.command(box, spec := replace(spec, session=(session := new_session())))
    async with guests.use(box, RUNNING) as guest:
        began = time.monotonic()
        outcome.result.pid, outcome.result.session = await start_detached(box, guest, spec), session.id
        if not isinstance(spec.command, str):
            return
        # A box that was slow to start the shell will be as slow to run it.
        watch = min(SHORTEST_WATCH + WATCH_PER_START * (time.monotonic() - began), LONGEST_WATCH)
        # It has started, so nothing that goes wrong with watching it may pass for its failure.
        with contextlib.suppress(TimeoutError, GuestRefused, HypervisorError):
            async with asyncio.timeout(watch), _following(guests, box, guest, session) as command:
                async for _ in command.output():
                    pass
            if command.exit_code:
                outcome.result.exit_code = command.exit_code
                async with _following(guests, box, guest, session) as command:
                    await _keep_output(command, outcome)


@contextlib.asynccontextmanager
async def _following(guests: Guests, box: Box, guest: Guest, session: Session) -> AsyncIterator[Command]:
    channel, status = await guest.attach(session.id)
    with contextlib.closing(channel):
        yield Command(guests, box, guest, channel, session.id, status.pid, None)


async def _keep_output(command: Command, outcome: Outcome) -> None:
    is_cut = {False: False, True: False}
    async for data, is_stderr in command.output():
        spool = outcome.stderr if is_stderr else outcome.stdout
        room = MAX_BUFFERED_OUTPUT - spool.size
        is_cut[is_stderr] = is_cut[is_stderr] or not await spool.write(data[:room]) or len(data) > room
    result = outcome.result
    result.exit_code, result.timed_out = command.exit_code, command.exit.timed_out
    result.truncated = any(is_cut.values())


def _input_of(request: ExecRequest) -> bytes:
    if request.encoding == "utf-8":
        return request.stdin.encode()
    try:
        return base64.b64decode("".join(request.stdin.split()), validate=True)
    except ValueError as error:
        raise Invalid(f"`stdin` is not base64: {error}.") from None
