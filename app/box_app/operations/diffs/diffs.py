"""Compares two checkpoints, each in a throwaway VM."""

import asyncio
import math
import posixpath
from collections.abc import Awaitable, Callable
from datetime import datetime

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.checkpoints.loans import Lent, Loan
from box_app.operations.diffs import patches
from box_app.operations.diffs.comparing import MAX_CHANGES, Pair, compare
from box_app.operations.diffs.trees import Tree
from box_app.operations.inspection import Inspector
from box_app.runtime.entries import checked, expand_home
from box_client.errors import NotFound, TooLarge
from box_client.types import Change, Diff, LeftOut

DIFF_DEADLINE = 3600
# Seconds that a guest's clock may be behind its host's.
CLOCK_SLACK = 60


class Differ:
    def __init__(self, inspector: Inspector, progress: Progress) -> None:
        self._inspector = inspector
        self._progress = progress

    async def diff(
        self, box: Box, sides: Callable[[], Awaitable[tuple[Loan, Loan]]], path: str, *, patch: bool
    ) -> Diff:
        """`sides` gives the earlier checkpoint, which is the box's own, and the later."""
        checked(path := path or "/")
        earlier, later = await sides()
        old, new = earlier.lent, later.lent
        is_across = old.checkpoint.box_id != new.checkpoint.box_id
        with self._progress.reporting() as report:
            report(f"Comparing {old.label} with {new.label}")
            async with (
                asyncio.timeout(DIFF_DEADLINE),
                self._inspector.visit_both(box, earlier, later) as guests,
            ):
                path = posixpath.normpath(f"/{(await expand_home(guests[0], path)).lstrip('/')}")
                before, after = [await Tree.at(guest, path) for guest in guests]
                if before.top is None and after.top is None:
                    raise NotFound(f"{path}: No such path in {old.label} or in {new.label}.")
                pairs = await compare(before, after, _shared_until(old, new) if is_across else None)
                if patch and len(pairs) > MAX_CHANGES:
                    raise TooLarge(f"Over {MAX_CHANGES:,} paths differ. Narrow the patch down with --path.")
                written = (
                    await patches.write(before, after, pairs, posixpath.basename(path)) if patch else None
                )
        return Diff(
            old.checkpoint.id,
            new.checkpoint.id,
            [_describe(path, pair) for pair in pairs[:MAX_CHANGES]],
            truncated=len(pairs) > MAX_CHANGES,
            other=new.box if is_across else None,
            patch=written.text if written else None,
            left_out=[LeftOut(_shown(path, at), why) for at, why in written.left_out.items()]
            if written
            else [],
        )


def _shared_until(one: Lent, other: Lent) -> float:
    """When the last checkpoint was taken that both are known to descend from."""
    shared = (origin.split("@") for origin in set(one.lineage) & set(other.lineage))
    times = (datetime.fromisoformat(parts[2]).timestamp() for parts in shared if len(parts) == 3)
    return max(times, default=-math.inf) - CLOCK_SLACK


def _describe(top: str, pair: Pair) -> Change:
    entry = pair.either
    return Change(
        _shown(top, entry.path),
        "changed" if pair.old and pair.new else "added" if pair.new else "removed",
        is_folder=entry.kind == b"d",
    )


def _shown(top: str, path: bytes) -> str:
    return top.rstrip("/") + path.decode(errors="backslashreplace")
