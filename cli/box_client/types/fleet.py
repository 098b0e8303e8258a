"""The API's requests and answers about hosts."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from box_client.base_types import Request

HostState = Literal["up", "draining", "down"]


class HostInfo(Struct):
    name: str
    state: HostState
    boxes: int
    running: int
    version: str
    address: Annotated[str, Meta(description="Where the other hosts reach it")] | None
    free_memory: Annotated[int, Meta(description="Bytes that boxes may yet take")]
    free_disk: int
    silent_seconds: Annotated[float, Meta(description="Since it last renewed its lease in the database")]


class FleetStatus(Struct):
    database: Annotated[str, Meta(description="Its URL, without any password")]
    database_error: str | None
    hosts: Annotated[dict[str, int], Meta(description="How many are in each state")]
    lease_seconds: Annotated[float, Meta(description="How long this host may run boxes without a renewal")]


class Move(Request):
    to: Annotated[str, Meta(description="Wherever there is room, if left out")] | None = None
    force: Annotated[bool, Meta(description="Skip its hook, and end attached commands and connections")] = (
        False
    )


class Problem(Struct):
    name: str
    message: str


class Drained(Struct):
    moved: Annotated[dict[str, str], Meta(description="By box, the host that it is on now")]
    problems: Annotated[list[Problem], Meta(description="The boxes that have not moved yet")]


class Rebuilt(Struct):
    hosts: int
    boxes: int
    problems: list[Problem]
