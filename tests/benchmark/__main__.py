"""Prints each figure beside its baseline from the same run, and exits 1 if a target is missed."""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

from box_hypervisor.qemu import host as qemu
from tests.benchmark.figures import print_table
from tests.benchmark.speed import Speed
from tests.benchmark.storage import Storage
from tests.support.host import Host
from tests.support.s3 import MINIO, S3Server


@contextlib.contextmanager
def serving(folder, **variables):
    host = Host(folder, **variables).start()
    try:
        yield host
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            host.close()


def speed(folder, runs):
    with serving(folder) as host:
        measure = Speed(host, runs)
        return [measure.create(), measure.wake(), measure.ssh()]


def storage(folder, runs):
    print(f"S3 server: {'MinIO' if MINIO else 'moto'}, on loopback")
    s3 = S3Server(folder / "s3").start()
    try:
        with serving(
            folder, **s3.new_bucket(), BOX_CHECKPOINT_INTERVAL="1d", BOX_PRUNE_INTERVAL="never"
        ) as host:
            return Storage(host, s3, runs).figures()
    finally:
        s3.stop()


def main():
    parts = {"speed": speed, "storage": storage}
    parser = argparse.ArgumentParser(prog="tests/run --benchmark", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    found, figures = qemu.probe(), []
    print(f"{found.version}; {found.accelerator}; {found.cpu[:60]}")
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be RAM.
            figures += parts[name](Path(folder), arguments.runs)
    print_table(figures)
    return 0 if all(figure.is_met for figure in figures) else 1


sys.exit(main())
