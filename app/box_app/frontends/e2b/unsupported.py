"""What to do instead, for each part of E2B's API that Box lacks."""

import re

from box_app.frontends.e2b import sandboxes, snapshots
from box_app.frontends.e2b.errors import Unsupported

SERVED = re.compile(
    "|".join(
        f"{method} {path.replace('{name:str}', '[^/]+').replace('{template:path}', '(?!tags$).+')}"
        for route in (*sandboxes.ROUTES, *snapshots.ROUTES)
        for method in route.http_methods
        for path in route.paths
    )
)
TEMPLATES = (
    "building, listing or tagging templates",
    "A template is a Box image: see `box image build`, `box image import` and `box image list`.",
)
BY_SUBJECT = {
    "templates": TEMPLATES,
    "volumes": ("volumes", "A sandbox's own disk is durable. Pause it, or take a snapshot."),
    "secrets": ("E2B's secrets", "Bind a credential to its hosts with `box secret set`."),
}


def refusal(method: str, path: str) -> Unsupported | None:
    if SERVED.fullmatch(f"{method} {path}"):
        return None
    subject = path.removeprefix("/v2").removeprefix("/v3").split("/")[1]
    instead = "`box events` has a sandbox's audit trail." if path.endswith("/logs") else "Use a current SDK."
    return Unsupported(*BY_SUBJECT.get(subject, (f"{method} {path[:80]}", instead)))
