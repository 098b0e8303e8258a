"""Commands and terminals. Each is a session of the box, which clients name by its process id."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta, field

from box_app.facade.types import Command, Exit, GuestRefused, Terminal
from box_app.frontends.e2b.calls import Call, Wire
from box_app.frontends.e2b.errors import DeadlineExceeded, Unsupported
from box_app.frontends.e2b.frames import last_frame
from box_client.errors import Invalid
from box_client.types import ExecStart, KillSession

Length = Annotated[int, Meta(ge=0, le=65535)]
KEEPALIVE: object = {"event": {"keepalive": {}}}
NO_TAGS = "tags on commands", "Name a command by its pid."


class Size(Wire):
    cols: Length = 0
    rows: Length = 0


class Pty(Wire):
    size: Size = field(default_factory=Size)


class Config(Wire):
    cmd: str = ""
    args: list[str] = field(default_factory=list)
    envs: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None


class Start(Wire):
    process: Config
    pty: Pty | None = None
    stdin: bool = True
    tag: str | None = None


class Selector(Wire):
    pid: Annotated[int, Meta(ge=0, le=2**32)] = 0
    tag: str | None = None


class Input(Wire):
    stdin: bytes = b""
    pty: bytes = b""


class About(Wire):
    """Any request about one process."""

    process: Selector
    input: Input = field(default_factory=Input)
    pty: Pty | None = None
    signal: str = ""

    @property
    def pid(self) -> int:
        if self.process.tag is not None:
            raise Unsupported(*NO_TAGS)
        return self.process.pid


class Data(Wire):
    input: Input


class Streamed(Wire):
    start: About | None = None
    data: Data | None = None


async def start(call: Call) -> None:
    """The command is killed when its time is up, even if its client has left."""

    async def run() -> None:
        async with contextlib.AsyncExitStack() as running:
            starting = call.facade.commands.start(call.caller, call.name, request, _unheard, as_session=True)
            try:
                command = await running.enter_async_context(starting)
            except GuestRefused as refusal:
                if refusal.code != "ENOENT":
                    raise
                raise Invalid(f"The working folder does not exist: {refusal}") from None
            await _carry(call, command)

    asked = await call.read_only_frame(Start)
    if asked.tag is not None:
        raise Unsupported(*NO_TAGS)
    process, size = asked.process, asked.pty.size if asked.pty else Size()
    request = ExecStart(
        command=[process.cmd, *process.args],
        user=call.user,
        cwd=process.cwd or None,
        env=process.envs,
        timeout=call.timeout,
        stdin=asked.stdin,
        tty=asked.pty is not None,
        rows=size.rows,
        cols=size.cols,
    )
    await call.stream(run(), KEEPALIVE)


async def connect(call: Call) -> None:
    async def follow() -> None:
        async with call.facade.commands.attach(
            call.caller, call.name, pid, _unheard, replay=False
        ) as command:
            await _carry(call, command)

    pid, timeout = (await call.read_only_frame(About)).pid, call.timeout
    await call.stream(follow(), KEEPALIVE, timeout)


async def list_all(call: Call) -> None:
    await call.read(Wire)
    found = []
    for process in await call.facade.commands.list_processes(call.caller, call.name):
        if launch := process.session:
            cmd, *args = (
                launch.command if isinstance(launch.command, list) and launch.command else process.command
            )
            found.append(
                {"pid": process.pid, "config": Config(cmd=cmd, args=args, envs=launch.env, cwd=launch.cwd)}
            )
    await call.answer({"processes": found})


async def send_input(call: Call) -> None:
    async def content() -> AsyncIterator[bytes]:
        yield asked.input.stdin + asked.input.pty

    asked = await call.read(About)
    await call.attend(call.facade.commands.send_input(call.caller, call.name, asked.pid, content()))
    await call.answer({})


async def stream_input(call: Call) -> None:
    async def content() -> AsyncIterator[bytes]:
        async for message in messages:
            if message.data:
                yield message.data.input.stdin + message.data.input.pty

    messages = call.read_each(Streamed)
    if (first := await anext(messages, None)) is None or first.start is None:
        raise Invalid("The first message must name the process.")
    await call.facade.commands.send_input(call.caller, call.name, first.start.pid, content())
    await call.emit({})
    await call.write(last_frame(), is_last=True)


async def close_stdin(call: Call) -> None:
    pid = (await call.read(About)).pid
    await call.attend(call.facade.commands.send_input(call.caller, call.name, pid, close=True))
    await call.answer({})


async def update(call: Call) -> None:
    asked = await call.read(About)
    terminal = Terminal(asked.pty.size.rows, asked.pty.size.cols) if asked.pty else None
    await call.facade.commands.send_input(call.caller, call.name, asked.pid, terminal=terminal)
    await call.answer({})


async def send_signal(call: Call) -> None:
    asked = await call.read(About)
    signal = asked.signal.removeprefix("SIGNAL_")
    # With a grace, the answer waits for its end, so that it is no longer listed.
    request = KillSession(signal=signal, grace=10 if signal == "SIGKILL" else 0)
    await call.facade.commands.kill_session(call.caller, call.name, asked.pid, request)
    await call.answer({})


async def _carry(call: Call, command: Command) -> None:
    await call.emit({"event": {"start": {"pid": command.pid}}})
    async for data, is_stderr in command.output():
        kind = "pty" if command.terminal else "stderr" if is_stderr else "stdout"
        await call.emit({"event": {"data": {kind: data}}})
    if command.exit.timed_out:
        raise DeadlineExceeded("The command was killed at its deadline")
    await call.emit({"event": {"end": _ending(command.exit)}})


def _ending(ending: Exit) -> dict[str, object]:
    code = -1 if ending.signal else ending.code
    status = f"signal: {ending.signal}" if ending.signal else f"exit status {code}"
    return {"exitCode": code, "exited": not ending.signal, "status": status} | (
        {"error": status} if code else {}
    )


async def _unheard(message: str) -> None:
    """Input comes in requests of its own, which report their own failures."""
