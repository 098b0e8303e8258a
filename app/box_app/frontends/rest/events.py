"""The route for a box's audit trail."""

from litestar import get

from box_app.daemon.service import Service
from box_app.features import events
from box_app.frontends.http.current import asking
from box_app.frontends.rest.boxes import BOX
from box_client.types import EventPage


@get(f"{BOX}/events", needs="read")
async def list_events(
    service: Service,
    name: str,
    after: int | None = None,
    since: str | None = None,
    kind: list[str] | None = None,
    limit: int = 1000,
    wait: float = 0,
    deleted: bool = False,
) -> EventPage:
    """The newest events, or with `after` those that follow it. `wait` is how many seconds to wait for one.

    `since` is a time, or a duration such as `10m`. With `deleted`, it reads the deleted boxes of that name.
    Never wakes the box.
    """
    wanted = [each for listed in kind or () for each in listed.split(",")]
    return await events.read(
        service.registry,
        asking(),
        name,
        service.clock.now(),
        after=after,
        since=since,
        wanted=wanted,
        limit=limit,
        wait=wait,
        deleted=deleted,
    )


ROUTES = [list_events]
