"""Reads what users have asked of cron and at. Runs on a thread that is inside the box."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from box_guest import users
from box_guest.schedule.jobs import Job

USERS_CRONTABS = (Path("/var/spool/cron/crontabs"), Path("/var/spool/cron"))
SYSTEM_CRONTAB, SYSTEM_CRONTABS = Path("/etc/crontab"), Path("/etc/cron.d")
AT_JOBS = Path("/var/spool/cron/atjobs")
PACKAGES = Path("/var/lib/dpkg/status")
LOCAL_TIME, ZONE_NAME, CRON_PID = Path("/etc/localtime"), Path("/etc/timezone"), Path("/run/crond.pid")
MAX_FILE = 16 << 20

LINE = re.compile(r"(?m)^[ \t]*(@(?!reboot)[a-z]+|[\d*]\S*(?:[ \t]+\S+){4})[ \t\r]+(\S.*)$")
RUN_PARTS = re.compile(r"\brun-parts\s+(?:-\S+\s+)*(/etc/cron\.[a-z]+)")
# Cron and run-parts skip any other name, such as an editor's backup.
PLAIN_NAME = re.compile(r"[\w-]+")
# A queue, a number, and the minute since 1970.
AT_JOB = re.compile(r"[a-zA-Z]([0-9a-f]{5})([0-9a-f]{8})")


def cron_schedules() -> dict[str, str]:
    """What each is for. What came with a package is housekeeping, and is left out."""
    packages = _text(PACKAGES)

    def added_to(folder: Path) -> list[Path]:
        named = (path for path in _files(folder) if PLAIN_NAME.fullmatch(path.name))
        return [path for path in named if f"\n {path} " not in packages]

    tables = {path: f"{path.name}'s crontab" for folder in USERS_CRONTABS for path in _files(folder)}
    tables |= {path: str(path) for path in (SYSTEM_CRONTAB, *added_to(SYSTEM_CRONTABS)) if packages}
    found: dict[str, str] = {}
    for path, name in tables.items():
        for schedule, command in LINE.findall(_text(path)):
            cause = f"{name}: {command.strip()}"
            if path == SYSTEM_CRONTAB and (folder := RUN_PARTS.search(command)):
                if not (scripts := added_to(Path(folder[1]))):
                    continue
                cause = str(scripts[0])
            found.setdefault(" ".join(schedule.split()), cause)
    return found


def at_jobs() -> Iterator[Job]:
    for path in _files(AT_JOBS):
        if named := AT_JOB.fullmatch(path.name):
            owner = "a user"
            with contextlib.suppress(OSError, ValueError):
                owner = users.look_up(str(path.stat().st_uid)).name
            due_at = int(named[2], 16) * 60 - time.time() + time.monotonic()
            yield Job(path.name, f"{owner}'s at job {int(named[1], 16)}", due_at)


def time_zone() -> str:
    with contextlib.suppress(OSError):
        return os.readlink(LOCAL_TIME).rpartition("zoneinfo/")[2]
    return _text(ZONE_NAME).strip() or "UTC"


def cron_has_an_old_zone() -> bool:
    """Debian's cron keeps the zone that it started in."""
    with contextlib.suppress(OSError):
        return CRON_PID.stat().st_mtime < LOCAL_TIME.lstat().st_ctime <= time.time()
    return False


def _files(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(filter(Path.is_file, folder.iterdir()))
    return []


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_FILE).decode(errors="replace")
    return ""
