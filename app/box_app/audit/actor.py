"""Whose name goes on the events that a task adds to a trail. It grants nothing."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Actor(NamedTuple):
    label: str | None
    # Its token's id or its key's fingerprint.
    credential: str | None = None
    is_inside: bool = False
    is_operator: bool = False
    # The token of the person whom it acts for.
    person: str | None = None


# The service, acting of its own accord.
SERVICE = Actor(None)

_current = ContextVar("actor", default=SERVICE)


def current_actor() -> Actor:
    return _current.get()


@contextlib.contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    """Tasks that the block starts keep the name."""
    before = _current.get()
    _current.set(actor)
    try:
        yield
    finally:
        _current.set(before)
