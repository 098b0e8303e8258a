"""A box's trail, apart from any box."""

import asyncio
import os
import resource
import signal
import time

import psutil
import pytest

from box_app.audit import segments
from box_app.audit.actor import SERVICE, Actor, acting_as
from box_app.audit.trail import Trail
from box_app.audit.trails import Trails
from box_app.base.clock import Clock

OWNER = Actor("token ci from 127.0.0.1")
GUEST = Actor("inside the box", is_inside=True)


@pytest.fixture
async def trail(tmp_path, monkeypatch):
    monkeypatch.setattr("box_app.audit.trail.PACE", 0)
    monkeypatch.setattr("box_app.audit.trail.RETRY_INTERVAL", 0)
    trail = Trail(tmp_path / "trail", Clock())
    yield trail
    await trail.close()


def note(trail, caller, kind, **details):
    with acting_as(caller):
        trail.note(kind, details)


async def read(trail, *kinds, after=0, limit=10**6, oldest=False):
    return await trail.read(after, kinds, limit, oldest=oldest)


async def written_out():
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})


async def test_lanes_are_read_as_one_in_order_from_memory_and_from_disk(trail):
    kinds = ["login", "command", "process", "settings", "connection"] * 400
    for number, kind in enumerate(kinds):
        note(trail, OWNER, kind, number=number, padding="x" * 200)
        if number == 1500:
            await written_out()
    events = await read(trail)
    assert [(each.kind, each.details["number"]) for each in events] == [(k, n) for n, k in enumerate(kinds)]
    assert await read(trail, limit=3) == events[-3:]
    assert await read(trail, after=events[9].id, limit=3, oldest=True) == events[10:13]
    assert await read(trail, "login", "process") == [e for e in events if e.kind in ("login", "process")]
    await trail.close()
    assert await read(Trail(trail.folder, Clock())) == events


async def test_what_the_guest_does_is_not_put_down_to_the_caller(trail):
    for kind in ("command", "connection", "process"):
        note(trail, OWNER, kind)
    assert [(each.by, each.source) for each in await read(trail)] == [
        (OWNER.label, "host"),
        (None, "host"),
        (None, "guest"),
    ]


async def test_a_credential_s_first_act_is_a_login(trail):
    near, far = (Actor(f"token ci from {place}", credential="ci") for place in ("near", "far"))
    for caller, kind in [(near, "command"), (near, "settings"), (far, "denied"), (far, "command")]:
        note(trail, caller, kind)
    assert [each.kind for each in await read(trail)] == [
        *("login", "command", "settings"),
        *("denied", "login", "command"),
    ]
    assert [each.by for each in await read(trail, "login")] == [near.label, far.label]


async def test_a_deleted_box_s_trail_goes_when_it_is_old_or_there_are_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr("box_app.audit.trails.DELETED_SIZE", 1 << 20)
    for name, days, size in [
        ("live", 99, 1),
        ("a.old", 31, 1),
        ("b.new", 1, 700_000),
        ("c.more", 2, 700_000),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "lane").write_bytes(os.urandom(size))
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    await Trails(tmp_path, Clock()).expire({"live"})
    assert sorted(os.listdir(tmp_path)) == ["b.new", "live"]
    os.utime(tmp_path / "b.new", (0, 0))
    await Trails(tmp_path, Clock()).expire({"live"})
    assert os.listdir(tmp_path) == ["live"]


async def test_no_flood_pushes_out_who_logged_in_or_what_changed(trail):
    for kind in ("login", "settings", "command", "checkpoint"):
        note(trail, OWNER, kind)
    floods = [(GUEST, "settings"), (GUEST, "checkpoint"), (SERVICE, "command"), (OWNER, "process")]
    for _ in range(30):
        for caller, kind in floods * 60:
            note(trail, caller, kind, text="x" * 4000)
        await written_out()
    kept = [each.kind for each in await read(trail) if each.by == OWNER.label]
    assert kept == ["login", "settings", "command", "checkpoint"]
    sizes = [path.stat().st_size for path in trail.folder.iterdir()]
    assert sum(sizes) <= 2 * (3 * segments.FILE_SIZE + segments.BUSY_FILE_SIZE) + 1000


async def test_no_caller_pushes_out_what_takes_more_rights_than_theirs(trail):
    rare = ["policy", "secret", "granted", "restored", "forgotten"]
    for kind in rare:
        note(trail, OWNER, kind)
    for _ in range(10):
        for kind in ["settings", "schedule", "checkpoint", "hold", "denied"] * 30:
            note(trail, OWNER, kind, text="x" * 4000)
        await written_out()
    assert len(await read(trail, "settings")) < 10 * 30
    assert [each.kind for each in await read(trail, *rare)] == rare


async def test_what_comes_too_fast_is_counted(trail):
    for _ in range(20_000):
        trail.note("connection", {"host": "example.test"})
    await written_out()
    *kept, last = await read(trail)
    assert (last.kind, last.details) == ("dropped", {"lane": "connection", "count": 20_000 - len(kept)})
    assert await read(trail, "connection") == [*kept, last] and await read(trail, "login") == []


async def test_details_are_bounded_and_cannot_drive_a_terminal(trail):
    loop = []
    loop.append(loop)
    hostile = {"text": "a\x1b[2J\n\u202e\udc80", "nan": float("nan"), "huge": 2**99, "loop": loop}
    trail.note("process", {**hostile, "many": ["é" * 9000] * 9000, "keys": dict.fromkeys(range(9000))})
    await trail.close()
    (event,) = await read(trail)
    assert event.details["text"] == r"a\x1b[2J\n\u202e\udc80"
    assert event.details["many"][0].endswith("(9000 characters in all)")
    assert sum(path.stat().st_size for path in trail.folder.iterdir()) < 40_000


async def test_events_wait_for_a_disk_that_takes_no_more(trail):
    note(trail, OWNER, "login", number=0)
    await written_out()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    (path,) = trail.folder.iterdir()
    size = path.stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, limits[1]))
    try:
        note(trail, OWNER, "login", number=1)
        for _ in range(5):
            seen = await read(trail)
        size_when_full = path.stat().st_size
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert size_when_full in (size, size + 20) and len(seen) == 2
    await written_out()
    assert await read(Trail(trail.folder, Clock())) == seen
    assert path.read_bytes().count(b"\n") == 2


async def test_a_torn_line_costs_only_itself(trail):
    note(trail, OWNER, "login", number=0)
    await written_out()
    with next(trail.folder.iterdir()).open("ab") as file:
        file.write(b'{"id":1,"at' + bytes(200_000))
    note(trail, OWNER, "login", number=1)
    await written_out()
    assert [each.details["number"] for each in await read(trail)] == [0, 1]


async def test_trails_at_rest_hold_no_files_or_tasks(trail, tmp_path):
    trails = [Trail(tmp_path / str(number), Clock()) for number in range(1000)]
    for each in trails:
        each.note("slept", {})
    await written_out()
    assert len(list(tmp_path.glob("*/*.jsonl"))) == 1000
    assert [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))] == []
    assert len(asyncio.all_tasks()) == 1
