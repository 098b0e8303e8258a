"""E2B's API, over ordinary boxes, for programs that use its SDKs.

Calls about sandboxes are routes, like any others. Calls into one carry a pass in place of a token, and name
it in a header, so `endpoint.py` serves those itself.
"""

from litestar import Router

from box_app.frontends.e2b import sandboxes, snapshots

ROUTES = [
    Router(
        "/",
        route_handlers=[*sandboxes.ROUTES, *snapshots.ROUTES],
        include_in_schema=False,
        opt={"outside_only": True, "any_body": True},
    )
]
