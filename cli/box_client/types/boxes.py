"""The API's requests and answers about boxes: making, showing, changing and deleting them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from box_client.base_types import Duration, Request
from box_client.types.fleet import Problem
from box_client.types.network import NetworkPolicy

State = Literal["running", "asleep", "stopped", "archived"]
Size = Annotated[int | str, Meta(description="Bytes, or text such as `2G`")]
Idle = Annotated[float | str, Meta(description="Seconds, text such as `2m`, or `never`")]
Expiry = Annotated[float | str, Meta(description="From now: seconds, text such as `1h`, or `never`")]
Hook = Annotated[str, Meta(description="Shell text, run as the default user; empty for none")]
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


class CreateBox(BoxSettings, kw_only=True):
    name: str
    network: Annotated[NetworkPolicy, Meta(description="The default, or that of `from`")] | None = None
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
        Annotated[float, Meta(description="The age of its oldest write that the bucket lacks, or 0")] | None
    ) = None
    host: Annotated[str, Meta(description="The name of the host that it is on")] = ""
    expires_at: Annotated[datetime, Meta(description="When it will be deleted")] | None = None
    created_by: Annotated[str, Meta(description="Such as `token ci`")] | None = None
    parent: Annotated[str, Meta(description="The `BOX@CHECKPOINT` that it was forked from")] | None = None
    last_used_at: Annotated[datetime, Meta(description="When a caller last needed it running")] | None = None
    public_ports: Annotated[list[int], Meta(description="Those whose own URLs need no token")] = []
    auto_wake: Annotated[bool, Meta(description="Whether it wakes for its own schedule")] = True
    next_wake: Annotated[NextWake, Meta(description="A timed wake, or a job of its own")] | None = None
    all_ports_public: Annotated[bool, Meta(description="No port's own URL needs a token")] = False
    e2b: (
        Annotated[Literal["sandbox", "paused", "snapshot"], Meta(description="What it is to E2B's API")]
        | None
    ) = None


class BoxUsage(Struct):
    name: str
    cpu_seconds: Annotated[float, Meta(description="Of the host's, since it last woke or started")] | None
    memory: Annotated[int, Meta(description="Bytes of RAM in use; none unless it is running")]
    disk: Annotated[int, Meta(description="Bytes of disk, checkpoints and saved RAM; up to 15 s old")]
    resting_since: Annotated[datetime, Meta(description="When it last stopped running")] | None


class Sample(Struct, frozen=True):
    """What a box says that it is using. Sizes are in bytes."""

    at: datetime
    cpus: int
    cpu_percent: Annotated[float, Meta(description="Of all its CPUs, since the sample before")]
    memory_total: int
    memory_used: Annotated[int, Meta(description="Without the cache")]
    memory_cached: int
    disk_total: int
    disk_used: int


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
    labels: Annotated[
        list[str], Meta(description="Only the boxes, of any named, that have all of these")
    ] = []
    purge: bool = False


class Deleted(Struct):
    deleted: list[str]
    problems: Annotated[list[Problem], Meta(description="The boxes that are still there, and why")]


class Hold(Request):
    duration: Duration
