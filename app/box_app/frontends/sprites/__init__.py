"""The API of Fly's Sprites, over the same boxes, for programs that use its SDKs."""

from litestar import Router

from box_app.frontends.http.exec_query import QUERY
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
# What the SDKs send beyond the routes' own arguments. The last three ask for nothing that needs doing.
SDK_QUERY = (*QUERY, "id", "detachable", "max_run_after_disconnect", "cc", "bulk_load", "mkdirParents")
ROUTES = [
    Router(
        "/",
        route_handlers=[route for area in AREAS for route in area.ROUTES],
        include_in_schema=False,
        opt={"needs": "use", "query": SDK_QUERY, "any_body": True},
    )
]
