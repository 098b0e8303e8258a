import shutil
import subprocess

import pytest

from tests.support.cold_files import wait_until_fetched

pytestmark = pytest.mark.heavy(seconds=40)


def test_written_trimmed_and_overwritten_disks_come_back_the_same_through_a_change_of_bucket(
    new_host, bucket, s3
):
    first = new_host(BOX_BUCKET=bucket).start()
    first.create_small("holes")
    for step in (
        "head -c 20M /dev/urandom > a; head -c 5M /dev/urandom > b",
        "rm a && sync && sudo fstrim /",
        "dd if=/dev/urandom of=b bs=4k seek=300 count=3 conv=notrunc",
        "fallocate -p -o 1M -l 2M b && sync && sudo fstrim / && head -c 3M /dev/zero > c",
        "head -c 10M /dev/urandom > a; rm b",
    ):
        first.sh("holes", step)
        first.api.checkpoint("holes", wait=True)
    first.api.stop("holes")
    first.wait_for_uploads()

    # This host has fetched nothing, so everything must go from bucket to bucket.
    second = new_host(BOX_BUCKET=bucket).start()
    second.cli("recover", "--take-over")
    second.stop()
    on_s3 = s3.new_bucket()
    second.env |= on_s3
    second.start().wait_for_uploads()
    shutil.rmtree(bucket)

    third = new_host(**on_s3).start()
    third.cli("recover", "--take-over")
    for checkpoint in (f"v{number}" for number in range(1, 6)):
        third.api.restore("holes", checkpoint)
        wait_until_fetched(third, "holes")
        disks = [host.disk_of("holes", checkpoint) for host in (first, third)]
        subprocess.run(["qemu-img", "compare", "-U", "-f", "qcow2", "-F", "qcow2", *disks], check=True)
