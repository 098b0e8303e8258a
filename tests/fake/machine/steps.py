"""Lets a test hold or fail a step of a fake VM. Both sides are here, as they meet in a folder."""

import asyncio
import contextlib
import time
from pathlib import Path

POLL = 0.01


async def reach(folder: Path, step: str) -> str:
    """Waits for as long as a test holds the step. Returns what it is to fail with, if anything."""
    reached = folder / f"{step}.reached"
    try:
        failure = (folder / step).rename(reached).read_text()
    except FileNotFoundError:
        return ""
    while reached.exists() and not failure:
        await asyncio.sleep(POLL)
    return failure


@contextlib.contextmanager
def arranged(folder: Path, step: str, failure: str = ""):
    """For the next VM to get there. Gives a function that waits until one has."""
    reached, aside = folder / f"{step}.reached", folder / f"{step}.new"
    aside.write_text(failure)
    aside.chmod(0o644)
    aside.rename(folder / step)

    def wait():
        deadline = time.monotonic() + 120
        while not reached.exists():
            assert time.monotonic() < deadline, f"no VM got as far as {step}"
            time.sleep(POLL)

    try:
        yield wait
    finally:
        (folder / step).unlink(missing_ok=True)
        reached.unlink(missing_ok=True)
