"""The API of Fly's Sprites, over the same boxes, for programs that use its SDKs."""

from litestar import Router

from box_app.frontends.http.exec_query import ExecQuery
from box_app.frontends.sprites import (
    boxes,
    checkpoints,
    control,
    exec,
    files,
    policy,
    proxy,
    services,
    unsupported,
)

AREAS = (boxes, exec, control, checkpoints, files, services, policy, proxy, unsupported)


class SdkQuery(ExecQuery, total=False):
    """What the SDKs send beyond the routes' own parameters."""

    id: str
    detachable: bool
    max_run_after_disconnect: str
    # These ask for nothing that needs doing.
    cc: bool
    bulk_load: bool
    mkdirParents: bool


ROUTES = [
    Router(
        "/",
        route_handlers=[route for area in AREAS for route in area.ROUTES],
        include_in_schema=False,
        opt={"outside_only": True, "query": SdkQuery, "any_body": True},
    )
]
