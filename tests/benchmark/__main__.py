"""Prints each figure beside its baseline from the same run, and exits 1 if a target is missed."""

import argparse
import contextlib
import io
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.benchmark import calls, memory, scale, starting, storage, transfers, waking
from tests.benchmark.figures import print_rows
from tests.benchmark.plain_qemu import this_host
from tests.support.host import Host
from tests.support.s3 import MINIO, S3Server

PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (waking, starting, calls, transfers, memory, scale, storage)
}
NOTHING_UNASKED = {"BOX_CHECKPOINT_INTERVAL": "1d", "BOX_PRUNE_INTERVAL": "never"}


@contextlib.contextmanager
def serving():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be RAM.
        s3 = S3Server(Path(folder, "s3")).start()
        host = Host(Path(folder), **s3.new_bucket(), **NOTHING_UNASKED)
        host.s3 = s3
        try:
            yield host.start()
        finally:
            s3.stop()
            with contextlib.redirect_stdout(io.StringIO()):
                host.close()


def main():
    parser = argparse.ArgumentParser(prog="tests/run --benchmark", description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    found, missed = this_host(), False
    print(f"Box {version('box')}; Python {platform.python_version()}; Linux {platform.release()}")
    print(f"{found.version}; accelerator {found.accelerator}; {found.cpu[:60]}")
    print(f"S3 server: {'MinIO' if MINIO else 'moto'}. Times are medians, with the 95th percentile.\n")
    print_rows(heading := ["What", "Box", "Baseline", "Ratio", "Target"], ["---"] * len(heading))
    for name in arguments.only:
        with serving() as host:
            for figure in PARTS[name].figures(host, arguments.runs):
                print_rows(figure.row())
                missed |= not figure.is_met
    return int(missed)


sys.exit(main())
