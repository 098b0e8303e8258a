import asyncio

import pytest

from box_app.base.clock import Clock
from box_app.base.timers import Timers


@pytest.mark.parametrize("failure", [OSError, asyncio.CancelledError])
async def test_a_job_runs_again_however_it_has_failed(failure):
    async def job():
        runs.put_nowait(None)
        raise failure

    runs, timers = asyncio.Queue(), Timers(Clock())
    timers.every(0, job)
    async with asyncio.timeout(10):
        for _ in range(3):
            await runs.get()
    await timers.stop()
