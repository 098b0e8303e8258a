"""The API's requests and answers."""

# ruff: noqa: RUF012 - a Struct copies its defaults

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from box_client.base_types import Duration as Duration
from box_client.base_types import ErrorBody as ErrorBody
from box_client.base_types import ExecStart as ExecStart
from box_client.base_types import Request as Request
from box_client.file_types import FileEntry as FileEntry
from box_client.file_types import FileInfo as FileInfo
from box_client.file_types import Listing as Listing
from box_client.file_types import MoveFile as MoveFile
from box_client.fleet_types import Drained as Drained
from box_client.fleet_types import FleetStatus as FleetStatus
from box_client.fleet_types import HostInfo as HostInfo
from box_client.fleet_types import HostState as HostState
from box_client.fleet_types import Move as Move
from box_client.fleet_types import Problem as Problem
from box_client.fleet_types import Rebuilt as Rebuilt

State = Literal["running", "asleep", "stopped", "archived"]
Role = Literal["read", "use", "manage", "admin"]
Encoding = Literal["utf-8", "base64"]
WhyLeftOut = Literal["binary", "large", "special", "repository"]
Size = Annotated[int | str, Meta(description="Bytes, or text such as `2G`")]
Idle = Annotated[float | str, Meta(description="Seconds, text such as `2m`, or `never`")]

Expiry = Annotated[float | str, Meta(description="From now: seconds, text such as `1h`, or `never`")]

Command = Annotated[str | list[str], Meta(description="Shell text, or a program and its arguments")]
Hook = Annotated[str, Meta(description="Shell text, run as the default user; empty for none")]

MAX_COMMENT = 1000
MAX_EVENTS = 5000
MAX_DELETED = 1000


class BoxSettings(Request, kw_only=True):
    memory: Size | None = None
    cpus: int | None = None
    disk: Size | None = None
    idle: Idle | None = None
    public: Annotated[bool, Meta(description="Whether its URL needs no token")] | None = None
    http_port: (
        Annotated[int, Meta(ge=0, le=65535, description="Where its URL leads; 0 for the usual choice")] | None
    ) = None
    before_sleep: Hook | None = None
    after_wake: Hook | None = None
    auto_wake: (
        Annotated[bool, Meta(description="Whether it wakes for its own crontabs, timers and sleeping jobs")]
        | None
    ) = None
    labels: Annotated[list[str], Meta(description="Replaces all of its labels")] | None = None
    add_labels: Annotated[list[str], Meta(description="`K=V` replaces any other value of `K`")] | None = None
    remove_labels: Annotated[list[str], Meta(description="`K` removes any value of `K`")] | None = None
    expires: Expiry | None = None
    env: (
        Annotated[dict[str, str | None], Meta(description="Variables for every command; null removes one")]
        | None
    ) = None
    env_templates: (
        Annotated[
            list[tuple[str, str]],
            Meta(description="Names and values, in which `$NAME` is the box's variable. `env` wins"),
        ]
        | None
    ) = None


class NetworkPolicy(Request, omit_defaults=False):
    mode: Annotated[
        Literal["open", "off", "list"],
        Meta(description="`open` is public addresses, the mirrors and `allow`; `list` is only `allow`"),
    ]
    allow: Annotated[
        list[str],
        Meta(description="`NAME`, `*.NAME`, `ADDRESS` or `NETWORK/BITS`, each with any `:PORT`; `mirrors`"),
    ] = []
    deny: Annotated[list[str], Meta(description="Names and wildcards. The most precise rule decides")] = []


class CreateBox(BoxSettings, kw_only=True):
    name: str
    network: Annotated[NetworkPolicy, Meta(description="Open, or that of `from`, if left out")] | None = None
    image: str | None = None
    source: Annotated[str, Meta(description="`BOX` or `BOX@CHECKPOINT` to copy")] | None = field(
        default=None, name="from"
    )
    run: Annotated[bool, Meta(description="Run the image's ENTRYPOINT and CMD as the service `main`")] = False
    host: Annotated[str, Meta(description="Wherever there is room, if left out")] | None = None


class NextWake(Struct):
    at: Annotated[
        datetime, Meta(description="When it is due. For its own job, the box wakes a little sooner")
    ]
    cause: str


class BoxInfo(Struct):
    name: str
    id: str
    state: State
    image: str
    memory: int
    cpus: int
    disk: int
    idle_seconds: float | None
    created_at: datetime
    checkpoint: Annotated[str, Meta(description="The checkpoint that the disk carries on from")] | None
    awake_because: list[str]
    restart_needed: Annotated[bool, Meta(description="New memory or cpus wait for a restart")]
    notice: str | None
    url: str
    public: bool
    http_port: Annotated[int, Meta(description="Where its URL leads")]
    before_sleep: str | None
    after_wake: str | None
    labels: list[str]
    env: dict[str, str]
    network: NetworkPolicy
    size_on_host: (
        Annotated[int, Meta(description="Bytes of disk, checkpoints and RAM; not in lists")] | None
    ) = None
    user: Annotated[str, Meta(description="Its image's USER, if that had one")] | None = None
    workdir: Annotated[str, Meta(description="Its image's WORKDIR, if that had one")] | None = None
    fetched: Annotated[float, Meta(description="How much of its disk is on the host, from 0 to 1")] = 1
    behind_seconds: (
        Annotated[float, Meta(description="The age of its oldest write that the bucket lacks; not in lists")]
        | None
    ) = None
    host: Annotated[str, Meta(description="The name of the host that it is on")] = ""
    expires_at: Annotated[datetime, Meta(description="When it will be deleted")] | None = None
    created_by: Annotated[str, Meta(description="Such as `token ci`")] | None = None
    parent: Annotated[str, Meta(description="The `BOX@CHECKPOINT` that it was forked from")] | None = None
    last_used_at: Annotated[datetime, Meta(description="When a caller last needed it running")] | None = None
    public_ports: Annotated[list[int], Meta(description="Those whose own URLs need no token")] = []
    auto_wake: Annotated[bool, Meta(description="Whether it wakes for its own schedule")] = True
    next_wake: Annotated[NextWake, Meta(description="A timed wake, or a job of its own")] | None = None


class BoxUsage(Struct):
    name: str
    cpu_seconds: Annotated[float, Meta(description="Of the host's, since it last woke or started")] | None
    memory: Annotated[int, Meta(description="Bytes of RAM in use; none unless it is running")]
    disk: Annotated[int, Meta(description="Bytes of disk, checkpoints and saved RAM; up to 15 s old")]
    resting_since: Annotated[datetime, Meta(description="When it last stopped running")] | None


class Fork(Request):
    names: list[str]
    checkpoint: Annotated[str, Meta(description="The box as it is now, if left out")] | None = None
    memory: Annotated[bool, Meta(description="Copy its processes too")] = False
    services: Annotated[bool, Meta(description="Give the copies its services")] = True
    labels: Annotated[list[str], Meta(description="Added to those that the copies inherit")] = []
    expires: Expiry | None = None


class Rename(Request):
    name: str


class DeleteBoxes(Request):
    names: Annotated[list[str], Meta(max_length=MAX_DELETED)] = []
    labels: Annotated[list[str], Meta(description="In place of names: the boxes that have all of these")] = []
    purge: bool = False


class Deleted(Struct):
    deleted: list[str]
    problems: Annotated[list[Problem], Meta(description="The boxes that are still there, and why")]


class Hold(Request):
    duration: Duration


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
    tty: bool = False
    rows: Annotated[int, Meta(ge=0, le=65535)] = 24
    cols: Annotated[int, Meta(ge=0, le=65535)] = 80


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


class ChangeRules(Request):
    allow: list[str] = []
    deny: list[str] = []
    remove: list[str] = []


class Refusal(Struct):
    rule: Annotated[str, Meta(description="The narrowest rule that allows it")]
    reason: str
    count: int
    last_at: datetime
    private: Annotated[bool, Meta(description="The rule opens a private address")]
    allowed: Annotated[bool, Meta(description="The policy allows it by now")]


class SetSecret(Request):
    value: str
    hosts: Annotated[list[str], Meta(description="`NAME` or `*.NAME`, with `:PORT` unless it is 443")]
    header: Annotated[str, Meta(description="Where it may go; `Authorization` if left out")] | None = None
    in_url: Annotated[bool, Meta(description="It goes in the path or the query, and in no header")] = False

    def __repr__(self) -> str:
        return f"SetSecret(hosts={self.hosts!r}, ...)"


class SecretInfo(Struct):
    name: str
    placeholder: Annotated[str, Meta(description="What the box finds in the variable")]
    hosts: list[str]
    header: str | None
    in_url: bool
    set_at: datetime
    missing: Annotated[bool, Meta(description="This host lacks the value, so it must be set again")]


class PortUrl(Struct):
    url: str
    public: bool
    port: int


class UrlSettings(Request):
    public: Annotated[bool, Meta(description="Whether the URL needs no token")]


class LoginLink(Struct):
    url: Annotated[str, Meta(description="Lets one browser in to the box's URL. Works once")]
    expires_at: datetime


class ConsoleCode(Struct):
    code: Annotated[str, Meta(description="Works once")]
    expires_at: datetime


class Event(Struct):
    id: Annotated[int, Meta(description="Grows in the order that the host learnt of them")]
    at: datetime
    kind: str
    by: Annotated[str, Meta(description="Who asked for it")] | None
    source: Annotated[
        Literal["host", "guest"], Meta(description="`guest` is the box's own word, which may be false")
    ]
    details: dict[str, object]


class EventPage(Struct):
    events: Annotated[list[Event], Meta(description="Oldest first")]
    next: Annotated[int, Meta(description="Give it as `after` to read on")]
    more: Annotated[bool, Meta(description="Whether the limit left any out")]


class CreateCheckpoint(Request):
    comment: Annotated[str, Meta(max_length=MAX_COMMENT)] = ""
    memory: Annotated[bool, Meta(description="Save its processes too")] = False
    wait: Annotated[bool, Meta(description="Answer only once it is durable")] = False
    name: Annotated[str, Meta(description="Works wherever its id does")] | None = None


class CheckpointInfo(Struct):
    id: str
    parent: str | None
    comment: str
    created_at: datetime
    automatic: bool
    memory: bool
    size: Annotated[int, Meta(description="About how many bytes it added, with its RAM")]
    durable: bool
    damage: Annotated[str, Meta(description="What was found wrong with it in the bucket")] | None
    name: str | None = None


class Change(Struct):
    path: str
    change: Literal["added", "changed", "removed"]
    is_folder: bool


class LeftOut(Struct):
    path: str
    reason: WhyLeftOut


class Diff(Struct):
    earlier: str = field(name="from")
    later: str = field(name="to")
    changes: list[Change]
    truncated: bool
    other: Annotated[str, Meta(description="The box that `to` belongs to, if it is another")] | None = None
    patch: Annotated[str, Meta(description="A unified diff, if one was asked for")] | None = None
    left_out: Annotated[list[LeftOut], Meta(description="What differs, and is not in the patch")] = []


class Exported(Struct):
    file: Annotated[str, Meta(description="Its full path; null for a pipe")] | None
    size: int


class ImportBox(Request):
    """What is left out is as the export has it."""

    name: str | None = None
    memory: Size | None = None
    cpus: int | None = None
    host: str | None = None


class RestoreFrom(Request):
    source: Annotated[str, Meta(description="`BOX` as it is now, or `BOX@CHECKPOINT`")] = field(name="from")


class Restored(Struct):
    box: BoxInfo
    checkpoint: str
    undo: Annotated[str, Meta(description="The checkpoint that holds what the restore replaced")]
    source: Annotated[str, Meta(description="The other box's, of which `checkpoint` is a copy")] | None = (
        field(default=None, name="from")
    )


class PullImage(Request):
    reference: Annotated[str, Meta(description="Such as `docker://HOST/NAME:TAG`")]
    insecure: Annotated[bool, Meta(description="Accept plain HTTP, or any certificate")] = False
    replace: bool = False


class BuildImage(Request):
    image: Annotated[str, Meta(description="The image to start from; `debian` if left out")] | None = None
    source: Annotated[str, Meta(description="`BOX` or `BOX@CHECKPOINT` to start from instead")] | None = (
        field(default=None, name="from")
    )
    packages: Annotated[list[str], Meta(description="For apt to install", max_length=1000)] = []
    script: Annotated[str, Meta(description="Run as root, after the packages")] = ""
    env: Annotated[dict[str, str | None], Meta(description="For the build, and the image's boxes")] = {}
    memory: Size | None = None
    cpus: int | None = None
    disk: Size | None = None
    replace: bool = False


class ImageInfo(Struct):
    name: str
    source: Annotated[str, Meta(description="What it was made from")]
    min_disk: Annotated[int, Meta(description="The least disk that a box made from it can have")]
    size: Annotated[int, Meta(description="Bytes on the host; null for a built-in one")] | None
    created_at: datetime | None


class Recover(Request):
    name: Annotated[str, Meta(description="A box's name or id; every box if left out")] | None = None
    take_over: bool = False
    copy_as: str | None = field(default=None, name="as")
    fetch: Annotated[bool, Meta(description="Download the boxes and all their checkpoints now")] = False


class Recovered(Struct):
    boxes: list[BoxInfo]
    keys: int
    tokens: int
    ssh_host_key: bool
    problems: list[Problem]
    images: list[str] = []
    notes: Annotated[list[str], Meta(description="What was not to be had, or was left in the bucket")] = []


class Verify(Request):
    read_data: bool = False
    adopt: Annotated[bool, Meta(description="Go on with the bucket that is there, if the last is lost")] = (
        False
    )


class Verified(Struct):
    checkpoints: int
    chunks: int
    mended: list[str]
    damaged: list[Problem]


class Passphrase(Request):
    passphrase: str


class Pruned(Struct):
    boxes: int
    objects: int
    size: int
    notice: Annotated[str, Meta(description="Set if the store keeps what was deleted")] | None = None


class Status(Struct):
    version: str
    url: str
    ssh_port: int
    ssh_host_key: str
    accelerator: Literal["kvm", "tcg"]
    volumes: Literal["zfs", "qcow2"]
    boxes: dict[str, int]
    bucket: str
    bucket_is_backup: bool
    bucket_is_encrypted: bool
    upload_backlog: Annotated[int, Meta(description="Checkpoints and images that are not durable yet")]
    last_upload_error: str | None
    warnings: list[str]
    host: Annotated[str, Meta(description="The name of the host that answers")] = ""
    fleet: FleetStatus | None = None


class Limits(Request, kw_only=True):
    """What is left out is as the caller has it. With `boxes` or a grant, the role is then at most manage."""

    role: Role | None = None
    boxes: Annotated[list[str], Meta(description="Names, or prefixes such as `team-*`")] | None = None
    expires: Duration | None = None


class AddKeys(Limits, kw_only=True):
    keys: Annotated[str, Meta(description="Public keys, as in an authorized_keys file")]


class KeyInfo(Struct):
    fingerprint: str
    algorithm: str
    comment: str
    added_at: datetime
    role: Role
    boxes: list[str] | None
    expires_at: datetime | None
    made_by: Annotated[str, Meta(description="The token that it ends with")] | None


class CreateToken(Limits, kw_only=True):
    name: str
    max_boxes: Annotated[int, Meta(description="Quotas count every box that the token covers")] | None = None
    max_memory: Size | None = None
    max_disk: Size | None = None
    grant: Annotated[str, Meta(description="A box whose own `box` command is to hold it")] | None = None


class TokenInfo(Struct):
    name: str
    created_at: datetime
    role: Role
    boxes: list[str] | None
    expires_at: datetime | None
    max_boxes: int | None
    max_memory: int | None
    max_disk: int | None
    made_by: Annotated[str, Meta(description="The token that it ends with")] | None
    granted_to: str | None


class NewToken(TokenInfo):
    token: Annotated[str, Meta(description="Null for one that is granted to a box")] | None
