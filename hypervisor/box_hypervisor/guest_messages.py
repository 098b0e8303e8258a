"""What the host and the agent say to each other. The bounds hold against a hostile agent."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from box_guest.wire.starts import RING_SIZE

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Text = Annotated[str, Meta(max_length=200)]
Names = Annotated[list[Text], Meta(max_length=10)]
FilePath = Annotated[str, Meta(max_length=16384)]
UnixTime = Annotated[float, Meta(ge=0, le=2**37)]


class Service(Struct, frozen=True):
    name: str
    command: str | list[str]
    user: str | None
    cwd: str | None
    env: dict[str, str]
    needs: list[str]
    port: int | None


class Setup(Struct, frozen=True):
    """What the host may change while the box runs or sleeps. The agent remembers the last one's digest."""

    environment: dict[str, str] = {}
    services: list[Service] = []
    authority: str = ""  # The certificate that signs for the hosts of its secrets.
    user: str | None = None  # USER or USER:GID, in place of `agent`.
    workdir: str | None = None  # In place of the user's home.
    digest: str = ""


class Provision(Struct, frozen=True):
    """What a box is told when it starts."""

    hostname: str
    machine_id: str
    disk_size: int
    files: dict[str, str]
    authorities: str
    setup: Setup = Setup()
    run_init: bool = True
    only_to_look: bool = False


class Terminal(Struct, frozen=True):
    rows: int
    columns: int
    modes: dict[str, int] = {}


class Session(Struct, frozen=True):
    id: str
    linger: float | None = None  # How long it may run with no client attached.
    keeps_input: bool = False  # Open, even if it starts with no client.
    # Unlike `linger`, this spares a command that is running. An older agent ignores it, and ends nothing.
    idle_linger: float | None = None


class Exec(Struct, frozen=True):
    command: str | list[str] | None  # Shell text, an argument list, or a login shell.
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = {}
    timeout: float | None = None
    terminal: Terminal | None = None
    session: Session | None = None  # Without one, the command is hung up when its channel closes.


class Refusal(Struct):
    error: Annotated[str, Meta(pattern=r"^E[A-Z0-9]{1,20}\Z")] | None = None
    message: Annotated[str, Meta(max_length=2000)] = ""


class Done(Struct):
    pass


class Hello(Struct):
    version: Count
    machine_id: Annotated[str, Meta(max_length=64)] | None  # None until the box has been started.
    setup_digest: Text | None = None


class Clock(Struct):
    time: UnixTime


class Dropped(Struct):
    dropped: bool


class Frozen(Struct):
    changed: bool


class Shutdown(Struct):
    restart: bool
    init_failed: bool


class Gauges(Struct):
    cpu_percent: Annotated[float, Meta(ge=0, le=100)]
    memory_total: Count
    memory_used: Count
    memory_cached: Count
    disk_total: Count
    disk_used: Count


class Activity(Struct):
    cpu_seconds: float
    disk_bytes: Count
    foreground_jobs: Names
    detached_commands: Names
    disk_changed: bool
    gauges: Gauges | None = None
    has_unflushed: bool = False


class Job(Struct):
    cause: Text
    seconds: Annotated[float, Meta(ge=0, le=10**9)]  # Until it is due.


class CronSchedule(Struct):
    cron: Text
    cause: Text


class Agenda(Struct):
    """What the box has set itself to do. Its crontabs come apart, for the host to work out."""

    job: Job | None
    stay_up_for: Text | None  # A job that counts only the time that the box is awake.
    schedules: Annotated[list[CronSchedule], Meta(max_length=100)]
    timezone: Text


class Kill(Struct):
    program: Text
    memory: Count


class ProcessReport(Struct):
    """`size` bytes of records follow it."""

    size: Annotated[int, Meta(ge=0, le=RING_SIZE)]
    now: Count
    dropped: Count
    kills: Annotated[list[Kill], Meta(max_length=100)]


class Started(Struct):
    pid: Count  # As the box sees it for a session; otherwise only a label.


class Exit(Struct, frozen=True):
    code: Annotated[int, Meta(ge=0, le=255)]
    signal: Annotated[int, Meta(ge=1, le=64)] | None = None
    timed_out: bool = False
    out_of_memory: bool = False


class SessionStatus(Struct):
    id: Text
    command: Text
    cwd: Text
    tty: bool
    pid: Count
    created_at: UnixTime
    active_at: UnixTime
    clients: Count
    exit: Exit | None


class SessionList(Struct):
    sessions: Annotated[list[SessionStatus], Meta(max_length=1000)]


class Launch(Struct):
    """A session, as it was asked for."""

    id: Text
    command: str | list[str] | None
    cwd: str | None
    env: dict[str, str]


class Process(Struct):
    pid: Count
    parent: Count | None
    user: Text
    command: list[str]
    memory: Count
    session: Launch | None


class ServiceStatus(Struct):
    name: Text
    status: Literal["waiting", "starting", "running", "stopping", "failed"]
    restarts: Count
    pid: Count | None = None
    started_at: UnixTime | None = None
    next_restart_at: UnixTime | None = None
    error: Text | None = None


class ServiceList(Struct):
    services: Annotated[list[ServiceStatus], Meta(max_length=1000)]


class FileStatus(Struct):
    size: Count
    mode: Annotated[int, Meta(ge=0, le=0o7777)]
    is_folder: bool


class Entry(Struct):
    fields: Annotated[list[FilePath], Meta(max_length=8)]


class Watching(Struct):
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{1,64}\Z")]
    path: FilePath


class FileChange(Struct):
    kind: Literal["created", "written", "removed", "moved", "attributes"]
    name: FilePath


class FileChanges(Struct):
    path: FilePath
    changes: Annotated[list[FileChange], Meta(max_length=10_000)]
    more: bool
    lost: bool


class Listening(Struct):
    port: Annotated[int, Meta(ge=0, le=65535)]


class Accepted(Struct):
    ticket: Count
