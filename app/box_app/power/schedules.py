"""Times and cron schedules, as people type them."""

import contextlib
import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from box_app.boxes.validation import MAX_DURATION
from box_client import units
from box_client.errors import Invalid

CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_ITEM = r"(?:\*|(?:\d+|[a-z]{3})(?:-(?:\d+|[a-z]{3}))?)(?:/\d+)?"
CRON_LIST = re.compile(rf"{_CRON_ITEM}(?:,{_CRON_ITEM})*")
MAX_LENGTH = 200
EXAMPLES = "Give a delay (20m), a time (09:00, 2030-01-31T09:00) or five cron fields ('0 9 * * 1-5')."


def parse(when: str, timezone: str, now: datetime) -> tuple[datetime, str | None]:
    """When it is first due, and its cron schedule if it has one."""
    if len(when) > MAX_LENGTH:
        raise Invalid(f"A time or schedule has at most {MAX_LENGTH} characters.")
    text = " ".join(when.split())
    text = CRON_NAMES.get(text.lower(), text)
    if (seconds := _seconds_until(text, now.astimezone(zone_named(timezone)))) is not None:
        if seconds < 0:
            raise Invalid(f"{text} is in the past.")
        if seconds > MAX_DURATION:
            raise Invalid(f"A wake can be at most {units.format_duration(MAX_DURATION)} away.")
        return now + timedelta(seconds=seconds), None
    if len(text.split()) != 5:
        raise Invalid(f"{when!r} is not a time. {EXAMPLES}")
    try:
        first = next_due(text, timezone, now)
    except (CronSimError, ValueError) as error:
        raise Invalid(f"{when!r} is not a cron schedule: {str(error).lower()}. {EXAMPLES}") from None
    if first is None:
        raise Invalid(f"The schedule {when!r} never comes due.")
    return first, text


def as_cron_reads(schedule: str) -> str | None:
    """Cron ignores what follows a field's list, and a range that runs backwards. None if it never runs."""

    def is_valid(place: int, item: str) -> bool:
        with contextlib.suppress(CronSimError, ValueError):
            return bool(CronSim(" ".join(["*"] * place + [item] + ["*"] * (4 - place)), datetime.now(UTC)))
        return False

    fields = CRON_NAMES.get(schedule, schedule).lower().split()
    if len(fields) != 5 or not all(lists := [CRON_LIST.match(field) for field in fields]):
        return None
    kept = [
        ",".join(item for item in dict.fromkeys(found[0].split(",")) if is_valid(place, item))
        for place, found in enumerate(filter(None, lists))
    ]
    return " ".join(kept) if all(kept) else None


def next_due(cron: str, timezone: str, now: datetime) -> datetime | None:
    # In an hour that the clocks repeat, cronsim gives a fixed time's first occurrence, even if it has passed.
    times = (due.astimezone(UTC) for due in CronSim(cron, now.astimezone(zone_named(timezone))))
    return next((due for due in times if due > now), None)


def _seconds_until(text: str, now: datetime) -> float | None:
    with contextlib.suppress(Invalid):
        return units.parse_duration(text.lower().removeprefix("in ").removeprefix("+"))
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            due = datetime.combine(now.date(), time(*map(int, text.split(":"))), now.tzinfo)  # type: ignore[arg-type]
            readings = [due, due.replace(fold=1), due + timedelta(days=1)]
        elif re.match(r"\d{4}-\d\d-\d\d", text):
            due = datetime.fromisoformat(text.upper())
            readings = [due.replace(tzinfo=due.tzinfo or now.tzinfo, fold=fold) for fold in (0, 1)]
        else:
            return None
        # By timestamps, since subtracting two local times would miss a change of the clocks between them.
        delays = [each.timestamp() - now.timestamp() for each in readings]
        return next((delay for delay in delays if delay > 0), delays[0])
    return None


def zone_named(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"{name[:80]!r} is not a time zone. Give one such as UTC or Europe/Paris.") from None
