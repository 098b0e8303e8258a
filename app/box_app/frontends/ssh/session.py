"""A shell, a command or SFTP on one SSH channel."""

import asyncio
import contextlib
import signal
from functools import partial
from typing import Any

import asyncssh
from asyncssh import constants

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks, first_of
from box_app.facade.types import Command, Login, PortHandler, Terminal
from box_app.frontends.ssh import forwarding
from box_app.frontends.ssh.pipe import Pipe
from box_app.frontends.ssh.relaying import RemoteCommand, Target
from box_client.errors import BOX_FAILED
from box_client.local import SIGNAL_AS_STATUS
from box_client.text import printable

MODE_NAMES = {value: name[4:] for name, value in vars(constants).items() if name.startswith("PTY_")}
# The image has no other locales, and programs complain about one that is missing.
KNOWN_LOCALES = ("C", "C.UTF-8", "C.utf8", "POSIX")


class Session(Pipe, asyncssh.SSHServerSession[bytes]):
    def __init__(self, target: Target, tasks: Tasks) -> None:
        super().__init__()
        self._target = target
        self._tasks = tasks
        self._command_line: str | None = None
        self._is_sftp = False
        self._has_terminal = False
        self._command: Command | RemoteCommand | None = None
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
        self._is_sftp = subsystem == "sftp"
        return self._is_sftp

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
        environment = self._environment()
        signal_as_status = environment.pop(SIGNAL_AS_STATUS, None)
        login = Login(environment, self._terminal(), self._agent())
        async with self._target.session(
            self._command_line, login, self._show, is_sftp=self._is_sftp
        ) as command:
            self._command = command
            if (terminal := self._terminal()) and terminal != command.terminal:
                command.resize(terminal.rows, terminal.columns)
            try:
                await first_of(
                    self._send_output(command), self._take_input(command), self._pass_signals(command)
                )
            finally:
                self._command = None  # Its link to another host may be another session's next.
        self.channel.write_eof()
        if command.exit.signal in set(signal.Signals) and not signal_as_status:
            self.channel.exit_with_signal(signal.Signals(command.exit.signal or 0).name.removeprefix("SIG"))
        else:
            self.channel.exit(command.exit_code)

    def _agent(self) -> PortHandler | None:
        if not self.channel.get_agent_path():
            return None
        connection = self.channel.get_connection()
        return partial(forwarding.out_of_box, lambda pipe: connection.create_agent_connection(lambda: pipe))

    async def _send_output(self, command: Command | RemoteCommand) -> None:
        async for chunk in command.output():
            await self.write(chunk.data, is_stderr=chunk.is_stderr)

    async def _take_input(self, command: Command | RemoteCommand) -> None:
        while data := await self.read():
            await command.write(data)
        await command.close_stdin()
        await self.closed.wait()
        raise BrokenPipeError

    async def _pass_signals(self, command: Command | RemoteCommand) -> None:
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
