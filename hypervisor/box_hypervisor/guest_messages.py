"""What the host and the agent say to each other. The bounds hold against a hostile agent."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Names = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=10)]


class Provision(Struct, frozen=True):
    """What a box is told when it starts."""

    hostname: str
    machine_id: str
    disk_size: int
    files: dict[str, str]
    authorities: str
    environment: dict[str, str]
    run_init: bool = True
    only_to_look: bool = False


class Terminal(Struct, frozen=True):
    rows: int
    columns: int
    modes: dict[str, int] = {}


class Exec(Struct, frozen=True):
    command: str | list[str] | None  # Shell text, an argument list, or a login shell.
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: float | None = None
    terminal: Terminal | None = None
    detach: bool = False


class Refusal(Struct):
    error: Annotated[str, Meta(pattern=r"^E[A-Z0-9]{1,20}\Z")] | None = None
    message: Annotated[str, Meta(max_length=2000)] = ""


class Done(Struct):
    pass


class Hello(Struct):
    version: Count
    machine_id: Annotated[str, Meta(max_length=64)] | None  # None until the box has been started.


class Frozen(Struct):
    changed: bool


class Shutdown(Struct):
    restart: bool
    init_failed: bool


class Activity(Struct):
    cpu_seconds: float
    disk_bytes: Count
    foreground_jobs: Names
    detached_commands: Names
    disk_changed: bool


class Started(Struct):
    pid: Count  # As the box sees it for a detached command; otherwise only a label.


class Exit(Struct, frozen=True):
    code: Annotated[int, Meta(ge=0, le=255)]
    signal: Annotated[int, Meta(ge=1, le=64)] | None = None
    timed_out: bool = False
    out_of_memory: bool = False


class FileStatus(Struct):
    size: Count
    mode: Annotated[int, Meta(ge=0, le=0o7777)]
    is_folder: bool


class Listening(Struct):
    port: Annotated[int, Meta(ge=0, le=65535)]


class Accepted(Struct):
    ticket: Count
