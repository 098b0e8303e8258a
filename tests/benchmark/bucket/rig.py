"""The buckets, services and data of the part `bucket`."""

import contextlib
import math
import secrets
import shutil
import subprocess
from pathlib import Path

from box_client.types import Recover
from tests.benchmark.service import close
from tests.support.host import Host
from tests.support.slow_link import SlowLink
from tests.support.waiting import until

MIB = 1 << 20
ROUND_TRIP, RATE = 0.02, 200e6 / 8
NO_SYNC = {"BOX_SYNC_INTERVAL": "never"}
LONGEST_WAIT = 3600
# The guest's random generator is slow. Chunks are compressed singly, so one random MiB serves, with marks.
WRITE_DATA = """
import os, sys
block = bytearray(os.urandom(1 << 20))
with open(sys.argv[1], "wb", buffering=0) as file:
    for number in range(int(sys.argv[2])):
        for offset in range(0, len(block), 64 << 10):
            block[offset : offset + 8] = number.to_bytes(8)
        file.write(block)
    os.fsync(file.fileno())
"""


class Rig:
    def __init__(self, folder, s3, runs, scale):
        self.s3, self.runs = s3, runs
        self._folder, self._scale = folder, scale

    def scaled(self, amount, least=1):
        return max(round(amount * self._scale), least)

    def new_bucket(self):
        return {**self.s3.new_bucket(), "BOX_PASSPHRASE": secrets.token_hex(16)}

    def new_link(self):
        return contextlib.closing(SlowLink(self.s3.url, ROUND_TRIP, RATE))

    @contextlib.contextmanager
    def near_host(self, bucket, **variables):
        """It bypasses the link, for uploads that are not measured."""
        host = Host(self._new_folder(), **{**bucket, **variables})
        del host.env["BOX_ENCRYPTION"]
        try:
            yield host.start()
        except Exception as error:
            error.add_note(f"The end of the log of {host.folder.name}:\n{host.log.read_text()[-3000:]}")
            raise
        finally:
            close(host)

    @contextlib.contextmanager
    def far_host(self, bucket, **variables):
        """Its `link` is its own, so that only its requests are counted."""
        with self.new_link() as link, self.near_host(bucket, AWS_ENDPOINT_URL=link.url, **variables) as host:
            host.link = link
            yield host

    @contextlib.contextmanager
    def fresh_host(self, bucket, **variables):
        """A far host with the boot files and the templates that others have booted, but no image."""
        (cache := self._new_folder()).mkdir()
        kinds = ("boot-", "tools-", "template-")
        entries = [path for path in _entries(Path(bucket["BOX_CACHE"])) if path.name.startswith(kinds)]
        subprocess.run(["cp", "-al", *entries, cache], check=True)
        given = _entries(cache)
        with self.far_host(bucket, BOX_CACHE=cache, **variables) as host:
            yield host
        assert not (built := _entries(cache) - given), f"the time includes building {built}"
        shutil.rmtree(cache)

    def _new_folder(self):
        return self._folder / secrets.token_hex(4)


def _entries(cache):
    return {path for path in cache.iterdir() if path.is_dir()}


def create(host, name, room_for=0):
    """With disk for so many MiB of data. All have one shape, and so one template."""
    return host.create(name, memory="1G", cpus=1, disk=f"{2 + math.ceil(room_for / 1024)}G")


def write_data(host, name, mebibytes, path="data"):
    """No MiB of it can be compressed, or is like another."""
    host.sh(name, ["python3", "-c", WRITE_DATA, path, str(mebibytes)])


def recover(host, **request):
    recovered = host.api.recover(Recover(**request))
    assert not recovered.problems, recovered.problems
    return [box.name for box in recovered.boxes]


def wait_until_filled(host, name):
    until(lambda: host.api.info(name).fetched == 1, f"{name} is filled", LONGEST_WAIT)
