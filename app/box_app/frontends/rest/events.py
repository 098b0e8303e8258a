"""The route for a box's audit trail."""

from litestar import get
from litestar.params import FromPath, FromQuery

from box_app.facade.boxes import BoxCalls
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
    limit: FromQuery[int] = 1000,
    wait: FromQuery[float] = 0,
    deleted: FromQuery[bool] = False,
) -> EventPage:
    """The newest events, or with `after` those that follow it. `wait` is how many seconds to wait for one.

    `since` is a time, or a duration such as `10m`. With `deleted`, it reads the deleted boxes of that name.
    Never wakes the box.
    """
    kinds = [each for listed in kind or () for each in listed.split(",")]
    return await facade.boxes.events(
        caller, name, after=after, since=since, kinds=kinds, limit=limit, wait=wait, deleted=deleted
    )


ROUTES = [list_events]
