"""What all of the tools use. A tool's docstring and its arguments' descriptions are what a model reads."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated

from pydantic import Field

from box_client.client import AsyncClient

# Many clients give up on a call after 60 s, progress or not. The rest is for waking the box.
DEFAULT_TIMEOUT = 45
MAX_LISTED = 100

# Set by the transport: it gives the client that acts with the caller's own rights.
caller: ContextVar[Callable[[], AsyncClient]] = ContextVar("caller")

BoxName = Annotated[str, Field(description="The box's name")]
Skipped = Annotated[int, Field(ge=0, description="How many to skip")]


def client() -> AsyncClient:
    return caller.get()()


def listing(lines: list[str], offset: int, noun: str) -> str:
    end = offset + MAX_LISTED
    more = [f"[{len(lines) - end} more. For them, give offset={end}.]"] if len(lines) > end else []
    return "\n".join(lines[offset:end] + more) or f"There are no {'more ' * bool(lines)}{noun}."
