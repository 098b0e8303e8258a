"""The API's requests and answers about the audit trail."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_EVENTS = 5000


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
