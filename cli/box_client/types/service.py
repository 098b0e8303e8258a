"""The API's requests and answers about the service and its bucket."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from box_client.base_types import Request
from box_client.types.boxes import BoxInfo
from box_client.types.fleet import FleetStatus, Problem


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


class StoredBox(Struct):
    """A box as the bucket has it."""

    name: str
    id: str
    host: Annotated[str, Meta(description="The name of the host that has it, or had it last")]
    state: Annotated[
        Literal["owned", "released", "deleted"], Meta(description="Any host may recover a released box")
    ]
    image: str
    labels: list[str]
    checkpoints: int
    last_checkpoint_at: Annotated[datetime, Meta(description="Of the newest state that is stored")] | None
    deleted_at: Annotated[datetime, Meta(description="Null until the bucket knows of it")] | None
    kept_until: Annotated[datetime, Meta(description="After this, a prune erases a deleted box")] | None


class BucketContents(Struct):
    boxes: list[StoredBox]
    images: list[str]
    problems: Annotated[list[Problem], Meta(description="What could not be read")]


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
    e2b_url: Annotated[str, Meta(description="For both E2B_API_URL and E2B_SANDBOX_URL")] = ""
    boxes_behind: Annotated[int, Meta(description="This host's that have writes which the bucket lacks")] = 0
    behind_seconds: Annotated[float, Meta(description="The age of the oldest of those writes")] = 0
