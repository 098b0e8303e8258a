"""Routes for audit trails."""

from litestar import get
from litestar.params import FromPath, FromQuery

from box_app.facade.boxes import BoxCalls
from box_app.facade.host import HostCalls
from box_app.facade.types import EventQuery
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_client.types import EventPage


@get(f"{BOX}/events", needs=BoxCalls.events)
async def list_events(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    after: FromQuery[int | None] = None,
    since: FromQuery[str | None] = None,
    kind: FromQuery[list[str] | None] = None,
    by: FromQuery[str] = "",
    limit: FromQuery[int] = 1000,
    wait: FromQuery[float] = 0,
    deleted: FromQuery[bool] = False,
) -> EventPage:
    """The newest events, or with `after` those that follow it. `wait` is how many seconds to wait for one.

    `since` is a time, or a duration such as `10m`. `by` is a token's name, a key's comment or an address.
    With `deleted`, it reads the deleted boxes of that name. Never wakes the box.
    """
    query = EventQuery(after, since, _split(kind), by, limit, wait)
    return await facade.boxes.events(caller, name, query, deleted=deleted)


@get("/v1/events", needs=HostCalls.events)
async def list_service_events(
    facade: FacadeDep,
    caller: CallerDep,
    after: FromQuery[int | None] = None,
    since: FromQuery[str | None] = None,
    kind: FromQuery[list[str] | None] = None,
    by: FromQuery[str] = "",
    limit: FromQuery[int] = 1000,
    wait: FromQuery[float] = 0,
) -> EventPage:
    """The whole service's trail, which is read as a box's is."""
    return await facade.host.events(caller, EventQuery(after, since, _split(kind), by, limit, wait))


def _split(kinds: list[str] | None) -> list[str]:
    return [each for listed in kinds or () for each in listed.split(",")]


ROUTES = [list_events, list_service_events]
