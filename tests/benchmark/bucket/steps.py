"""Boxes whose bucket is encrypted and far away. Each step can be run alone."""

from tests.benchmark.bucket import arriving, link, room, taking_over, uploading
from tests.benchmark.bucket.archived import archived_boxes
from tests.benchmark.bucket.rig import Rig

# These share their boxes, which take minutes to make.
WITH_ARCHIVED_BOXES = {"first": arriving.first, "download": arriving.download, "fill": arriving.fill}
ALONE = {
    "link": link.figures,
    "upload": uploading.new_data,
    "database": uploading.database,
    "idle": uploading.idle,
    "room": room.figures,
    "take-over": taking_over.figures,
}
STEPS = [*ALONE, *WITH_ARCHIVED_BOXES]


def figures(host, runs, steps=STEPS, scale=1):
    host.stop()  # Each step starts the services that it needs.
    rig = Rig(host.folder, host.s3, runs, scale)
    for name in (name for name in ALONE if name in steps):
        yield from ALONE[name](rig)
    if chosen := [step for name, step in WITH_ARCHIVED_BOXES.items() if name in steps]:
        with archived_boxes(rig) as boxes:
            for step in chosen:
                yield from step(rig, boxes)
