"""The service that is measured. Its home, cache, ports and bucket are all its own."""

import contextlib
import io
import secrets
from pathlib import Path

from tests.benchmark.plain_qemu import this_host
from tests.support.host import Host
from tests.support.s3 import MINIO, S3Server

NOTHING_UNASKED = {"BOX_CHECKPOINT_INTERVAL": "1d", "BOX_PRUNE_INTERVAL": "never"}


class MinioBuckets(S3Server):
    description = "MinIO on loopback"

    def __init__(self, folder, settings):
        super().__init__(folder)
        self.variables |= settings

    def size(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.split("/")[2])
        return sum(entry["Size"] for page in pages for entry in page.get("Contents", []))

    def new_restic_repository(self):
        return f"s3:{self.url}/{self.new_bucket()['BOX_BUCKET'].split('/')[2]}"


class FolderBuckets:
    description = "a folder on the same disk, since MinIO is not installed"

    def __init__(self, folder, settings):
        self._folder, self._settings = folder, settings

    def start(self):
        self._folder.mkdir()
        return self

    def stop(self):
        pass

    def new_bucket(self):
        return {**self._settings, "BOX_BUCKET": str(self._folder / secrets.token_hex(4))}

    def size(self, bucket):
        return sum(path.stat().st_size for path in Path(bucket).rglob("*") if path.is_file())

    def new_restic_repository(self):
        return self.new_bucket()["BOX_BUCKET"]


BUCKETS = MinioBuckets if MINIO else FolderBuckets


@contextlib.contextmanager
def serving(folder, cache):
    """`host.s3.new_bucket()` gives the variables for a second service with the same settings."""
    # The accelerator is stated, so that the service cannot be emulated while its baseline is not.
    settings = {"BOX_CACHE": str(cache), "BOX_ACCELERATOR": this_host().accelerator, **NOTHING_UNASKED}
    settings["BOX_SPARES"] = "1"  # The default, which most tests do without.
    with contextlib.ExitStack() as stack:
        stack.callback((buckets := BUCKETS(folder / "s3", settings).start()).stop)
        host = Host(folder, **buckets.new_bucket())
        host.s3 = buckets
        stack.callback(close, host)
        try:
            yield host.start()
        except Exception as error:
            error.add_note(f"The end of the service's log:\n{host.log.read_text()[-5000:]}")
            raise


def close(host):
    try:
        with contextlib.redirect_stdout(log := io.StringIO()):
            host.close()
    except AssertionError:
        raise AssertionError(f"the service's log has a traceback\n{log.getvalue()}") from None
