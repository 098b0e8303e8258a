"""Finds the paths at which two trees differ."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import NamedTuple

from box_app.operations.diffs.trees import Entry, Tree

MAX_CHANGES = 100_000
# So many files are read by one command.
AT_A_TIME = 10_000


class Pair(NamedTuple):
    old: Entry | None
    new: Entry | None

    @property
    def either(self) -> Entry:
        entry = self.new or self.old
        assert entry
        return entry


async def compare(before: Tree, after: Tree, shared_until: float | None) -> list[Pair]:
    """In order, and more than MAX_CHANGES only to show that there are more.

    Within one box, a file's change time tells whether it has changed. Two boxes can write different things at
    the same instant, and the same thing at different ones. So between two, which had one history up to
    `shared_until`, the content decides for any file that either has written since.
    """
    changes: list[Pair] = []
    in_doubt: list[tuple[Entry, Entry]] = []
    async with contextlib.aclosing(_pairs(before, after)) as pairs:
        async for pair in pairs:
            old, new = pair
            if not (old and new) or shared_until is None:
                changes += [pair] * (old != new)
            elif (old.kind, old.mode, old.owners, old.size) != (new.kind, new.mode, new.owners, new.size):
                changes.append(pair)
            elif new.has_content and (old != new or new.changed_at >= shared_until):
                in_doubt.append((old, new))
            if len(in_doubt) == AT_A_TIME:
                changes += await _differing(before, after, in_doubt)
                in_doubt.clear()
            if len(changes) > MAX_CHANGES:
                break
    changes += await _differing(before, after, in_doubt)
    return sorted(changes, key=lambda pair: pair.either.key)


async def _differing(before: Tree, after: Tree, pairs: list[tuple[Entry, Entry]]) -> list[Pair]:
    async def digests(tree: Tree, side: int) -> list[bytes]:
        contents = tree.contents([pair[side] for pair in pairs], with_text=False)
        return [each.data[:32] async for each in contents]

    if not pairs:
        return []
    async with asyncio.TaskGroup() as both:
        olds, news = both.create_task(digests(before, 0)), both.create_task(digests(after, 1))
    return [
        Pair(*pair) for pair, old, new in zip(pairs, olds.result(), news.result(), strict=True) if old != new
    ]


async def _pairs(one: Tree, other: Tree) -> AsyncGenerator[Pair]:
    async def first(entries: AsyncIterator[Entry]) -> Entry | None:
        return await anext(entries, None)

    async with contextlib.aclosing(one.entries()) as before, contextlib.aclosing(other.entries()) as after:
        async with asyncio.TaskGroup() as both:  # Each VM walks its whole tree before its first entry.
            firsts = both.create_task(first(before)), both.create_task(first(after))
        old, new = (task.result() for task in firsts)
        while old or new:
            if old and (new is None or old.key < new.key):
                yield Pair(old, None)
                old = await anext(before, None)
            elif new and (old is None or new.key < old.key):
                yield Pair(None, new)
                new = await anext(after, None)
            else:
                yield Pair(old, new)
                old, new = await anext(before, None), await anext(after, None)
