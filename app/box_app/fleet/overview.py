"""What the fleet as a whole has: its boxes, their usage and its hosts. None of it wakes or moves a box."""

import asyncio
import contextlib
import difflib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from box_app.boxes.labels import Filter
from box_app.boxes.names import Span, beyond
from box_app.boxes.registry import Registry
from box_app.fleet.leases import LeaseKeeper
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, Peer
from box_app.fleet.tables import Tables
from box_app.fleet.tables.directory import Listed, Place
from box_app.host.usage import Usage
from box_app.identity.callers import Caller
from box_app.operations.descriptions import describe
from box_client.errors import DatabaseDown, NotFound, Unreachable
from box_client.types import BoxUsage, FleetStatus, HostState, State

AT_A_TIME = 1000


class Overview:
    def __init__(
        self,
        host_id: str,
        tables: Tables,
        registry: Registry,
        usage: Usage,
        keeper: LeaseKeeper,
        dialler: Dialler,
    ) -> None:
        self._host_id = host_id
        self._tables = tables
        self._registry = registry
        self._usage = usage
        self._keeper = keeper
        self._dialler = dialler

    async def list_all(
        self, wanted: list[Span], limit: int, only: Filter, *, only_waiting: bool
    ) -> list[Listed]:
        """Labels are sealed in the database, so a filter is applied here."""

        def is_wanted(listed: Listed) -> bool:
            is_of_its_kind = only.state in (None, listed.info.state) and bool(listed.e2b or not only.of_e2b)
            return is_of_its_kind and only.admits(listed.info.labels)

        found: list[Listed] = []
        size = AT_A_TIME if only.labels or only.state or only.of_e2b else min(limit, AT_A_TIME)
        while True:
            page = await self._tables.directory.page(wanted, size, only_waiting=only_waiting)
            found += filter(is_wanted, (self._as_it_is(*each) for each in page))
            if len(page) < size or len(found) >= limit:
                return found[:limit]
            wanted = beyond(wanted, page[-1][0].name)

    async def count(self, wanted: Sequence[Span]) -> dict[State, int]:
        return await self._tables.directory.count(wanted)

    async def suggest(self, name: str, caller: Caller) -> None:
        """For a name that no box has. Raises if the caller may have meant one that begins alike."""
        if self._registry.find(name) is None:
            for length in (len(name) - 1, len(name) // 2, 1):
                near = await self._tables.directory.names(caller.spans(name[: max(length, 1)]), 200)
                if close := difflib.get_close_matches(name[:80], set(near) - {name}, n=1):
                    raise NotFound(f"There is no box named {name[:80]!r}. Did you mean {close[0]}?")

    async def usage(self, wanted: list[Span], limit: int) -> list[BoxUsage]:
        """A box whose host does not answer is shown as using nothing."""

        async def measure(peer: Peer, names: list[str]) -> list[BoxUsage]:
            if peer.id == self._host_id:
                return await self.measure(names)
            with contextlib.suppress(Unreachable):
                return await self._dialler.ask(peer, messages.Measure(names), list[BoxUsage])
            return []

        page, by_host = await self._page(wanted, limit), defaultdict(list)
        for place, _ in page:
            if not place.is_down:
                by_host[Peer.of(place)].append(place.name)
        answers = await asyncio.gather(*(measure(*each) for each in by_host.items()))
        found = {usage.name: usage for answer in answers for usage in answer}
        return [found.get(place.name) or BoxUsage(place.name, None, 0, 0, None) for place, _ in page]

    async def measure(self, names: list[str]) -> list[BoxUsage]:
        return [await self._usage.of(box) for box in map(self._registry.find, names) if box]

    async def status(self) -> tuple[FleetStatus, list[str]]:
        """With its warnings."""
        database, lease = self._tables.database, self._registry.lease
        states: dict[str, HostState] = {}
        if database.error is None:
            with contextlib.suppress(DatabaseDown):
                states = await self._tables.hosts.states()
        counts = Counter(states.values())
        by_state = {state: counts[state] for state in get_args(HostState)} if states else {}
        down = sorted(name for name, state in states.items() if state == "down")
        warnings = [
            database.error and f"{database.error} The boxes counted here are only this host's.",
            not lease.is_held and f"This host runs no box for now, because {lease.why_not}.",
            down and f"These hosts are down, and their boxes start elsewhere: {', '.join(down)}.",
            self._keeper.state == "draining" and "This host is draining, so it takes no new boxes.",
        ]
        status = FleetStatus(database.label, database.error, by_state, round(lease.seconds_left, 1))
        return status, [each for each in warnings if isinstance(each, str)]

    async def _page(self, wanted: list[Span], left: int) -> list[tuple[Place, Listed]]:
        found: list[tuple[Place, Listed]] = []
        while True:
            size = min(left - len(found), AT_A_TIME)
            found += (page := await self._tables.directory.page(wanted, size))
            if len(page) < size or len(found) == left:
                return found
            wanted = beyond(wanted, page[-1][0].name)

    def _as_it_is(self, place: Place, listed: Listed) -> Listed:
        if (
            place.host_id == self._host_id
            and (box := self._registry.with_id(place.box_id))
            and not box.is_lost
        ):
            return Listed(
                replace(describe(box), behind_seconds=0), box.record.rested_at, e2b=box.record.config.e2b
            )
        # A host that has died may have written more than it told.
        is_known = listed.is_saved or not place.is_down
        info = replace(listed.info, host=place.host_name, behind_seconds=0 if is_known else None)
        if place.is_down:
            notice = f"Its host {place.host_name} is down. Its next use starts it on another."
            state: State = "archived" if info.state == "archived" else "stopped"
            info = replace(info, state=state, awake_because=[], notice=notice)
        return replace(listed, info=info)
