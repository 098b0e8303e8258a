"""Bounds the requests and connections that each caller has open, and ends those that lose their right."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass, field

from box_app.base.clock import Clock
from box_app.identity.callers import Caller
from box_client.errors import Overloaded

# Lets the answer to a token that has revoked itself get out.
LAST_WORDS = 0.1
CHECK_INTERVAL = 1


@dataclass
class _Connection:
    end: Callable[[], object]
    conditions: dict[Hashable, Callable[[], bool]] = field(default_factory=dict)
    watchers: list[asyncio.Task[None]] = field(default_factory=list)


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
        self._open[caller] = connection = _Connection(end)
        if caller.scope and caller.scope.expires_at:
            left = (caller.scope.expires_at - self._clock.now()).total_seconds()
            connection.watchers.append(asyncio.create_task(self._end_after(left, connection)))
        try:
            yield
        finally:
            del self._open[caller]
            self._by_account[caller.account] -= 1
            if not self._by_account[caller.account]:
                del self._by_account[caller.account]
            for watcher in connection.watchers:
                watcher.cancel()

    def keep_while(self, caller: Caller, key: Hashable, condition: Callable[[], bool]) -> None:
        """Ends the caller's connection within a second of the condition failing. Each key has one."""
        if connection := self._open.get(caller):
            if not connection.conditions:
                connection.watchers.append(asyncio.create_task(self._end_on_failure(connection)))
            connection.conditions[key] = condition

    def end_all_but(self, good: Container[str]) -> None:
        """Of callers that have a credential. `good` holds tokens' digests and keys' fingerprints."""
        for caller in self._open:
            if caller.id is not None and caller.id not in good:
                asyncio.get_running_loop().call_later(LAST_WORDS, self._end_if_open, caller)

    def _end_if_open(self, caller: Caller) -> None:
        if connection := self._open.get(caller):
            connection.end()

    async def _end_after(self, seconds: float, connection: _Connection) -> None:
        await self._clock.sleep(seconds)
        connection.end()

    async def _end_on_failure(self, connection: _Connection) -> None:
        while True:
            await self._clock.sleep(CHECK_INTERVAL)
            if not all(condition() for condition in connection.conditions.values()):
                break
        connection.end()
