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
    interpreter,
    network,
    ports,
    services,
    sessions,
    wakes,
    watches,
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
    interpreter,
    files,
    watches,
    fleet,
    services,
    wakes,
    events,
    ports,
    network,
    images,
)
ROUTES = [route for subject in SUBJECTS for route in subject.ROUTES]
