"""Bounds what each caller has open at once, so that none can use up the service."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from box_app.identity.callers import Caller
from box_client.errors import Overloaded


class RequestLimits:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: Counter[str] = Counter()

    @contextlib.contextmanager
    def admitting(self, caller: Caller) -> Iterator[None]:
        who = caller.account
        if self._open[who] >= self._limit:
            raise Overloaded(
                f"You have {self._limit} requests and connections open, which is the most "
                "(BOX_MAX_REQUESTS). Try again when one has ended."
            )
        self._open[who] += 1
        try:
            yield
        finally:
            self._open[who] -= 1
            if not self._open[who]:
                del self._open[who]
