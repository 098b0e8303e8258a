"""The API of Fly's Sprites, over the same boxes, for programs that use its SDKs."""

from litestar import Router

from box_app.sprites import checkpoints, control, exec, files, machines, policy, proxy, services, unsupported

AREAS = (machines, exec, control, checkpoints, files, services, policy, proxy, unsupported)
ROUTES = [
    Router(
        "/",
        route_handlers=[route for area in AREAS for route in area.ROUTES],
        include_in_schema=False,
        opt={"needs": "use"},
    )
]
