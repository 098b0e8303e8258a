"""The caller of the request in hand."""

from collections.abc import Iterable
from contextvars import ContextVar

from box_app.audit.actor import act_as
from box_app.boxes.box import Box
from box_app.identity.callers import Caller

caller: ContextVar[Caller] = ContextVar("caller")


def begin(new: Caller) -> None:
    caller.set(new)
    act_as(new.actor)


def asking() -> Caller:
    return caller.get(Caller("nobody"))


def visible(boxes: Iterable[Box]) -> list[Box]:
    return [box for box in boxes if asking().sees(box.name)]
