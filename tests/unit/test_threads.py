import asyncio
import contextlib
import threading

import pytest

from box_storage.threads import opened_in_thread


@pytest.mark.parametrize("cancellations", [1, 3])
async def test_what_opens_after_its_caller_was_cancelled_is_closed(cancellations):
    began, may_open, closed = threading.Event(), threading.Event(), threading.Event()

    class Slow(contextlib.AbstractContextManager):
        def __enter__(self):
            began.set()
            may_open.wait(60)

        def __exit__(self, *failure):
            closed.set()

    async def use():
        async with opened_in_thread(Slow):
            pytest.fail("It was cancelled before this.")

    using = asyncio.create_task(use())
    assert await asyncio.to_thread(began.wait, 60)
    for _ in range(cancellations):
        using.cancel()
        await asyncio.sleep(0)
    may_open.set()
    await asyncio.wait([using])
    assert using.cancelled()
    assert await asyncio.to_thread(closed.wait, 10)


async def test_a_failure_to_open_reaches_the_caller(tmp_path):
    with pytest.raises(FileNotFoundError):
        async with opened_in_thread(open, tmp_path / "missing"):
            pass
