"""Box's own HTTP API. Each route reads its request, makes one call of the facade, and sends the answer."""

from box_app.frontends.rest import (
    boxes,
    checkpoints,
    credentials,
    diffs,
    events,
    exec,
    exports,
    files,
    fleet,
    host,
    images,
    network,
    ports,
    services,
    sessions,
    wakes,
)

SUBJECTS = (
    host,
    credentials,
    boxes,
    checkpoints,
    diffs,
    exports,
    exec,
    sessions,
    files,
    fleet,
    services,
    wakes,
    events,
    ports,
    network,
    images,
)
ROUTES = [route for subject in SUBJECTS for route in subject.ROUTES]
