"""Sets of boxes' names that can be searched without a walk through them all."""

import bisect
import difflib
import string
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

LETTERS = string.ascii_lowercase + string.digits + "-"
# These sort before and after every letter.
LOWEST, HIGHEST = "\0", "~"
# On each side of a name that is not there, how many are compared with it.
NEIGHBOURS = 50


class Span(NamedTuple):
    """The names from `first` up to, but not including, `end`."""

    first: str
    end: str


def spans(patterns: Iterable[str] | None = None, prefix: str = "", after: str = "") -> list[Span]:
    """In order, and with no overlap. A pattern is a name, or the start of one and a star."""
    found: list[Span] = []
    stems = (
        (each.removesuffix("*"), each.endswith("*")) for each in (["*"] if patterns is None else patterns)
    )
    prefix = prefix.lower()
    for first, end in sorted((stem, stem + (HIGHEST if is_open else LOWEST)) for stem, is_open in stems):
        span = Span(max(first, prefix, found[-1].end if found else ""), min(end, prefix + HIGHEST))
        if span.first < span.end:
            found.append(span)
    return beyond(found, after.lower())


def beyond(wanted: Iterable[Span], name: str) -> list[Span]:
    following = name + LOWEST
    return [Span(max(first, following), end) for first, end in wanted if following < end]


class Names:
    """In alphabetical order."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = sorted(names)

    def add(self, name: str) -> None:
        bisect.insort(self._names, name)

    def remove(self, name: str) -> None:
        del self._names[bisect.bisect_left(self._names, name)]

    def within(self, wanted: Sequence[Span], limit: int | None = None) -> list[str]:
        found: list[str] = []
        for start, stop in self._places(wanted):
            found += self._names[start : stop if limit is None else min(stop, start + limit - len(found))]
        return found

    def count(self, wanted: Sequence[Span]) -> int:
        return sum(stop - start for start, stop in self._places(wanted))

    def closest(self, name: str, present: Container[str], is_allowed: Callable[[str], bool]) -> str | None:
        """Of the name's neighbours, and of the names that are one slip of the hand away from it."""
        place = bisect.bisect_left(self._names, name)
        near = {*self._names[max(place - NEIGHBOURS, 0) : place + NEIGHBOURS]}
        near.update(each for each in _slips(name) if each in present)
        return next(iter(difflib.get_close_matches(name, filter(is_allowed, near), n=1)), None)

    def _places(self, wanted: Sequence[Span]) -> Iterator[tuple[int, int]]:
        for first, end in wanted:
            yield bisect.bisect_left(self._names, first), bisect.bisect_left(self._names, end)


class Timeline:
    """Names in the order of a time that each has. It must not change while it is being walked."""

    def __init__(self, times: dict[str, datetime] | None = None) -> None:
        self._times = times or {}
        self._names = sorted(sorted(self._times), key=self._times.__getitem__)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names)

    def until(self, moment: datetime) -> list[str]:
        return self._names[: bisect.bisect_right(self._names, moment, key=self._times.__getitem__)]

    def set(self, name: str, moment: datetime | None) -> None:
        """None takes the name out."""
        if self._times.get(name) == moment:
            return
        if name in self._times:
            del self._names[bisect.bisect_left(self._names, self._key(name), key=self._key)]
            del self._times[name]
        if moment is not None:
            self._times[name] = moment
            bisect.insort(self._names, name, key=self._key)

    def _key(self, name: str) -> tuple[datetime, str]:
        return self._times[name], name


def _slips(name: str) -> Iterator[str]:
    """With one letter dropped, swapped with the next, replaced or added."""
    for place in range(len(name) + 1):
        start, rest = name[:place], name[place:]
        yield start + rest[1:]
        yield start + rest[1:2] + rest[:1] + rest[2:]
        for letter in LETTERS:
            yield start + letter + rest[1:]
            yield start + letter + rest
