"""Bounds failed logins, without letting one client lock out the others at its address."""

import ipaddress
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import structlog

from box_app.base.clock import Clock
from box_client.errors import TooManyAttempts

T = TypeVar("T")

# Different wrong credentials. A client that retries one stale token is not guessing.
MAX_FAILURES, WINDOW = 30, TooManyAttempts.retry_after
MAX_ADDRESSES, MAX_KNOWN = 10_000, 1000

log = structlog.get_logger()


@dataclass
class _Record:
    began: float = float("-inf")
    wrong: set[int] = field(default_factory=set)
    known: set[str] = field(default_factory=set)


class LoginThrottle:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_address: OrderedDict[str, _Record] = OrderedDict()

    def trust(self, address: str, credential: str) -> None:
        record = self._record(address)
        if len(record.known) >= MAX_KNOWN:
            record.known.pop()
        record.known.add(credential)
        record.wrong.discard(hash(credential))  # It may have been tried before this host had heard of it.

    def attempt(self, address: str, credential: str, check: Callable[[], T | None]) -> T | None:
        """Past the bound, only a credential that has worked from that address is even looked at."""
        record, now = self._record(address), self._clock.monotonic()
        if now - record.began >= WINDOW:
            record.wrong.clear()
        if len(record.wrong) >= MAX_FAILURES and credential not in record.known:
            wait = math.ceil(record.began + WINDOW - now)
            raise TooManyAttempts(f"There have been too many failed logins from {address}. Wait {wait} s.")
        if (found := check()) is not None:
            self.trust(address, credential)
        elif credential not in record.known:
            record.began = record.began if record.wrong else now
            record.wrong.add(hash(credential))
            if len(record.wrong) == MAX_FAILURES:
                log.warning("too many failed logins", address=address)
        return found

    def _record(self, address: str) -> _Record:
        if ":" in address:  # One client has a whole /64.
            address = str(ipaddress.ip_network(f"{address.partition('%')[0]}/64", strict=False))
        record = self._by_address.setdefault(address, _Record())
        self._by_address.move_to_end(address)
        if len(self._by_address) > MAX_ADDRESSES:
            self._by_address.popitem(last=False)
        return record
