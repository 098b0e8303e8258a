"""Rules of a fleet that are too narrow in time to be met with real hosts."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

from box_app.boxes.lease import Lease, uptime
from box_app.features.wakes import without_spent_runs
from box_app.fleet import doors
from box_app.fleet.leases import LeaseKeeper
from box_app.fleet.peers.link import Link
from box_app.fleet.peers.messages import Open
from box_app.fleet.tables.database import without_password
from box_app.fleet.tables.hosts import Renewal
from box_client.errors import Busy, DatabaseDown, Invalid
from box_storage.archive.documents import Config, Wake

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


async def test_a_host_whose_return_went_unanswered_registers_again_before_it_runs_anything():
    async def renew(*_):
        calls.append("renew")
        return None if len(calls) == 1 else Renewal(3, "up")  # It is no longer marked as down.

    async def register():
        calls.append("register")
        if len(calls) == 2:
            raise DatabaseDown("The commit has landed, and its answer was lost.")
        assert not lease.is_held
        keeper.accept(Renewal(4, "removed"), uptime())  # So that the loop ends.

    calls, lease = [], Lease(is_for_good=False)
    keeper = LeaseKeeper(SimpleNamespace(id=""), 0.01, lease, SimpleNamespace(renew=renew), None, None, dict)
    keeper.renewed = 1
    async with asyncio.timeout(10):
        await keeper.renew_in_database(register)
    assert calls == ["renew", "register", "register"]


@pytest.mark.parametrize(
    ("cron", "last_at", "fired", "left"),
    [
        (None, None, None, [NOON]),
        (None, None, NOON, []),
        (None, NOON, None, []),
        ("0 * * * *", NOON - HOUR, NOON - HOUR, [NOON]),
        ("0 * * * *", NOON - HOUR, NOON, [NOON + HOUR]),
        ("0 * * * *", None, NOON + 2.5 * HOUR, [NOON + 3 * HOUR]),
    ],
)
def test_a_run_that_another_host_began_is_not_run_again(cron, last_at, fired, left):
    config = Config(wakes=[Wake("id", NOON, cron, "UTC", "true", last_at)])
    assert [each.next_at for each in without_spent_runs(config, {"id": fired} if fired else {}).wakes] == left


async def test_a_move_that_gives_up_lets_newcomers_in_again(monkeypatch):
    monkeypatch.setattr(doors, "FIRST_HOLD", 0.01)
    box = Mock()
    with (door := doors.Doors()).visiting(box), pytest.raises(Busy, match="add --force"):
        async with door.emptied(box, patience=0.05):
            raise AssertionError("a visitor is inside")
    async with asyncio.timeout(10):
        await door.wait_until_open(box)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://box:secret@db:5432/box?sslmode=require", "postgresql://db:5432/box"),
        ("postgresql://box:secret@[::1]:5432,other/box", "postgresql://[::1]:5432,other/box"),
        ("postgresql:///box?password=secret", "postgresql:///box"),
        ("postgresql://db/box?password=a@secret", "in BOX_FLEET"),
        ("postgresql://box:a@secret@db/box", "in BOX_FLEET"),
        ("postgresql://box:secret?x@db/box", "in BOX_FLEET"),
        ("postgresql://box:secret", "in BOX_FLEET"),
    ],
)
def test_a_databases_password_is_never_shown(url, shown):
    assert without_password(url) == shown


async def test_a_newer_hosts_extra_fields_are_ignored_and_its_new_requests_are_refused_clearly():
    reader = asyncio.StreamReader()
    for message in ({"type": "Open", "box": "dev", "later": 1}, {"type": "Later"}):
        reader.feed_data(len(frame := msgspec.msgpack.encode(message)).to_bytes(4) + frame)
    link = Link(reader, None, "b")
    assert await link.receive() == Open("dev")
    with pytest.raises(Invalid, match="needs an upgrade"):
        await link.receive()
