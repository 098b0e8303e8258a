"""What one host sends another. docs/formats.md describes an exchange.

Hosts one release apart work together, so a message only ever gains fields that have defaults.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from box_app.boxes.labels import Chosen
from box_app.boxes.sandboxes import NewSandbox
from box_app.features.neighbours import Visit
from box_client import types
from box_hypervisor.guest_messages import Terminal
from box_storage.archive.documents import Digest, Id, Machine, Network


class Message(Struct, tag=True):
    pass


class Passed(Struct, frozen=True):
    """A caller whom the first host has let in. The second looks its credential up again."""

    label: str
    credential: str
    # Of the token's text, which may have been replaced since.
    digest: str | None = None


class Open(Message):
    """Begins an exchange. Nothing is done until it is accepted, so until then it can be tried elsewhere."""

    box: str | None = None
    # Whether the box will have to run.
    wakes: bool = False
    # Whether a move must wait for the exchange to end.
    holds: bool = True
    caller: Passed | None = None


class Accepted(Message):
    pass


class Elsewhere(Message):
    """The box is not to be had on this host."""


class Beat(Message):
    """Sent now and then by the host that answers, so that its silence means something."""


class Done(Message):
    result: Raw


class Failed(Message):
    code: str
    message: str


# What a caller has asked for


class Web(Message):
    """An HTTP request or a WebSocket, as its ASGI scope. Events follow, both ways."""

    scope: dict[str, Any]


class Event(Message):
    message: dict[str, Any]


class Create(Message):
    request: types.CreateBox


class CreateSandbox(Message):
    request: NewSandbox


class Import(Message):
    """With the start of the file. After `Started`, the rest follows as `Data`, up to `Eof`."""

    request: types.ImportBox
    head: bytes


class Delete(Message):
    purge: bool


class DeleteChosen(Message):
    chosen: Chosen
    purge: bool


class Lend(Message):
    """The box as it is now, unless a checkpoint is named. The answer comes once that is in the bucket."""

    checkpoint: str | None


class Build(Message):
    image: str
    request: types.BuildImage


class Grant(Message):
    request: types.CreateToken


class Recover(Message):
    request: types.Recover


class Refused(Message):
    """The box is outside the caller's scope."""


class LogIn(Message):
    """A session of SSH."""

    command: str | None
    is_sftp: bool
    env: dict[str, str]
    terminal: Terminal | None
    has_agent: bool


class Dial(Message):
    address: tuple[str, int] | str


class Listen(Message):
    address: int | str


class Pick(Message):
    """Takes a connection that has been announced as `Incoming`."""

    ticket: str


# Within such an exchange


class Started(Message):
    """Also asks for the body of a request that expects `100 Continue`."""

    port: int = 0


class Data(Message):
    data: bytes
    is_stderr: bool = False


class Written(Message):
    """A command has taken one piece of its input."""


class Eof(Message):
    pass


class Signal(Message):
    number: int


class Resize(Message):
    rows: int
    columns: int


class CloseStdout(Message):
    pass


class Incoming(Message):
    """A connection from inside the box, for the client."""

    ticket: str


class Closed(Message):
    """The client has closed its connection, or no longer wants the port."""


# What hosts ask of each other


class Offer(Message):
    """Would the host take a box? It raises if not."""

    name: str
    machine: Machine | None
    must_run: bool


class Stage(Message):
    """Has the host fetch the saved VM of that manifest ahead of a move."""

    box_id: Id
    name: str
    manifest: Digest


class Take(Message):
    """Has the host take a box from one that is down."""

    box_id: Id


class HandOver(Message):
    """Has the host take a box that the sender has released, and bring it to that state."""

    box_id: Id
    state: types.State
    held_until: datetime | None = None


class Trail(Message):
    box_id: Id
    lane: Annotated[str, Meta(pattern=r"^[a-z_-]+\Z")]
    lines: bytes


class Neighbour(Message):
    """A connection from a box on the sender's host. Once it is welcomed, it is carried as for `Dial`."""

    visit: Visit


class Welcome(Message):
    # The policy of the box that is visited.
    network: Network


class Drain(Message):
    force: bool


class Measure(Message):
    names: list[str]
