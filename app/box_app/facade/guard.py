"""The one check of a caller, and the decorators that put it in front of each call of the facade.

A call is a coroutine, or an async context manager that yields a handle. Rules that depend on what a request
holds, such as quotas, are in `identity/permissions.py` and `identity/quotas.py`.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from box_app.audit.actor import acting_as
from box_app.auth.callers import Callers
from box_app.auth.connections import Connections
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.identity import permissions
from box_app.identity.callers import Caller
from box_client.errors import BoxError, Forbidden, Unauthorized
from box_storage.archive.access import Role

NO_CREDENTIAL = "The token or key is missing, revoked or expired."
# The service's trail has the same refusal of the same caller only once in so many seconds.
REPEAT_INTERVAL = 60


@dataclass(frozen=True)
class Rule:
    role: Role | Literal["operator"]
    # Whether the call names a box, which the caller's scope must then cover.
    names_box: bool = False
    # Whether a box may make the call about itself, with no credential.
    inside: bool = False
    # Whether anyone may make the call about a box whose URL is public.
    public: bool = False
    # Whether the box will have to run, so that a fleet first finds it room.
    wakes: bool = False
    # Whether a move of the box waits for the call to end.
    holds: bool = True
    # Whether it can be about a box that has been deleted.
    may_be_gone: bool = False
    # With `public`: the port whose own URL must be public, in place of the main URL.
    port: int | None = None


class Guard:
    def __init__(self, registry: Registry, callers: Callers, connections: Connections) -> None:
        self.trail = registry.service_trail
        self._registry = registry
        self._callers = callers
        self._connections = connections

    def admit(self, caller: Caller, rule: Rule, name: str | None) -> None:
        """Raises if the rule shuts the caller out. If it does so later, the caller's connection ends."""
        with self.noting_refusals(caller, name):
            self._check(caller, rule, name)
        self.watch(caller, rule, name)

    def watch(self, caller: Caller, rule: Rule, name: str | None) -> None:
        """Ends the caller's connection once the rule shuts it out."""

        def is_allowed() -> bool:
            return self.allows(caller, rule, box.name if box else name)

        box = self._find(name)
        may_lose_sight = box and not caller.sees("*")  # If the box is renamed.
        # What others may do rests on their credential alone.
        poll = bool(caller.bounds or caller.id is None or may_lose_sight)
        self._connections.keep_while(caller, (rule, box or name), is_allowed, poll=poll)

    def allows(self, caller: Caller, rule: Rule, name: str | None) -> bool:
        try:
            self._check(caller, rule, name)
        except BoxError:
            return False
        return True

    def box(self, caller: Caller, name: str) -> Box:
        return self._registry.get(name, may_suggest=caller.sees)

    @contextlib.contextmanager
    def noting_refusals(self, caller: Caller, name: str | None) -> Iterator[None]:
        """In the trails of the box that is named, of the box that calls, and of the service."""
        try:
            yield
        except Forbidden as refusal:
            with acting_as(caller.actor):
                for box in filter(None, {self._find(name), caller.inside}):
                    box.note("denied", box=name, reason=str(refusal))
                self.trail.note_unless_recent(
                    "denied", {"box": name, "reason": str(refusal)}, REPEAT_INTERVAL
                )
            raise

    def _check(self, caller: Caller, rule: Rule, name: str | None) -> None:
        box = self._find(name)
        if box and rule.public and box.record.config.is_public(rule.port):
            return
        if not self._callers.renew(caller):
            raise Unauthorized(NO_CREDENTIAL)
        if box and rule.inside and box is caller.inside:
            return
        if rule.role == "operator":
            caller.require_operator()
        else:
            caller.require(rule.role, name)
        if box and rule.role != "read":
            permissions.require_to_drive(caller, box)

    def _find(self, name: str | None) -> Box | None:
        return None if name is None else self._registry.find(name)


@dataclass(frozen=True)
class Calls:
    """The calls about one subject."""

    _guard: Guard


C = TypeVar("C", bound=Calls)
P = ParamSpec("P")
R = TypeVar("R")


def on_box(
    role: Role, *, inside: bool = False, public: bool = False, wakes: bool = False, holds: bool = True
) -> Callable[[Callable[Concatenate[C, Caller, Box, P], R]], Callable[Concatenate[C, Caller, str, P], R]]:
    """For a call about one box. The front end gives its name, and the method gets the box after the check."""
    return functools.partial(_guarded, Rule(role, True, inside, public, wakes, holds), True)


def on_name(
    role: Role, *, holds: bool = True
) -> Callable[[Callable[Concatenate[C, Caller, str, P], R]], Callable[Concatenate[C, Caller, str, P], R]]:
    """Like `on_box`, for a call that can be about a deleted box. The method gets the name."""
    return functools.partial(_guarded, Rule(role, names_box=True, holds=holds, may_be_gone=True), False)


def on_host(
    role: Role | Literal["operator"],
) -> Callable[[Callable[Concatenate[C, Caller, P], R]], Callable[Concatenate[C, Caller, P], R]]:
    """For a call that names no box. It must itself leave out the boxes that the caller does not see."""
    return functools.partial(_guarded, Rule(role), False)


def rule_of(call: Any) -> Rule:
    rule: Rule = call.rule
    return rule


def _guarded(rule: Rule, takes_box: bool, method: Any) -> Any:
    @contextlib.contextmanager
    def admitted(
        guard: Guard, caller: Caller, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Iterator[tuple[Any, ...]]:
        name = arguments[0] if rule.names_box else None
        guard.admit(caller, replace(rule, port=options.get("port")) if rule.public else rule, name)
        with guard.noting_refusals(caller, name):
            yield (guard.box(caller, arguments[0]), *arguments[1:]) if takes_box else arguments

    @contextlib.contextmanager
    def using(caller: Caller, arguments: tuple[Any, ...]) -> Iterator[None]:
        """Marks the box's last use as the call begins, and again as it ends."""
        is_use = rule.wakes and arguments[0] is not caller.inside
        mark = arguments[0].mark_used if is_use else lambda: None
        mark()
        try:
            yield
        finally:
            mark()

    async def call(calls: Calls, caller: Caller, /, *given: Any, **options: Any) -> Any:
        with (
            acting_as(caller.actor),
            admitted(calls._guard, caller, given, options) as arguments,
            using(caller, arguments),
        ):
            return await method(calls, caller, *arguments, **options)

    @contextlib.asynccontextmanager
    async def opening(calls: Calls, caller: Caller, /, *given: Any, **options: Any) -> AsyncIterator[Any]:
        with acting_as(caller.actor):
            async with contextlib.AsyncExitStack() as opened:
                with admitted(calls._guard, caller, given, options) as arguments:
                    opened.enter_context(using(caller, arguments))
                    handle = await opened.enter_async_context(method(calls, caller, *arguments, **options))
                yield handle

    guarded: Any = functools.wraps(method)(call if inspect.iscoroutinefunction(method) else opening)
    guarded.rule = rule
    return guarded
