"""The manual's recipe for one S3 bucket in two boxes."""

import pytest

from tests.support.manual import follow
from tests.support.waiting import until

MOUNTED = "timeout 120 sh -c 'until mountpoint -q /mnt/shared; do sleep 1; done'"


@pytest.mark.heavy(seconds=90)
def test_two_boxes_mount_one_bucket_through_a_sleep_and_a_restart(new_host, s3):
    host = new_host().start()
    s3.client.create_bucket(Bucket="shared-files")
    for name in ("dev", "work"):
        host.create(name)
        host.cli("network", "add", name, f"127.0.0.1:{s3.port}")
    variables = s3.variables | {"BUCKET": "shared-files", "AWS_ENDPOINT_URL": f"http://10.0.2.2:{s3.port}"}
    assert follow(host, "sharing", "Mounting a bucket", **variables).endswith("hello\n")
    assert s3.client.get_object(Bucket="shared-files", Key="note")["Body"].read() == b"hello\n"

    host.cli("sleep", "dev")
    host.cli("restart", "work")
    host.sh("work", f"{MOUNTED} && echo and goodbye >> /mnt/shared/note")
    until(lambda: host.sh("dev", "cat /mnt/shared/note") == "hello\nand goodbye", "dev sees the change")
