"""The systemd timers that users have made."""

import calendar
import contextlib
import functools
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator

from box_guest.schedule.jobs import Job

SYSTEMCTL = "/bin/systemctl"
USERS_FOLDERS = (
    *("/etc/systemd/system", "/usr/local/lib/systemd/system"),
    *("/run/systemd/system", "/run/systemd/transient"),
)
PACKAGES_FOLDERS = ("/usr/lib/", "/lib/")
PROPERTIES = (
    "Id,Unit,FragmentPath,NextElapseUSecRealtime,NextElapseUSecMonotonic,TimersMonotonic,TimersCalendar"
)
SECONDS = {
    "y": 31557600,
    "month": 2629800,
    "w": 604800,
    "d": 86400,
    "h": 3600,
    "min": 60,
    "s": 1,
    "ms": 1e-3,
    "us": 1e-6,
}

Run = Callable[..., Awaitable[str]]


def may_exist() -> bool:
    """Spares most boxes the cost of asking. Runs inside the box. A masked timer is no file."""
    for folder in USERS_FOLDERS:
        with contextlib.suppress(OSError):
            if any(
                name.endswith(".timer") and os.path.isfile(f"{folder}/{name}") for name in os.listdir(folder)
            ):
                return True
    return False


async def read(run: Run) -> tuple[list[Job], set[str]]:
    """Their next runs, and the units that they start."""
    jobs: list[Job] = []
    units = set()
    shown = await run(SYSTEMCTL, "show", f"--property={PROPERTIES}", "*.timer", env={"TZ": "UTC"})
    for block in shown.split("\n\n"):
        timer = dict(re.findall(r"(?m)^(\w+)=(.*)$", block))
        if "Unit" in timer and not timer.get("FragmentPath", "").startswith(PACKAGES_FOLDERS):
            jobs += _next_runs(run, timer, re.findall(r"(?m)^TimersMonotonic=\W*(\w+).*elapse=(.*)$", block))
            units.add(timer["Unit"])
    return jobs, units


def _next_runs(run: Run, timer: dict[str, str], countdowns: list[tuple[str, str]]) -> Iterator[Job]:
    name = timer["Id"]
    cause = f"the timer {name}"
    if date := re.search(r"(\d+)-(\d+)-(\d+) (\d+):(\d+):(\d+)", timer.get("NextElapseUSecRealtime", "")):
        moment = calendar.timegm(tuple(map(int, date.groups())))
        yield Job((name, moment), cause, moment - time.time() + time.monotonic())
    if due_at := _seconds(timer.get("NextElapseUSecMonotonic", "")):
        # Which of them is next, before any random delay.
        ends = [(_seconds(text), kind) for kind, text in countdowns]
        end, kind = max((each for each in ends if each[0] <= due_at + 0.001), default=(due_at, ""))
        if kind.startswith("OnUnit"):  # It counts again from any start of its unit.
            yield Job((name, end), cause, due_at, functools.partial(_fire, run, timer["Unit"], None))
        elif len(countdowns) == 1 and not timer.get("TimersCalendar"):
            yield Job((name, end), cause, due_at, functools.partial(_fire, run, timer["Unit"], name))
        else:  # Nothing could keep systemd from running it a second time.
            yield Job((name, end), cause, due_at, needs_uptime=True)


async def _fire(run: Run, unit: str, spent_timer: str | None) -> None:
    await run(SYSTEMCTL, "start", "--no-block", "--", unit)
    if spent_timer:
        await run(SYSTEMCTL, "stop", "--", spent_timer)


def _seconds(span: str) -> float:
    parts = re.findall(r"([\d.]+)([a-z]+)", span)
    return sum(float(number) * SECONDS.get(unit, 0) for number, unit in parts)
