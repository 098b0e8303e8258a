"""Makes an event's details small, and safe to show."""

import itertools
import math
from collections.abc import Mapping
from datetime import datetime

from box_client.text import printable

MAX_CHARACTERS = 4000
# What a value may take even when those before it have used the rest up.
LEAST_CHARACTERS = 100
MAX_VALUES = 100
MAX_DEPTH = 3


class _Budget:
    def __init__(self) -> None:
        self._characters, self._values = MAX_CHARACTERS, MAX_VALUES

    def fit(self, value: object, depth: int) -> object:
        self._values -= 1
        if value is None or (isinstance(value, int) and abs(value) < 2**63):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if not isinstance(value, Mapping | list | tuple | set | frozenset):
            return self.text(value.isoformat() if isinstance(value, datetime) else str(value))
        if depth == MAX_DEPTH:
            return "…"
        taken = itertools.takewhile(lambda _: self._values > 0, value)
        if isinstance(value, Mapping):
            fitted = {self.text(str(key)): self.fit(value[key], depth + 1) for key in taken}
            return fitted | ({"…": len(value) - len(fitted)} if len(fitted) < len(value) else {})
        items = [self.fit(item, depth + 1) for item in taken]
        return items + ([f"… ({len(value) - len(items)} more)"] if len(items) < len(value) else [])

    def text(self, text: str) -> str:
        room = max(self._characters, LEAST_CHARACTERS)
        start = text[:room]
        kept = start if start.isprintable() else printable(start)
        self._characters -= min(len(kept), room)
        return kept if len(text) <= room >= len(kept) else f"{kept[:room]}… ({len(text)} characters in all)"


def fitted(details: Mapping[str, object]) -> dict[str, object]:
    """Those that are None are left out. What is cut short says so."""
    budget = _Budget()
    return {name: budget.fit(value, 1) for name, value in details.items() if value is not None}
