"""A box that rests costs the service no work, at start-up or later."""

import asyncio
import contextlib
from collections import Counter

import pytest
from sqlalchemy import Engine, event

from box_app.base.timers import Timers
from box_app.identity.callers import SYSTEM
from box_app.operations import adoption
from box_client.errors import NotFound
from tests.support.sleepers import copy_sleeper
from tests.support.stopped_boxes import checkpointed, drained, eventually

QUIET = {"prune_interval": "never"}


@pytest.fixture
def timer_jobs(monkeypatch):
    """They run only when the test runs them, and the leisurely round never does."""
    jobs = []
    monkeypatch.setattr(Timers, "every", lambda self, seconds, job: jobs.append(job))
    monkeypatch.setattr(adoption, "LEISURELY_PACE", 3600)
    return jobs


@contextlib.contextmanager
def counting_queries():
    counts = Counter()

    def count(connection, cursor, statement, *_):
        counts[statement.split()[0]] += 1

    event.listen(Engine, "before_cursor_execute", count)
    yield counts
    event.remove(Engine, "before_cursor_execute", count)


async def settled(running):
    async def is_settled():
        return not (running.registry.active or running.uploads.unfinished)

    await eventually(is_settled)


async def test_start_up_timers_and_calls_about_other_boxes_do_nothing_for_a_resting_box(
    new_service, timer_jobs, tmp_path
):
    async with new_service("home", None, **QUIET) as running:
        await checkpointed(running, "original", 1)
        for number in range(adoption.LATEST):
            await checkpointed(running, f"later-{number}")
        await drained(running)
        await settled(running)
    copies = copy_sleeper(tmp_path / "home", "original", [f"copy-{number:04}" for number in range(2000)])
    timer_jobs.clear()

    with counting_queries() as queries:
        async with new_service("home", None, **QUIET) as running:
            await settled(running)
            assert len(timer_jobs) > 10
            for job in timer_jobs:
                await job()
            assert (await running.facade.host.status(SYSTEM)).boxes == {"stopped": 2001 + adoption.LATEST}
            assert len(await running.facade.boxes.list_all(SYSTEM, after="later-1", limit=5)) == 5
            with pytest.raises(NotFound, match="Did you mean copy-1234"):
                await running.facade.boxes.get(SYSTEM, "cpoy-1234")
            await running.deleter.delete(await checkpointed(running, "new", 2), purge=True)
            await settled(running)
            # The one that has rested longest was considered for archiving.
            assert [box.name for box in running.registry.loaded if box.name in copies] == ["copy-0000"]
    assert queries["SELECT"] < len(copies) / 4
    assert not [each for each in copies.values() if (tmp_path / "bucket/boxes" / each).exists()]


async def test_work_that_a_service_leaves_is_done_by_the_next_however_long_the_box_has_rested(
    new_service, timer_jobs, tmp_path, monkeypatch
):
    async def fail():
        raise OSError("on purpose")

    monkeypatch.setattr(adoption, "LATEST", 0)
    async with new_service("home", None, **QUIET) as running:
        boxes = {name: await checkpointed(running, name, 1) for name in ("calm", "failed", "unsent")}
        await settled(running)
        for job in timer_jobs:
            await job()
        await settled(running)
        await asyncio.wait([boxes["failed"].queue("failing", fail)])
        running.uploads.request(boxes["unsent"])
        monkeypatch.setattr("box_app.daemon.service.UPLOADS_GRACE", 0)
    litter = {name: tmp_path / "home/memories" / box.id / "litter" for name, box in boxes.items()}
    for path in litter.values():
        path.mkdir(parents=True)

    async def is_tidied():
        return not (litter["failed"].exists() or litter["unsent"].exists())

    async with new_service("home", None, **QUIET) as running:
        await eventually(is_tidied)
        await settled(running)
        assert litter["calm"].exists()
