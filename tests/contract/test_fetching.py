"""After `box recover --fetch` has succeeded, a box needs the bucket no more."""

import asyncio
import shutil
from datetime import timedelta

import pytest

from box_app.base.clock import Clock
from box_app.host.capacity import Capacity
from box_client.types import Recover
from tests.support.stopped_boxes import disk_of, eventually, noisy_box

FETCH = Recover(name="box", fetch=True)


@pytest.fixture
def days_pass(monkeypatch):
    def days_pass(days):
        now = Clock.now
        monkeypatch.setattr(Clock, "now", lambda clock: now(clock) + timedelta(days=days))

    return days_pass


@pytest.fixture(params=["long rest", "low disk"])
def archiving_comes_due(request, monkeypatch, days_pass):
    async def is_low(capacity):
        return True

    def come_due(running):
        if request.param == "long rest":
            days_pass(15)
        else:
            monkeypatch.setattr(Capacity, "is_disk_low", is_low)
            monkeypatch.setattr(running.archives, "is_backup", True)

    return come_due


async def is_filling(running):
    return running.fills.all


async def offer_to_archiver(running, box):
    async def is_free():
        return not box.is_busy

    await eventually(is_free)
    await running.auto_archiver.archive_one()


async def test_a_fetched_box_is_not_sent_back_for_two_weeks(
    new_service, background, archiving_comes_due, days_pass
):
    async with new_service("home", None) as running:
        box, _ = await noisy_box(running, "box")
        archiving_comes_due(running)
        await running.auto_archiver.archive_one()
        assert box.state == "archived"
        fetching = asyncio.create_task(running.recovery.recover(FETCH))
        await eventually(lambda: is_filling(running))
        await offer_to_archiver(running, box)
        background.flow()
        assert ((await fetching).problems, box.state) == ([], "stopped")
    async with new_service("home", None) as running:
        box = running.registry.get("box")
        for days, state in ((13, "stopped"), (2, "archived")):
            days_pass(days)
            await offer_to_archiver(running, box)
            assert box.state == state


async def test_a_fetch_ends_an_archive_that_is_under_way(
    new_service, archiving_comes_due, monkeypatch, tmp_path
):
    async with new_service("home", None) as running:
        box, content = await noisy_box(running, "box")
        wait = running.uploads.wait_until_durable

        async def fetch_meanwhile(*arguments):
            fetched.append(await running.recovery.recover(FETCH))
            return await wait(*arguments)

        fetched = []
        monkeypatch.setattr(running.uploads, "wait_until_durable", fetch_meanwhile)
        archiving_comes_due(running)
        await running.auto_archiver.archive_one()
        assert ([each.problems for each in fetched], box.state) == ([[]], "stopped")
        shutil.rmtree(tmp_path / "bucket/chunks")
        assert hash(await disk_of(running, box, "v1")) == hash(content)


async def test_a_fetch_fails_if_someone_archives_the_box_meanwhile(new_service, background):
    async with new_service("home", None) as running:
        box, _ = await noisy_box(running, "box")
        await running.archiver.archive(box)
        fetching = asyncio.create_task(running.recovery.recover(FETCH))
        await eventually(lambda: is_filling(running))
        await running.archiver.archive(box)
        (problem,) = (await fetching).problems
        assert (problem.name, problem.message) == ("box", "box was archived while it was being fetched.")
