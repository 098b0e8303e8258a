"""The one-time codes that log a browser in to the console."""

from datetime import timedelta

from box_app.auth import console_logins as logins
from box_app.base.clock import Clock


async def test_codes_are_short_lived_and_one_token_cannot_push_out_anothers(monkeypatch):
    codes = logins.ConsoleLogins(None, Clock())
    modest = await codes.new_code("modest")
    first, *_, last = [await codes.new_code("greedy") for _ in range(logins.MAX_PER_TOKEN + 1)]
    assert [await codes.redeem(each.code) for each in (modest, first, last)] == ["modest", None, "greedy"]
    monkeypatch.setattr(logins, "CODE_LIFETIME", timedelta(0))
    assert await codes.redeem((await codes.new_code("late")).code) is None
