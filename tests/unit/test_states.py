"""`Box.apply`: where each change is allowed, and that memory never differs from the row."""

import asyncio
import itertools
from datetime import UTC, datetime
from typing import get_args

import pytest
from msgspec.structs import replace

from box_app.base.clock import Clock
from box_app.boxes import changes, states
from box_app.boxes.box import IllegalChange
from box_app.boxes.lease import Lease
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.catalog.records import BoxRecord, CheckpointRecord, Machine, State
from box_app.config.domain import Domain
from box_app.config.home import Home
from box_client.errors import Displaced, NotFound, TooLarge

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MACHINE = Machine(1 << 30, 1, 2 << 30, "hardware")
RECORD = BoxRecord(
    id="a" * 32, name="dev", image="debian", memory=1 << 30, cpus=1, disk=2 << 30, idle_seconds=60,
    created_at=NOW, rested_at=NOW, head="head",
)  # fmt: skip


def checkpoint(name, parent=None):
    kind = "manual" if name.startswith("v") else "undo"
    return CheckpointRecord(
        box_id=RECORD.id, id=name, position=int(name[-1]), parent=parent, kind=kind, comment="",
        created_at=NOW, written=0, snapshot=name,
    )  # fmt: skip


def labelled(label):
    return changes.Configure(lambda config: replace(config, labels=[*config.labels, label]))


# Each transition, with the states that it may start from and the one that it leads to.
TRANSITIONS = [
    (states.Start(MACHINE), "stopped asleep", "running"),
    (states.Sleep("ram", False, None, NOW), "running", "asleep"),
    (states.Stop(False, None, None, NOW), "running asleep stopped", "stopped"),
    (states.GiveMemory(MACHINE, "ram", NOW), "stopped", "asleep"),
    (
        states.Restore("v1", "new", [], checkpoint("auto-1"), None, None),
        "running asleep stopped archived",
        "stopped",
    ),
    (states.Archive(), "asleep stopped archived", "archived"),
    (states.Unarchive("new", None), "archived", "stopped"),
    (states.Delete(purge=False), "running asleep stopped archived deleted", "deleted"),
]


@pytest.fixture
async def catalog(tmp_path):
    engine = await open_engine(tmp_path / "catalog.db")
    yield Catalog(engine)
    await engine.dispose()


@pytest.fixture
def registry(catalog, tmp_path):
    return Registry(catalog, Home(tmp_path), Domain(), Clock(), "here", Lease())


@pytest.fixture
def new_box(catalog, registry):
    async def new_box(*history, **fields):
        await catalog.remove_box(RECORD.id)
        return await registry.add(replace(RECORD, **fields), history)

    return new_box


def test_every_transition_is_tested_and_every_state_can_be_reached():
    assert {type(each) for each, _, _ in TRANSITIONS} == set(states.Transition.__subclasses__())
    assert {target for _, _, target in TRANSITIONS} == set(get_args(State))


@pytest.mark.parametrize(
    ("transition", "sources", "target"), TRANSITIONS, ids=[type(each[0]).__name__ for each in TRANSITIONS]
)
async def test_a_transition_is_made_from_its_sources_alone(new_box, catalog, transition, sources, target):
    for state in get_args(State):
        before = (box := await new_box(state=state)).record
        if state in sources.split():
            await box.apply(transition)
            assert box.record.state == target
        else:
            with pytest.raises(NotFound if state == "deleted" else IllegalChange, match="dev"):
                await box.apply(transition)
            assert box.record == before
        assert await catalog.boxes() == [box.record]


async def test_saved_memory_is_spent_by_whatever_runs_the_guest_or_changes_its_disk(new_box):
    for transition, sources, target in TRANSITIONS:
        if "asleep" in sources.split() and target != "deleted":
            box = await new_box(state="asleep", machine=MACHINE, ram="saved")
            await box.apply(transition)
            assert box.record.ram is None, transition


async def test_a_change_that_is_cancelled_at_any_moment_is_in_both_places_or_in_neither(new_box, catalog):
    box, outcomes = await new_box(), set()
    for turns in itertools.count():
        changing = asyncio.create_task(box.apply(labelled(str(turns))))
        for _ in range(turns**3):
            await asyncio.sleep(0)
        if not changing.cancel():
            break
        await asyncio.wait([changing])
        assert changing.cancelled()
        assert await catalog.boxes() == [box.record]
        outcomes.add(str(turns) in box.record.config.labels)
    assert outcomes == {False, True}


async def test_a_change_that_the_catalog_or_its_own_rule_refuses_changes_nothing(new_box, catalog):
    before = (box := await new_box(checkpoint("v1"))).record
    box.mark_disk_changed()
    with pytest.raises(Exception, match="UNIQUE"):
        await box.apply(changes.AddCheckpoint(checkpoint("v1")))
    with pytest.raises(TooLarge):
        await box.apply(
            changes.Configure(lambda config: replace(config, after_wake="#" * changes.MAX_CONFIG))
        )
    assert await catalog.boxes() == [box.record] == [before]
    assert box.disk_changed


async def test_a_step_after_the_commit_is_unseen_until_it_ends_and_its_failure_undoes_nothing(
    new_box, catalog
):
    async def fail():
        seen.extend([(await catalog.boxes())[0].state, box.state])
        raise OSError("the step failed")

    box, seen = await new_box(state="running"), []
    with pytest.raises(OSError, match="the step failed"):
        await box.apply(states.Sleep("ram", False, None, NOW), then=fail)
    assert seen == ["asleep", "running"]
    assert await catalog.boxes() == [box.record]
    assert box.state == "asleep"


async def test_changes_at_once_each_see_the_one_before(new_box, catalog):
    box = await new_box()
    await asyncio.gather(*(box.apply(labelled(label)) for label in "abc"))
    assert box.record.config.labels == ["a", "b", "c"]
    assert await catalog.boxes() == [box.record]


async def test_another_hosts_box_is_neither_configured_nor_started_and_keeps_its_notice(new_box):
    box = await new_box()
    await box.apply(changes.Displace("other", "Its work is kept here."))
    for change in (labelled("a"), states.Start(MACHINE)):
        with pytest.raises(Displaced, match="Its work is kept here"):
            await box.apply(change)
    for change in (changes.SetNotice("Something else."), states.Stop(False, None, None, NOW)):
        await box.apply(change)
    assert (box.state, box.record.notice, box.record.config.labels) == (
        "stopped",
        "Its work is kept here.",
        [],
    )


@pytest.mark.parametrize(
    ("displaced_by", "code", "cause"),
    [(None, "not_found", "has been deleted"), ("other", "displaced", "went to another host")],
)
async def test_a_call_that_outlasts_its_box_hears_of_a_deletion_only_if_there_was_one(
    new_box, displaced_by, code, cause
):
    box = await new_box(displaced_by=displaced_by)
    await box.apply(states.Delete(purge=False))
    with pytest.raises(NotFound, match=cause) as refusal:
        await box.operate("checkpoint", asyncio.Event().wait)
    assert refusal.value.code == code


async def test_another_hosts_box_is_not_brought_back_from_the_archive(new_box):
    box = await new_box(state="archived", displaced_by="other")
    with pytest.raises(Displaced):
        await box.apply(states.Unarchive("new", None))
    assert box.state == "archived"


async def test_forgetting_the_parent_checkpoint_leaves_the_disk_to_be_saved_again(new_box, catalog):
    history = [checkpoint("v1"), checkpoint("v2", "v1"), checkpoint("v3", "v2"), checkpoint("v4", "v3")]
    box = await new_box(*history, parent="v3", next_version=5)
    await box.apply(changes.Forget({"v2", "v3"}, {each.id: each.parent for each in history}))
    assert (box.record.parent, box.disk_changed) == ("v1", True)
    assert {each.id: each.parent for each in await catalog.checkpoints(box.id)} == {"v1": None, "v4": "v1"}

    await box.apply(changes.AddCheckpoint(checkpoint("v5", "v1")))
    assert (box.record.parent, box.record.next_version, box.disk_changed) == ("v5", 6, False)


async def test_nobody_sees_a_new_box_before_its_maker_has_queued_the_first_operation(registry):
    async def make():
        await (await registry.add(RECORD)).operate("create", made.wait)

    made, making = asyncio.Event(), asyncio.create_task(make())
    while not (box := registry.find(RECORD.name)):
        await asyncio.sleep(0)
    is_busy = box.is_busy
    made.set()
    await making
    assert is_busy


async def test_a_box_whose_adding_is_cancelled_is_in_the_registry_if_it_has_a_row(registry, catalog):
    adding = asyncio.create_task(registry.add(RECORD))
    await asyncio.sleep(0)
    adding.cancel()
    await asyncio.wait([adding])
    assert adding.cancelled()
    assert await catalog.boxes() == [box.record for box in registry] == [RECORD]
