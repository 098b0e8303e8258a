"""The check `fleet` of `box doctor`. It needs no service, and changes nothing."""

import asyncio
import os
from collections import defaultdict
from importlib.metadata import version
from typing import Literal

from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.fleet.membership import ONLY_WITH_ITS_FLEET
from box_app.fleet.tables.survey import SeenHost, Standing, Survey, Surveyor, read_standing
from box_client.errors import DatabaseDown

OLDEST_POSTGRES = 13
CLOCK_TOLERANCE = 30
DIAL_DEADLINE = 5


async def check(chosen: Settings) -> tuple[Literal["ok", "warning", "failed"], str]:
    own = read_standing(Home(chosen.home).catalog)
    if not chosen.fleet:
        return ("failed", ONLY_WITH_ITS_FLEET) if own.fleet_id and own.has_boxes else ("ok", "none")
    if chosen.has_bucket_in_home:
        return "failed", "A fleet needs a bucket that all its hosts reach. Set BOX_BUCKET=s3://BUCKET/PREFIX."
    surveyor = Surveyor(chosen.fleet)
    try:
        found = await surveyor.survey()
    except DatabaseDown as error:
        return "failed", surveyor.error or str(error)
    if obstacle := _obstacle(found, own, chosen.host_name):
        return "failed", obstacle
    others = [host for host in found.hosts if host.id != own.host_id]
    warnings = [
        *_silences(found.hosts, own),
        *await asyncio.gather(*(_why_unreachable(host) for host in others if host.port and not host.is_down)),
        _clock_difference(found.clock_lead),
        _version_difference(others, chosen.host_name),
    ]
    if any(warnings):
        return "warning", " ".join(filter(None, warnings))
    return "ok", f"PostgreSQL {found.postgres_version}, {_contents(found, own)}"


def _obstacle(found: Survey, own: Standing, name: str) -> str | None:
    if found.postgres_version < OLDEST_POSTGRES:
        return f"The database is PostgreSQL {found.postgres_version}. Box needs {OLDEST_POSTGRES} or later."
    if own.fleet_id and not found.fleet_id:
        return (
            "This host is in a fleet, but the database in BOX_FLEET is empty. "
            "If the fleet's was lost and this is its replacement, run `box host rebuild`."
        )
    if own.fleet_id and own.fleet_id != found.fleet_id:
        return "The database holds another fleet than this host's. Check BOX_FLEET."
    if any(host.name == name and host.id != own.host_id for host in found.hosts):
        return (
            f"The fleet has another host named {name}. Set BOX_HOST_NAME to a name of this host's own. "
            f"If that host is gone for good: box host remove {name}"
        )
    return None


def _contents(found: Survey, own: Standing) -> str:
    if not found.fleet_id:
        return "empty: the service will start a fleet in it"
    hosts = "1 host" if len(found.hosts) == 1 else f"{len(found.hosts)} hosts"
    if any(host.id == own.host_id for host in found.hosts):
        return f"with this host's fleet of {hosts}"
    return f"with a fleet of {hosts}, which the service will join as it starts"


def _silences(hosts: list[SeenHost], own: Standing) -> list[str]:
    names = defaultdict(list)
    for host in hosts:
        if host.is_down or host.is_late:
            how = "down" if host.is_down else "late in renewing their leases"
            names[how].append(f"{host.name} (this one)" if host.id == own.host_id else host.name)
    return [f"These hosts are {how}: {', '.join(each)}." for how, each in sorted(names.items())]


async def _why_unreachable(host: SeenHost) -> str | None:
    try:
        async with asyncio.timeout(DIAL_DEADLINE):
            _, writer = await asyncio.open_connection(host.address, host.port)
    except TimeoutError:
        cause = "it did not answer in time"
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "its name leads to no address that answers"
    else:
        writer.close()
        return None
    return (
        f"Host {host.name} cannot be reached at {host.address}, port {host.port}: {cause}. "
        "Check its service, its firewall and its BOX_FLEET_LISTEN."
    )


def _clock_difference(lead: float) -> str | None:
    if abs(lead) <= CLOCK_TOLERANCE:
        return None
    way = "ahead of" if lead > 0 else "behind"
    return f"This host's clock is {abs(lead):.0f} s {way} the database's. Set both with NTP."


def _version_difference(others: list[SeenHost], name: str) -> str | None:
    """This host counts with the version that is installed, which its next service will run."""
    names = defaultdict(list, {version("box"): [name]})
    for host in others:
        if host.version:
            names[host.version].append(host.name)
    if len(names) == 1:
        return None
    listed = "; ".join(f"{number} on {', '.join(each)}" for number, each in names.items())
    return f"The hosts have different versions of Box: {listed}."
