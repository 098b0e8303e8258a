"""The API's requests and answers about commands, sessions, guest services and timed wakes."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from box_client.base_types import Duration, Request

Encoding = Literal["utf-8", "base64"]
Command = Annotated[str | list[str], Meta(description="Shell text, or a program and its arguments")]


class ExecRequest(Request):
    command: Command
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: Duration | None = None
    stdin: str = ""
    detach: bool = False
    encoding: Annotated[Encoding, Meta(description="Of `stdin`, `stdout` and `stderr`")] = "utf-8"


class ExecResult(Struct):
    exit_code: Annotated[int, Meta(description="128+N for signal N, 124 for a timeout; 0 if left running")]
    stdout: str
    stderr: str
    truncated: bool
    timed_out: bool
    pid: Annotated[int, Meta(description="Of a detached command")] | None = None
    session: Annotated[str, Meta(description="Of a detached command")] | None = None


class StartSession(Request):
    command: Annotated[str | list[str], Meta(description="A login shell, if left out")] | None = None
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: Duration | None = None
    stdin: Annotated[bool, Meta(description="Leave its input open, for later")] = False
    tty: bool = False
    rows: Annotated[int, Meta(ge=0, le=65535)] = 24
    cols: Annotated[int, Meta(ge=0, le=65535)] = 80
    idle_linger: (
        Annotated[
            float | str, Meta(description="Ends a login shell that has no client and no job for so long")
        ]
        | None
    ) = None


class SessionInfo(Struct):
    id: str
    command: str
    cwd: str
    tty: bool
    pid: int
    created_at: datetime
    active_at: Annotated[datetime, Meta(description="Of its last input or output")]
    clients: Annotated[int, Meta(description="How many are attached")]
    exit_code: Annotated[int, Meta(description="Set once it has ended")] | None


class SessionOutput(Struct):
    session: SessionInfo
    output: Annotated[str, Meta(description="The last 256 KiB of its stdout and stderr, together")]


class Launch(Struct):
    id: Annotated[str, Meta(description="The session's")]
    command: Annotated[str | list[str], Meta(description="Null for a login shell")] | None
    cwd: str | None
    env: dict[str, str]


class ProcessInfo(Struct):
    pid: int
    parent: Annotated[int, Meta(description="Null for one that Box started")] | None
    user: str
    command: Annotated[list[str], Meta(description="What it is running now, up to 4 KiB of it")]
    memory: Annotated[int, Meta(description="Bytes of RAM")]
    session: Annotated[Launch, Meta(description="How it was started, if it is a session")] | None


class KillSession(Request):
    signal: Annotated[str, Meta(description="TERM if left out; HUP for a terminal")] | None = None
    grace: Annotated[float | str, Meta(description="How long until KILL follows; 0 for never")] = 10


class SendSignal(Request):
    signal: str


class DefineService(Request):
    command: Command
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    needs: Annotated[list[str], Meta(description="Services that must be running before it starts")] = []
    http_port: Annotated[int, Meta(ge=1, le=65535, description="The box's URL leads here")] | None = None


class ServiceInfo(Struct):
    name: str
    command: str | list[str]
    user: str | None
    cwd: str | None
    env: dict[str, str]
    needs: list[str]
    http_port: int | None
    enabled: Annotated[bool, Meta(description="False once stopped, until it is started")]
    status: Annotated[
        Literal["waiting", "starting", "running", "stopping", "failed", "stopped", "paused"],
        Meta(description="`waiting` for what it needs; `failed` until its next try; `paused` with its box"),
    ]
    pid: int | None = None
    started_at: datetime | None = None
    restarts: int = 0
    next_restart_at: datetime | None = None
    error: Annotated[str, Meta(description="How it last ended")] | None = None


class AddWake(Request):
    when: Annotated[str, Meta(description="A time, a delay such as `10m`, or a cron schedule")]
    command: Command | None = None
    timezone: Annotated[str, Meta(description="For a schedule, or a time with no offset")] = "UTC"


class WakeInfo(Struct):
    id: str
    next_at: datetime
    cron: str | None
    timezone: str
    command: str | list[str] | None
    last_at: datetime | None
    last_error: str | None
