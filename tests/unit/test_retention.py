from datetime import UTC, datetime, timedelta

from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.retention import Retention, expired, next_review
from box_app.config.settings import DECLARED

START = datetime(2030, 1, 1, tzinfo=UTC)


def made(at, kind="automatic"):
    return CheckpointRecord(
        box_id="",
        id=f"{kind} {at}",
        position=0,
        parent=None,
        kind=kind,
        comment="",
        created_at=at,
        written=0,
        snapshot="",
    )


def thinned(history, now):
    unwanted = expired(
        history, now, Retention(*(DECLARED[f"keep_{name}"].default for name in Retention._fields))
    )
    return [each for each in history if each.id not in unwanted]


def test_all_stay_for_a_day_one_an_hour_for_a_week_and_one_a_day_for_ninety():
    every = [made(START + timedelta(minutes=20 * number + 1)) for number in range(100 * 72)]
    now = START + timedelta(days=100)
    ages = [(now - each.created_at) / timedelta(days=1) for each in thinned(every, now)]
    assert [sum(low <= age < high for age in ages) for low, high in ((0, 1), (1, 7), (7, 90), (90, 999))] == [
        72,
        144,
        83,
        0,
    ]

    day_by_day = []
    for day in range(100):
        day_by_day = thinned(day_by_day + every[day * 72 :][:72], START + timedelta(days=day + 1))
    assert day_by_day == thinned(every, now)


def test_a_users_own_the_newest_and_recent_undos_stay():
    history = [
        made(START + timedelta(minutes=n), kind)
        for n, kind in enumerate(["manual", "undo", "automatic", "automatic"])
    ]
    assert thinned(history, START + timedelta(days=29)) == [history[0], history[1], history[3]]
    assert thinned(history, START + timedelta(days=999)) == [history[0], history[3]]


def test_nothing_expires_between_one_review_and_the_next():
    retention = Retention(3600, 86400, 5 * 86400)
    kinds = ["automatic", "undo", "automatic", "manual", "automatic"]
    history = [made(START + timedelta(minutes=25 * n), kind) for n, kind in enumerate(kinds * 2)]
    due, found, reviews = 0, None, 0
    for now in (START + timedelta(minutes=10 * step + 230) for step in range(40 * 144)):
        if now.timestamp() >= due:
            due, found, reviews = (
                next_review(history, now, retention),
                expired(history, now, retention),
                reviews + 1,
            )
        assert expired(history, now, retention) == found
    assert len(found) == 7 and reviews <= 64
