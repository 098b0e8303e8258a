"""A shell, a command or SFTP on one SSH channel."""

import asyncio
import contextlib
import secrets
import signal
from collections.abc import Callable
from typing import Any

import asyncssh
from asyncssh import constants

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks, first_of
from box_app.boxes.box import Box
from box_app.frontends.http.current import asking
from box_app.frontends.ssh.forwarding import Listener
from box_app.frontends.ssh.pipe import Pipe
from box_app.runtime import commands
from box_app.runtime.commands import Command
from box_app.runtime.guests import Guests
from box_app.vms.tools import READ_ONLY_SFTP_SERVER, SFTP_SERVER
from box_client.errors import BOX_FAILED
from box_client.local import SIGNAL_AS_STATUS
from box_client.text import printable
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest_messages import Exec, Terminal
from box_storage.archive.documents import Role

MODE_NAMES = {value: name[4:] for name, value in vars(constants).items() if name.startswith("PTY_")}
# The image has no other locales, and programs complain about one that is missing.
KNOWN_LOCALES = ("C", "C.UTF-8", "C.utf8", "POSIX")


class Session(Pipe, asyncssh.SSHServerSession[bytes]):
    def __init__(self, boxes: Guests, find_box: Callable[[Role], Box], tasks: Tasks) -> None:
        super().__init__()
        self._boxes = boxes
        self._find_box = find_box
        self._tasks = tasks
        self._command_line: str | list[str] | None = None
        self._has_terminal = False
        self._command: Command | None = None
        self._signals: asyncio.Queue[int] = asyncio.Queue(16)

    def connection_made(self, chan: Any) -> None:
        super().connection_made(chan)
        # asyncssh looks a request's handler up by name, and has none for this.
        chan._process_eow_at_openssh_dot_com_request = self._on_output_unwanted

    def _on_output_unwanted(self, packet: object) -> bool:
        """What ends `ssh NAME yes | head -1`."""
        if self._command:
            self._command.close_stdout()
        return True

    def pty_requested(self, term_type: str, term_size: Any, term_modes: Any) -> bool:
        self._has_terminal = True
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        self._command_line = command or None
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._command_line = SFTP_SERVER
        return subsystem == "sftp"

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._command:
            self._command.resize(height, width)

    def signal_received(self, name: str) -> None:
        with contextlib.suppress(KeyError, asyncio.QueueFull):
            self._signals.put_nowait(signal.Signals[f"SIG{name}"])

    def session_started(self) -> None:
        self._tasks.spawn(self._serve(), "SSH session")

    async def _serve(self) -> None:
        async def hung_up() -> None:
            await self.closed.wait()

        try:
            await first_of(self._run(), hung_up())
        except BrokenPipeError:
            pass
        except Exception as error:
            with contextlib.suppress(BrokenPipeError):
                await self._show(
                    f"box: {printable(str(explain(error)))}" + ("\r\n" if self._has_terminal else "\n")
                )
                self.channel.exit(BOX_FAILED)
        finally:
            self.channel.close()

    async def _run(self) -> None:
        is_sftp = self._command_line is SFTP_SERVER
        box, environment = self._find_box("read" if is_sftp else "use"), self._environment()
        if not asking().has("use"):
            # With nothing of the client's choosing, such as variables that would load other code.
            return await self._carry(box, Exec(READ_ONLY_SFTP_SERVER), is_interactive=True)
        signal_as_status = environment.pop(SIGNAL_AS_STATUS, None)
        with contextlib.ExitStack() as cleanup:
            if self.channel.get_agent_path():
                with contextlib.suppress(GuestRefused):  # As with sshd, the session goes on without it.
                    environment["SSH_AUTH_SOCK"] = await self._forward_agent(box, cleanup)
            spec = Exec(self._command_line, env=environment, terminal=self._terminal())
            # These wait for their user, so the box may sleep under them.
            is_interactive = self._has_terminal or is_sftp
            await self._carry(
                box, spec, is_interactive=is_interactive, signal_as_status=bool(signal_as_status)
            )

    async def _carry(
        self, box: Box, spec: Exec, *, is_interactive: bool, signal_as_status: bool = False
    ) -> None:
        async with commands.started(
            self._boxes, box, spec, self._show if is_interactive else None
        ) as command:
            self._command = command
            if (terminal := self._terminal()) and terminal != spec.terminal:
                command.resize(terminal.rows, terminal.columns)
            await first_of(self._send_output(command), self._take_input(command), self._pass_signals(command))
        self.channel.write_eof()
        if command.exit.signal in set(signal.Signals) and not signal_as_status:
            self.channel.exit_with_signal(signal.Signals(command.exit.signal or 0).name.removeprefix("SIG"))
        else:
            self.channel.exit(command.exit_code)

    async def _forward_agent(self, box: Box, cleanup: contextlib.ExitStack) -> str:
        path = f"/tmp/ssh-agent-{secrets.token_hex(8)}.sock"
        listener = await Listener.open(self._boxes, box, path)
        cleanup.callback(listener.close)
        connection = self.channel.get_connection()
        serving = listener.serve(lambda pipe: connection.create_agent_connection(lambda: pipe), self._tasks)
        self._tasks.spawn(serving, "agent forwarding")
        return path

    async def _send_output(self, command: Command) -> None:
        async for chunk in command.output():
            await self.write(chunk.data, is_stderr=chunk.is_stderr)

    async def _take_input(self, command: Command) -> None:
        while data := await self.read():
            await command.write(data)
        await command.close_stdin()
        await self.closed.wait()
        raise BrokenPipeError

    async def _pass_signals(self, command: Command) -> None:
        while True:
            await command.signal(await self._signals.get())

    async def _show(self, text: str) -> None:
        await self.write(text.encode(errors="replace"), is_stderr=True)

    def _terminal(self) -> Terminal | None:
        if not self._has_terminal:
            return None
        columns, rows, *_ = self.channel.get_terminal_size()
        modes = {
            MODE_NAMES[code]: value
            for code, value in self.channel.get_terminal_modes().items()
            if code in MODE_NAMES
        }
        return Terminal(rows, columns, modes)

    def _environment(self) -> dict[str, str]:
        client, server = (self.channel.get_extra_info(end)[:2] for end in ("peername", "sockname"))
        return {
            **{
                name: value
                for name, value in self.channel.get_environment().items()
                if value in KNOWN_LOCALES or not (name == "LANG" or name.startswith("LC_"))
            },
            **({"TERM": self.channel.get_terminal_type() or "dumb"} if self._has_terminal else {}),
            "SSH_CLIENT": f"{client[0]} {client[1]} {server[1]}",
            "SSH_CONNECTION": f"{client[0]} {client[1]} {server[0]} {server[1]}",
        }
