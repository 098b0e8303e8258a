"""The JSON documents in a bucket. Each states its format, so that a newer one is refused, not misread."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from box_storage.errors import Damaged, NewerFormat

# The newest of any kind of document. Each kind keeps the lowest that an older Box can safely use.
FORMAT = 2

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
CheckpointId = Annotated[str, Meta(pattern=r"^(v|auto-|point-)[1-9][0-9]{0,11}\Z")]
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\Z")]
Size = Annotated[int, Meta(gt=0, le=1 << 46)]
Count = Annotated[int, Meta(ge=0, le=1 << 60)]
Serial = Annotated[int, Meta(gt=0, le=10**12)]
Port = Annotated[int, Meta(gt=0, le=65535)]
Moment = Annotated[datetime, Meta(tz=True)]
# Who asked for a checkpoint: a user, a timer or a sleep, or the restore that it undoes.
Kind = Literal["manual", "automatic", "undo"]
# How the id of a recovery point begins. That is a hidden checkpoint, which the next one replaces.
POINT = "point-"
VmFile = Literal["ram", "devices", "kernel", "initramfs", "tools"]


class Document(Struct, frozen=True, kw_only=True):
    format: int = 1


class Encryption(Struct, frozen=True):
    salt: bytes
    cost: Annotated[int, Meta(ge=2, le=1 << 20)]
    key: bytes


class Marker(Document, frozen=True):
    """Says that the bucket is Box's. The one document that is never encrypted."""

    encryption: Encryption | None = None
    id: Id | None = None


class Service(Struct, frozen=True):
    name: Name
    command: str | list[str]
    user: str | None
    cwd: str | None
    env: dict[str, str]
    needs: list[str]
    http_port: Port | None
    enabled: bool = True


class Wake(Struct, frozen=True):
    id: str
    next_at: Moment
    cron: str | None
    timezone: str
    command: str | list[str] | None
    last_at: Moment | None = None
    last_error: str | None = None


class Neighbour(Struct, frozen=True):
    """What a rule that names another box is tied to."""

    rule: str
    box_id: Id
    # The digest of the token that added it, unless that was the admin token.
    credential: str | None = None


class Alarm(Struct, frozen=True):
    """The next job of a box's own schedule, and when the box is to be woken for it."""

    at: Moment
    cause: str
    wake_at: Moment


class Network(Struct, frozen=True):
    mode: Literal["open", "off", "list"] = "open"
    allow: list[str] = []
    deny: list[str] = []
    neighbours: list[Neighbour] = []


class Secret(Struct, frozen=True, omit_defaults=True):  # Its JSON is what its value is encrypted under.
    """Where a secret may go. Its value is kept apart, under its id."""

    id: Id
    name: str
    hosts: list[str]
    header: str | None  # None for the URL.
    set_at: Moment
    # The name of the shared secret that it stands for. It then has that one's id, and no value of its own.
    shared: str | None = None


class Authority(Struct, frozen=True):
    """Signs for the hosts of a box's secrets. Its key is kept apart, under its id."""

    id: Id
    certificate: str


Seconds = Annotated[float, Meta(ge=0, le=1 << 32)]


class Sandbox(Struct, frozen=True, tag="sandbox"):
    """What E2B's API knows of a box that was made through it."""

    template: str
    metadata: dict[str, str] = {}
    on_timeout: Literal["delete", "sleep", "stop"] = "delete"
    # How long it was last given to run. The box's `expires_at` or `pauses_at` says until when.
    timeout: Seconds = 300
    pauses_at: Moment | None = None
    # False until its box has been made.
    has_begun: bool = False
    is_paused: bool = False
    # Whether its last pause was to keep its processes.
    keeps_memory: bool = True
    auto_resume: bool = False
    # How long it may stay paused and unused before it is deleted.
    retention: Seconds | None = None
    # Its owner has set or removed the box's expiry, which then holds until a new timeout or retention.
    is_kept: bool = False
    # The names of the tokens that were last given access to it.
    holders: list[str] = []


class SandboxSnapshot(Struct, frozen=True, tag="snapshot"):
    """Marks a box that only stands by, for sandboxes to be forked from."""

    name: str | None
    sandbox: Name
    has_memory: bool


class Config(Struct, frozen=True):
    """What a box has been told to do. It is no part of a checkpoint, so a restore leaves it as it is."""

    services: list[Service] = []
    wakes: list[Wake] = []
    public: bool = False
    http_port: Port | None = None
    before_sleep: str | None = None
    after_wake: str | None = None
    labels: list[str] = []
    env: dict[str, str] = {}
    network: Network = msgspec.field(default_factory=Network)
    secrets: list[Secret] = []
    authority: Authority | None = None
    # From its image: USER or USER:GID, and the folder that commands start in.
    user: str | None = None
    workdir: str | None = None
    # Those whose own URLs need no token. `public` is about the main URL alone.
    public_ports: list[Port] = []
    expires_at: Moment | None = None
    auto_wake: bool = True
    alarm: Alarm | None = None
    all_ports_public: bool = False
    e2b: Sandbox | SandboxSnapshot | None = None
    # The ids of the token that made the box and of those above it, whose quotas hold when it wakes by itself.
    makers: list[str] = []

    @property
    def sandbox(self) -> Sandbox | None:
        return self.e2b if isinstance(self.e2b, Sandbox) else None

    @property
    def times_out_at(self) -> datetime | None:
        """When it is to be deleted or, as a sandbox, paused."""
        pauses_at = self.sandbox.pauses_at if self.sandbox else None
        return min(filter(None, [self.expires_at, pauses_at]), default=None)

    @property
    def first_wake_at(self) -> datetime | None:
        alarms = [self.alarm.wake_at] if self.alarm else []
        return min([*(wake.next_at for wake in self.wakes), *alarms], default=None)

    @property
    def due_at(self) -> datetime | None:
        """When some host must next have the box, to wake, pause or delete it."""
        return min(filter(None, [self.first_wake_at, self.times_out_at]), default=None)

    def is_public(self, port: int | None) -> bool:
        return self.public if port is None else self.all_ports_public or port in self.public_ports

    def for_a_copy(self) -> "Config":
        """A copy is seen by nobody, and does nothing, until its owner says so."""
        return msgspec.structs.replace(
            self,
            public=False,
            public_ports=[],
            all_ports_public=False,
            wakes=[],
            alarm=None,
            expires_at=None,
            e2b=None,
        )

    def with_expiry(self, moment: datetime | None) -> "Config":
        """As its owner sets it."""
        e2b = msgspec.structs.replace(self.sandbox, is_kept=True) if self.sandbox else self.e2b
        return msgspec.structs.replace(self, expires_at=moment, e2b=e2b)

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class FirstReads(Struct, frozen=True):
    """The chunks that a box read first, the last time that it had to fetch them."""

    after_start: list[Count] = []
    after_wake: list[Count] = []


class Settings(Struct, frozen=True):
    name: Name
    image: str
    memory: Size
    cpus: Annotated[int, Meta(gt=0, le=255)]
    disk: Size
    idle_seconds: Annotated[float, Meta(gt=0)] | None
    created_at: Moment
    config: Config = msgspec.field(default_factory=Config)
    # The names of its origins, oldest first.
    lineage: list[str] = []
    first_reads: FirstReads = msgspec.field(default_factory=FirstReads)
    created_by: str | None = None
    # BOX@CHECKPOINT, by the name that the box had then.
    forked_from: str | None = None
    used_at: Moment | None = None


class Packed(Struct, frozen=True):
    """A chunk that lies in a pack, after `place` others."""

    digest: Digest
    pack: Digest
    place: Count


class Content(Struct, frozen=True, omit_defaults=True):
    """A disk or a file, as chunks."""

    size: Size
    pages: dict[int, Digest]
    # By index, the chunks that stand in place of what the pages list.
    packed: dict[int, Packed] = {}

    @property
    def packs(self) -> set[str]:
        return {each.pack for each in self.packed.values()}


class Machine(Struct, frozen=True):
    """What a VM was started as. The fingerprint says what hardware its processes need."""

    memory: Size
    cpus: Annotated[int, Meta(gt=0, le=255)]
    disk: Size
    fingerprint: str


class SavedVm(Machine, frozen=True):
    """The processes that go with a disk."""

    files: dict[VmFile, Content]


class Manifest(Document, frozen=True):
    id: CheckpointId
    kind: Kind
    comment: str
    written: Count
    disk: Content
    vm: SavedVm | None = None

    @property
    def contents(self) -> list[Content]:
        return [self.disk, *(self.vm.files.values() if self.vm else ())]


class Summary(Struct, frozen=True, omit_defaults=True):
    """What a history shows of a manifest, so that a recovery need not read them all."""

    kind: Kind
    written: Count
    comment: str = ""
    machine: Machine | None = None
    name: str | None = None


class Entry(Struct, frozen=True):
    manifest: Digest
    parent: CheckpointId | None
    created_at: Moment
    summary: Summary | None = None


class Host(Struct, frozen=True):
    id: Id
    name: str


class Owner(Document, frozen=True, kw_only=True):
    """A box's root in the bucket. Its history is exactly the manifests listed here."""

    # An older Box then refuses to prune, which would free the chunks of images.
    format: int = 2
    host: Host
    settings: Settings
    # How often it has changed hosts.
    epoch: Count = 0
    released: bool = False
    deleted_at: Moment | None = None
    purged: bool = False
    # Set if this is no box of its own, but what a host that was cut off had not stored of that one.
    leftover_of: Id | None = None
    current: CheckpointId | None = None
    # Whether the processes saved with `current` are the box's present ones.
    asleep: bool = False
    next_version: Serial = 1
    next_automatic: Serial = 1
    next_point: Serial = 1
    checkpoints: dict[CheckpointId, Entry] = {}
    # When each checkpoint was taken that its host had still to store.
    unstored: dict[CheckpointId, Moment] = {}
    # The values of its secrets and its authority's key. Stored only in an encrypted bucket.
    secrets: dict[Id, str] = {}

    def __post_init__(self) -> None:
        moments = [
            *(self.deleted_at, self.settings.created_at, self.settings.used_at),
            self.settings.config.expires_at,
            sandbox.pauses_at if (sandbox := self.settings.config.sandbox) else None,
            *((alarm.at, alarm.wake_at) if (alarm := self.settings.config.alarm) else ()),
            *(wake.next_at for wake in self.settings.config.wakes),
            *(entry.created_at for entry in self.checkpoints.values()),
            *self.unstored.values(),
        ]
        if any(moment and not 1 < moment.year < 9999 for moment in moments):  # Sums with it would overflow.
            raise ValueError("a time is out of range")


class StoredImage(Struct, frozen=True):
    # As its host's catalog has it.
    record: dict[str, Any]
    # None until its chunks are stored.
    disk: Content | None = None
    # That of pruning.json when it was last seen to be whole.
    generation: int | None = None


class Images(Document, frozen=True):
    """A host's named images."""

    images: dict[Name, StoredImage] = {}


class Origin(Document, frozen=True):
    """A disk that boxes descend from. A prune spares its pages, but not their chunks."""

    disk: Content


class Pins(Document, frozen=True):
    """The pages and packs of the disks that a host is still fetching. A prune spares all that they hold."""

    until: Moment
    pages: list[Digest]
    packs: list[Digest] = []


class TakeOvers(Document, frozen=True):
    """Replaced whenever a host takes boxes over, so that the others need watch only this."""

    nonce: str


class Fleet(Document, frozen=True):
    """What a fleet's hosts need and its database must not have: the key to what they keep there."""

    key: bytes


class HostLease(Document, frozen=True):
    """Says that a host is in a fleet. The host renews its lease here while it cannot reach the database."""

    fleet: Id
    name: str
    seconds: float
    beat: Count = 0
    # By the host's own clock.
    renewed_at: Moment | None = None
    # Set by another host, to the last renewal in the database that it saw. A later one there lifts it.
    revoked_after: Count | None = None


class Witness(Document, frozen=True):
    """Replaced before each change that a host makes to its records, so that a copy of it can be told."""

    serial: Count
    nonce: str


class Pruning(Document, frozen=True):
    generation: int = 0
    holder: str | None = None
    beat: int = 0
    # Version 0.1 drops these two when it writes. Uploads wait for a holder that has no stage.
    stage: Literal["scanning", "deleting"] | None = None
    # The prune that began this generation, by publishing its list.
    doomed_by: str | None = None


class Doomed(Document, frozen=True):
    """All that one prune may delete of what an upload could rely on."""

    prune: str
    # Of the objects' keys, sorted and joined.
    fingerprints: bytes


class UploadLease(Document, frozen=True):
    until: Moment


D = TypeVar("D", bound=Document)


def decode(data: bytes, kind: type[D], key: str) -> D:
    try:
        found = msgspec.json.decode(data, type=Document).format
        if found > FORMAT:
            raise NewerFormat(
                f"The bucket's {key} has format {found}, and this version of Box reads up to {FORMAT}. "
                "Upgrade Box."
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"The bucket's {key} is damaged: {error}") from None
