"""What an export says about its box. A setting travels only if it has a field here."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from box_storage.archive.documents import Name, Port
from box_storage.errors import StorageError

FORMAT = 1
DESCRIPTION, DISK = "box.json", "disk.raw"
MAX_DESCRIPTION = 1 << 20
MAX_EXTENTS = 1 << 20

Text = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*\Z")]


class BadExport(StorageError):
    """The file is damaged, is no export, or is beyond a limit."""


class Service(Struct, frozen=True):
    name: Name
    command: str | list[str]
    user: Text | None = None
    cwd: Text | None = None
    env: dict[str, str] = {}
    needs: list[Name] = []
    http_port: Port | None = None
    enabled: bool = True


class Network(Struct, frozen=True):
    mode: Literal["open", "off", "list"] = "open"
    allow: list[str] = []
    deny: list[str] = []


class Description(Struct, frozen=True, kw_only=True):
    format: Annotated[int, Meta(ge=1)]
    name: Name
    checkpoint: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,63}\Z")]
    image: Name
    memory: int
    cpus: int
    disk: int
    idle_seconds: float | None
    labels: list[str] = []
    env: dict[str, str] = {}
    user: Text | None = None
    workdir: Text | None = None
    http_port: Port | None = None
    before_sleep: str | None = None
    after_wake: str | None = None
    auto_wake: bool = True
    services: list[Service] = []
    network: Network = Network()


class _Version(Struct):
    format: int


def encode(description: Description) -> bytes:
    return msgspec.json.format(msgspec.json.encode(description)) + b"\n"


def decode(data: bytes) -> Description:
    try:
        text = data.decode("utf-8-sig")  # An editor may have saved it.
        if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT:
            raise BadExport(f"It has format {version}, and this Box reads up to {FORMAT}. Upgrade Box.")
        return msgspec.json.decode(text, type=Description)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadExport(f"Its {DESCRIPTION} is not valid: {str(error)[:200]}.") from None
