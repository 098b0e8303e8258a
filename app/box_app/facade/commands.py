"""Commands in a box, and sessions, which are commands that outlive their clients."""

import contextlib
import secrets
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from msgspec.structs import replace

from box_app.base.spools import Spools
from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box, rule_of
from box_app.facade.types import Caller, Command, Login, Messenger, Outcome, Terminal
from box_app.runtime import buffered, commands, listeners, sessions
from box_app.runtime.guests import Guests
from box_app.vms.tools import READ_ONLY_SFTP_SERVER, SFTP_SERVER
from box_client.errors import NotFound
from box_client.types import (
    ExecRequest,
    ExecStart,
    KillSession,
    ProcessInfo,
    SessionInfo,
    SessionOutput,
    StartSession,
)
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest_messages import Exec


@dataclass(frozen=True)
class CommandCalls(Calls):
    """A box may sleep under a terminal or SFTP. If input then cannot wake it, `on_stuck` hears why.

    Where a session may be given as a number, that is the process id of one that is running.
    """

    _guests: Guests
    _spools: Spools

    @on_box("use", wakes=True)
    @contextlib.asynccontextmanager
    async def run(self, caller: Caller, box: Box, request: ExecRequest) -> AsyncIterator[Outcome]:
        """Waits for the command to end. Its output is kept for the length of the block."""
        with buffered.new_outcome(self._spools, caller.account) as outcome:
            await buffered.run(self._guests, box, request, outcome)
            yield outcome

    @on_box("use")
    async def validate(self, caller: Caller, box: Box, request: ExecStart) -> None:
        """Raises what `start` would for a bad request, and starts nothing."""
        commands.specify(request)

    @on_box("use", wakes=True)
    @contextlib.asynccontextmanager
    async def start(
        self,
        caller: Caller,
        box: Box,
        request: ExecStart,
        on_stuck: Messenger,
        *,
        as_session: bool = False,
        linger: float | None = None,
    ) -> AsyncIterator[Command]:
        """Leaving the block hangs the command up. A session carries on, for `linger` seconds or for good."""
        spec = replace(
            commands.specify(request), session=commands.new_session(linger) if as_session else None
        )
        async with commands.started(self._guests, box, spec, on_stuck if request.tty else None) as command:
            if not (request.stdin or request.tty):
                await command.close_stdin()
            yield command

    @on_box("use", wakes=True)
    def log_in(
        self, caller: Caller, box: Box, command: str | None, login: Login, on_stuck: Messenger
    ) -> AbstractAsyncContextManager[Command]:
        """As sshd would start it. With no command, it is a login shell."""
        return self._logged_in(box, command, login, on_stuck if login.terminal else None)

    @on_box("read", wakes=True)
    def serve_sftp(
        self, caller: Caller, box: Box, login: Login, on_stuck: Messenger
    ) -> AbstractAsyncContextManager[Command]:
        """OpenSSH's SFTP server. It is read-only for a caller who may not run commands in the box."""
        if self._guard.allows(caller, writing := rule_of(self.log_in), box.name):
            self._guard.watch(caller, writing, box.name)
            return self._logged_in(box, SFTP_SERVER, login, on_stuck)
        # With nothing of the client's choosing, such as variables that would load other code.
        return commands.started(self._guests, box, Exec(READ_ONLY_SFTP_SERVER), on_stuck)

    @on_box("use", wakes=True)
    async def start_session(self, caller: Caller, box: Box, request: StartSession) -> SessionInfo:
        return await sessions.start(self._guests, box, request)

    @on_box("read", wakes=True)
    async def list_sessions(self, caller: Caller, box: Box) -> list[SessionInfo]:
        """Those that are running, and the last 20 that have ended. Wakes a sleeping box."""
        return await sessions.list_all(self._guests, box)

    @on_box("read", wakes=True)
    async def get_session(self, caller: Caller, box: Box, session: str) -> SessionInfo:
        for each in await sessions.list_all(self._guests, box):
            if each.id == session:
                return each
        raise NotFound(f"{box.name} has no session {session[:80]!r}.")

    @on_box("use", wakes=True)
    def attach(
        self, caller: Caller, box: Box, session: str | int, on_stuck: Messenger, *, replay: bool = True
    ) -> AbstractAsyncContextManager[Command]:
        """With `replay`, its output begins with what is recent."""
        return commands.attached(self._guests, box, session, on_stuck, replay=replay)

    @on_box("use", wakes=True)
    async def send_input(
        self,
        caller: Caller,
        box: Box,
        session: str | int,
        content: AsyncIterable[bytes] | None = None,
        *,
        terminal: Terminal | None = None,
        close: bool = False,
    ) -> None:
        """Without attaching. `terminal` is a new size. It returns once the command has been given it all."""
        await sessions.send_input(self._guests, box, session, content, terminal, close)

    @on_box("use", wakes=True)
    async def list_processes(self, caller: Caller, box: Box) -> list[ProcessInfo]:
        """It takes the role `use`, since it shows the variables that sessions were given."""
        return await sessions.processes(self._guests, box)

    @on_box("use", wakes=True)
    async def read_session(self, caller: Caller, box: Box, session: str, wait: float) -> SessionOutput:
        """Its recent output, once it has ended or `wait` seconds have passed."""
        return await sessions.output(self._guests, box, session, wait)

    @on_box("use", wakes=True)
    async def kill_session(
        self, caller: Caller, box: Box, session: str | int, request: KillSession
    ) -> SessionInfo:
        return await sessions.kill(self._guests, box, session, request)

    @contextlib.asynccontextmanager
    async def _logged_in(
        self, box: Box, command: str | list[str] | None, login: Login, on_stuck: Messenger | None
    ) -> AsyncIterator[Command]:
        env = dict(login.env)
        with contextlib.ExitStack() as cleanup:
            if login.agent:
                with contextlib.suppress(GuestRefused):  # As with sshd, the session goes on without it.
                    path = f"/tmp/ssh-agent-{secrets.token_hex(8)}.sock"
                    listener = await listeners.listen(self._guests, box, path)
                    cleanup.callback(listener.close)
                    box.spawn("agent forwarding", listener.serve(login.agent))
                    env["SSH_AUTH_SOCK"] = path
            spec = Exec(command, env=env, terminal=login.terminal)
            async with commands.started(self._guests, box, spec, on_stuck) as started:
                yield started
