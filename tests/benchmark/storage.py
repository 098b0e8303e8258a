"""What checkpoints cost in time, in the bucket and in the service's memory, as a disk fills up."""

import json
import re
import subprocess
from pathlib import Path

from tests.benchmark.figures import Figure, at_most, faster, mebibytes, timed, within
from tests.support.cold_files import wait_until_fetched

MIB = 1 << 20
# No larger than it must be, since restic reads the holes too.
SETTINGS = {"memory": "1G", "cpus": 1, "disk": "7G"}
RESTIC_RUNS = 3


def figures(host, runs):
    return Storage(host, runs).figures()


class Storage:
    def __init__(self, host, runs):
        self._host = host
        self._runs = runs

    def figures(self):
        host = self._host
        host.create("empty", **SETTINGS)
        small = self._peak_memory_through_the_bucket("empty")
        before = self._bucket_size()
        host.create("full", **SETTINGS)
        host.api.checkpoint("full", wait=True)
        added = self._bucket_size() - before
        host.sh("full", "head -c 5G /dev/urandom > data")
        large = self._peak_memory_through_the_bucket("full")
        yield self._checkpoint_time()
        yield from self._small_change()
        yield at_most(
            "A second box from one image adds", added, f"{mebibytes(before)} for the first", 10 * MIB
        )
        yield Figure(
            "Peak memory of the service, storing and fetching 5 GiB",
            mebibytes(large),
            f"{mebibytes(small)}, an empty box",
            f"{large / small:.2f}x",
            "at most 1.2x",
            large / small <= 1.2,
        )

    def _checkpoint_time(self):
        host, samples = self._host, {"full": [], "empty": []}
        for _ in range(self._runs * 2):
            for name in samples:
                host.sh(name, "date > changed")
                with timed(samples[name]):
                    host.api.checkpoint(name)
                host.wait_for_uploads()
        return within("Checkpoint of a box holding 5 GiB", *samples.values(), "an empty box", 1.3)

    def _small_change(self):
        host, image, uploaded, by_restic = self._host, self._host.folder / "disk.raw", [], []
        ours, restics = [], []
        env = {
            # The operator may have these set for backups of their own.
            **{name: value for name, value in host.env.items() if not name.startswith("RESTIC_")},
            "RESTIC_REPOSITORY": host.s3.new_restic_repository(),
            "RESTIC_PASSWORD": "benchmark",
            "RESTIC_CACHE_DIR": str(host.folder / "restic"),
        }

        def export(checkpoint):
            disk = host.disk_of("full", checkpoint)
            subprocess.run(["qemu-img", "convert", "-U", "-f", "qcow2", "-O", "raw", disk, image], check=True)
            subprocess.run(["sync", "--file-system", image], check=True)

        def back_up():
            output = subprocess.check_output(["restic", "backup", "--json", image], env=env)
            return json.loads(output.splitlines()[-1])["data_added"]

        subprocess.run(["restic", "init", "--quiet"], env=env, check=True, stdout=subprocess.DEVNULL)
        export(host.api.checkpoint("full", wait=True).id)
        back_up()
        for run in range(RESTIC_RUNS):
            before = self._bucket_size()
            host.sh("full", f"head -c 10M /dev/urandom > change-{run}")
            with timed(ours):
                checkpoint = host.api.checkpoint("full", wait=True).id
            uploaded.append(self._bucket_size() - before)
            export(checkpoint)
            with timed(restics):
                by_restic.append(back_up())
        baseline = f"{mebibytes(max(by_restic))}, `restic backup`"
        yield at_most("A 10 MiB change uploads, at most", max(uploaded), baseline, 25 * MIB)
        yield faster("A 10 MiB change is durable", ours, restics, "`restic backup`", 10)

    def _peak_memory_through_the_bucket(self, name):
        """Of a new service. The box is archived and brought back, so all of it goes up and comes down."""
        host = self._host
        host.stop()
        host.start().api.stop(name)
        host.api.archive(name)
        host.api.wake(name)
        wait_until_fetched(host, name)
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{host.process.pid}/status").read_text())[1]) * 1024
        )

    def _bucket_size(self):
        self._host.wait_for_uploads()
        return self._host.s3.size(self._host.env["BOX_BUCKET"])
