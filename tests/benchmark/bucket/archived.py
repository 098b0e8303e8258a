"""Full and empty boxes that wait in a bucket, and can be recovered from the same state again and again."""

import contextlib
from collections import defaultdict

from box_client.types import Fork
from tests.benchmark.bucket.rig import MIB, NO_SYNC, create, recover, write_data
from tests.benchmark.figures import SETTLE, timed
from tests.benchmark.subject import TRUE

FULL_SIZE = 5 * 1024
STAYED = "stayed"
IN_MEMORY = "/dev/shm/mark"


@contextlib.contextmanager
def archived_boxes(rig):
    """`full-asleep`, `full-stopped`, `empty-asleep` and `empty-stopped`. A copy of the full one stays."""
    bucket, size = rig.new_bucket(), rig.scaled(FULL_SIZE, least=64)
    with rig.near_host(bucket, **NO_SYNC) as source:
        stored = {}
        for kind in ("empty", "full"):
            create(source, asleep := f"{kind}-asleep", size)
            write_data(source, asleep, size if kind == "full" else 0)
            source.sh(asleep, ["touch", IN_MEMORY])
            copies = [f"{kind}-stopped", *[STAYED] * (kind == "full")]
            source.api.fork(asleep, Fork(names=copies))
            for name in copies:
                source.sh(name, TRUE)
                source.api.stop(name)
            source.wait_for_uploads(seconds=1800)
            stored[kind] = rig.s3.size(bucket["BOX_BUCKET"])
            source.api.sleep(asleep)
            for name in (asleep, copies[0]):
                source.api.archive(name)
        assert stored["full"] - stored["empty"] >= size * MIB, "the data was compressed or shared"
        source.wait_for_uploads()
        ids = {box.name: box.id for box in source.api.boxes()}
        source.stop()
        yield ArchivedBoxes(rig, bucket, source, ids, size)


class ArchivedBoxes:
    def __init__(self, rig, bucket, source, ids, size):
        self.source, self.size = source, size
        # The samples of a lazy start, by name, for the steps that compare with them.
        self.first_commands = defaultdict(list)
        self._rig, self._bucket, self._ids = rig, bucket, ids
        self._name, _, self._prefix = bucket["BOX_BUCKET"].removeprefix("s3://").partition("/")

    @contextlib.contextmanager
    def fresh_host_for(self, name, **variables):
        """Afterwards the box's records are put back, as if that host had never had it."""
        client, where = self._rig.s3.client, {"Bucket": self._name}
        records = {key: client.get_object(**where, Key=key)["Body"].read() for key in self._keys(name)}
        with self._rig.fresh_host(self._bucket, **variables) as host:
            yield host
        for key in self._keys(name) - records.keys():
            client.delete_object(**where, Key=key)
        for key, body in records.items():
            client.put_object(**where, Key=key, Body=body)

    def time_first_command(self, host, name, samples, **request):
        with timed(samples, SETTLE):
            recover(host, name=name, **request)
            host.sh(name, TRUE)

    def check(self, host, name):
        """That it came back as its name says."""
        size = self.size * MIB if name.startswith("full") else 0
        assert host.sh(name, ["stat", "-c", "%s", "data"]) == str(size)
        has_processes = host.run(name, ["test", "-e", IN_MEMORY]).exit_code == 0
        assert has_processes == name.endswith("asleep"), f"{name} did not start as it should"

    def _keys(self, name):
        listing = self._rig.s3.client.get_paginator("list_objects_v2")
        return {
            entry["Key"]
            for folder in ("boxes", "trails")
            for page in listing.paginate(
                Bucket=self._name, Prefix=f"{self._prefix}/{folder}/{self._ids[name]}/"
            )
            for entry in page.get("Contents", [])
        }
