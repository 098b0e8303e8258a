"""Bounds the requests and connections that each caller has open, and ends those that lose their right."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from box_app.base.clock import Clock
from box_app.identity.callers import Caller, Lineage
from box_client.errors import Overloaded

# Lets the answer to a token that has revoked itself get out.
LAST_WORDS = 0.1
CHECK_INTERVAL = 1


@dataclass
class _Connection:
    end: Callable[[], object]
    # Its caller's, when its watchers were started.
    lineage: Lineage
    conditions: dict[Hashable, Callable[[], bool]] = field(default_factory=dict)
    watchers: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    def is_allowed(self) -> bool:
        return all(condition() for condition in self.conditions.values())

    def stop_watching(self) -> None:
        while self.watchers:
            self.watchers.popitem()[1].cancel()


class Connections:
    def __init__(self, limit: int, clock: Clock) -> None:
        self._limit = limit
        self._clock = clock
        self._open: dict[Caller, _Connection] = {}
        self._by_account: Counter[str] = Counter()

    @contextlib.contextmanager
    def opened(self, caller: Caller, end: Callable[[], object]) -> Iterator[None]:
        """Calls `end` if, during the block, the credential is revoked or expires, or a condition fails."""
        assert caller not in self._open, "each connection authenticates for itself"
        if self._by_account[caller.account] >= self._limit:
            raise Overloaded(
                f"You have {self._limit} requests and connections open, which is the most "
                "(BOX_MAX_REQUESTS). Try again when one has ended."
            )
        self._by_account[caller.account] += 1
        self._open[caller] = connection = _Connection(end, caller.lineage)
        self._watch_expiry(caller, connection)
        try:
            yield
        finally:
            del self._open[caller]
            self._by_account[caller.account] -= 1
            if not self._by_account[caller.account]:
                del self._by_account[caller.account]
            connection.stop_watching()

    def keep_while(self, caller: Caller, key: Hashable, condition: Callable[[], bool], *, poll: bool) -> None:
        """Ends the caller's connection if the condition has failed at a `recheck`. Each key has one.

        With `poll`, it ends within a second of any of them failing.
        """
        if connection := self._open.get(caller):
            connection.conditions[key] = condition
            if poll:
                self._poll(connection)

    def recheck(self) -> None:
        """For when tokens or keys have changed."""
        for caller, connection in self._open.items():
            if not connection.is_allowed():
                asyncio.get_running_loop().call_later(LAST_WORDS, self._end_if_open, caller)
            elif caller.lineage != connection.lineage:
                connection.lineage = caller.lineage
                connection.stop_watching()
                self._watch_expiry(caller, connection)
                self._poll(connection)

    def _end_if_open(self, caller: Caller) -> None:
        if connection := self._open.get(caller):
            connection.end()

    def _watch_expiry(self, caller: Caller, connection: _Connection) -> None:
        async def end_after(seconds: float) -> None:
            await self._clock.sleep(seconds)
            connection.end()

        if caller.scope and caller.scope.expires_at:
            left = (caller.scope.expires_at - self._clock.now()).total_seconds()
            connection.watchers["expiry"] = asyncio.create_task(end_after(left))

    def _poll(self, connection: _Connection) -> None:
        async def end_on_failure() -> None:
            await self._clock.sleep(CHECK_INTERVAL)
            while connection.is_allowed():
                await self._clock.sleep(CHECK_INTERVAL)
            connection.end()

        if "conditions" not in connection.watchers:
            connection.watchers["conditions"] = asyncio.create_task(end_on_failure())
