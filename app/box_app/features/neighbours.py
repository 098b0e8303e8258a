"""Connections from one box to a port of another, under a rule of its network policy.

The host of the box that connects checks the rule, and the host of the other checks that box. Each goes on
checking while the connection is open.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from msgspec import Struct

from box_app.audit.actor import Actor, acting_as
from box_app.base.clock import Clock
from box_app.base.error_mapping import explain
from box_app.base.tasks import first_of
from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.runtime import ports
from box_app.runtime.guests import Guests
from box_client.errors import Forbidden, Unreachable
from box_hypervisor.network.neighbours import Port, Using, box_named
from box_hypervisor.network.policy import Refused
from box_storage.archive.documents import Network

CHECK_INTERVAL = 1
# Seconds between two notes of the same refusal in the target's trail.
QUIET = 600
ADD_AGAIN = "Add the rule again to renew it"


class Visit(Struct, frozen=True):
    source: str
    # The source's policy.
    network: Network
    target: str
    target_id: str
    port: int


# Is given the connection, and the target's policy.
Visiting = Callable[[Port, Network], Coroutine[Any, Any, None]]


class Reaching(Protocol):
    async def __call__(self, visit: Visit, visiting: Visiting, /) -> None: ...


class Neighbours:
    def __init__(
        self, registry: Registry, guests: Guests, clock: Clock, is_good: Callable[[str], bool]
    ) -> None:
        """`is_good` says whether a credential still holds."""
        self._registry = registry
        self._guests = guests
        self._clock = clock
        self._is_good = is_good

    async def connect(self, reach: Reaching, source: Box, host: str, port: int, use: Using) -> None:
        """For the relay. `reach` leads to `receive`, on the target's host."""

        async def visiting(connection: Port, theirs: Network) -> None:
            judged = visit.network

            def check() -> None:
                nonlocal judged
                if self._target_id(source, host, port) != visit.target_id:
                    raise Forbidden("the rule is now for another box")
                if judged != policies.without_neighbours(source.network):
                    judged = policies.without_neighbours(source.network)
                    _require_no_way_round(visit, judged, theirs)

            check()  # Waking the target took time.
            await first_of(use(connection), self._keep_checking(check))

        try:
            ours, target_id = policies.without_neighbours(source.network), self._target_id(source, host, port)
            await reach(visit := Visit(source.name, ours, box_named(host) or "", target_id, port), visiting)
        except Forbidden as refusal:
            raise Refused(str(refusal)) from None
        except OSError:
            raise
        except Exception as error:
            raise ConnectionError(str(explain(error))) from None

    async def receive(self, visit: Visit, visiting: Visiting) -> None:
        """Wakes the target only for a visit that is let in."""
        target = self._target(visit)
        theirs = policies.without_neighbours(target.network)

        def check() -> None:
            nonlocal theirs
            if (now := policies.without_neighbours(self._target(visit).network)) != theirs:
                if not policies.is_within(now, theirs):  # The source's host judges by the earlier one.
                    raise Forbidden(f"the network policy of {visit.target} was loosened")
                theirs = now
            if target.state == "asleep":  # It was forced to. A new connection wakes it, and this one cannot.
                raise Unreachable(f"{visit.target} was put to sleep.")

        with acting_as(Actor(f"the box {visit.source}")):
            try:
                _require_no_way_round(visit, visit.network, theirs)
            except Forbidden as refusal:
                target.trail.note_unless_recent("denied", {"box": target.name, "reason": str(refusal)}, QUIET)
                raise
            async with ports.connected(self._guests, target, visit.port, "another box is connected") as port:
                target.mark_used()
                check()
                await first_of(visiting(port, theirs), self._keep_checking(check))

    def _target_id(self, source: Box, host: str, port: int) -> str:
        tied = policies.neighbours_for(source.network, host, port)
        for each in tied:
            if each.credential is None or self._is_good(each.credential):
                return each.box_id
        cause = (
            "the token that added the rule is revoked or has expired" if tied else "the rule is for no box"
        )
        raise Forbidden(f"{cause}. {ADD_AGAIN}")

    def _target(self, visit: Visit) -> Box:
        box = self._registry.find(visit.target)
        if box is None or box.id != visit.target_id or box.is_deleted:
            raise Forbidden(f"the box that the rule was made for is no longer {visit.target}. {ADD_AGAIN}")
        return box

    async def _keep_checking(self, check: Callable[[], None]) -> None:
        while True:
            await self._clock.sleep(CHECK_INTERVAL)
            check()


def _require_no_way_round(visit: Visit, ours: Network, theirs: Network) -> None:
    if not policies.may_visit(ours, theirs):
        raise Forbidden(f"the network policy of {visit.target} is looser than that of {visit.source}")
