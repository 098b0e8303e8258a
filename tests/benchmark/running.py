"""Prints each figure beside its baseline from the same run.

Exits 1 if a target is missed, 2 if this machine lacks what is needed, and 3 if a part failed.
"""

import argparse
import contextlib
import os
import platform
import signal
import sys
import tempfile
import traceback
from importlib.metadata import version
from pathlib import Path

import psutil

from box_hypervisor.errors import HypervisorError
from tests.benchmark import (
    calls,
    e2b,
    fleet,
    forking,
    memory,
    peer,
    peer_in_lab,
    scale,
    starting,
    storage,
    transfers,
    waking,
)
from tests.benchmark.bucket import steps as bucket
from tests.benchmark.figures import print_rows
from tests.benchmark.needs import Lacking, Needs, require, workplace
from tests.benchmark.plain_qemu import this_host
from tests.benchmark.service import BUCKETS, serving
from tests.support.s3 import MINIO

MISSED, LACKING, FAILED = 1, 2, 3
PARTS = {
    "waking": (waking, Needs(disk=15, memory=8, minutes=6)),
    "starting": (starting, Needs(disk=10, memory=6, minutes=6)),
    "forking": (forking, Needs(disk=10, memory=6, minutes=3)),
    "calls": (calls, Needs(disk=10, memory=4, minutes=4)),
    "e2b": (e2b, Needs(disk=10, memory=4, minutes=3)),
    "transfers": (transfers, Needs(disk=10, memory=4, minutes=6)),
    "memory": (memory, Needs(disk=10, memory=4, minutes=5)),
    "scale": (scale, Needs(disk=10, memory=4, minutes=9)),
    "storage": (storage, Needs(disk=30, memory=4, minutes=10, programs=("restic",))),
    "bucket": (bucket, Needs(disk=25, memory=6, minutes=35, programs=("minio",))),
    "fleet": (fleet, Needs(disk=30, memory=8, minutes=25, programs=("minio",))),
    "peer": (peer, Needs(disk=10, memory=4, minutes=10, programs=("unshare",))),
}


def main(argv=None):
    arguments = _parse(argv)
    try:
        _describe_host()
        needs = {name: peer_in_lab.NEEDS if _is_for_lab(name) else PARTS[name][1] for name in arguments.only}
        require(needs, arguments.folder, arguments.runs)
        folder = workplace(arguments.folder)
    except (Lacking, HypervisorError) as error:
        print(f"The benchmark did not start. {error}", file=sys.stderr)
        return LACKING
    print(f"It works in {folder}. Times are medians, with the 95th percentile.\n")
    print_rows(heading := ["What", "Box", "Baseline", "Ratio", "Target"], ["---"] * len(heading))
    options = {"bucket": {"steps": arguments.bucket_steps, "scale": arguments.bucket_scale}}
    options["fleet"] = {"steps": arguments.fleet_steps}
    return max(_run_part(name, folder, arguments.runs, options.get(name, {})) for name in arguments.only)


def _parse(argv):
    parser = argparse.ArgumentParser(prog="tests/run --benchmark", description=__doc__)
    # The benchmark does not install MinIO, and the other parts can do without it.
    usual = [name for name in PARTS if MINIO or name not in ("bucket", "fleet")]
    parser.add_argument("--only", choices=PARTS, nargs="+", default=usual, help="the parts to run")
    parser.add_argument("--runs", type=int, default=10, help="how many samples to take (default: 10)")
    # /tmp may be RAM.
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure (default: /var/tmp)")
    group = parser.add_argument_group("the part `bucket`, which needs MinIO")
    group.add_argument(
        "--bucket-steps", choices=bucket.STEPS, nargs="+", default=bucket.STEPS, help="the steps to run"
    )
    group.add_argument(
        "--bucket-scale", type=float, default=1, metavar="SHARE", help="of its full sizes (default: 1)"
    )
    group = parser.add_argument_group("the part `fleet`, which needs MinIO and PostgreSQL")
    group.add_argument(
        "--fleet-steps", choices=fleet.STEPS, nargs="+", default=fleet.STEPS, help="the steps to run"
    )
    arguments = parser.parse_args(argv)
    if not 0 < arguments.bucket_scale <= 1:
        parser.error("--bucket-scale must be above 0, and at most 1")
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    # tests/run has left the folder that it was called in.
    arguments.folder = Path(os.environ.get("CALLED_IN", ""), arguments.folder).resolve()
    return arguments


def _describe_host():
    found = this_host()
    print(f"Box {version('box')}; Python {platform.python_version()}; Linux {platform.release()}")
    print(f"{found.version}; accelerator {found.accelerator}; {found.cpu[:60]}; {os.cpu_count()} CPUs")
    print(f"Disks are qcow2, and the bucket is {BUCKETS.description}.")
    if not MINIO:
        print("The parts `bucket` and `fleet` cannot run without MinIO.")
    if found.accelerator != "kvm":
        print("KVM is not working here, so VMs are emulated. `box doctor` says why.")


def _is_for_lab(name):
    return name == "peer" and this_host().accelerator != "kvm"


def _run_part(name, folder, runs, options):
    status = 0
    try:
        with contextlib.closing(_figures(name, folder, runs, options)) as figures:
            for figure in figures:
                print_rows(figure.row())
                status = status if figure.is_met else MISSED
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200].replace("|", "/")
        print_rows([f"The part `{name}`", cause, "", "", "FAILED"])
        return FAILED
    return status


def _figures(name, folder, runs, options):
    with tempfile.TemporaryDirectory(dir=folder, prefix="") as scratch, _leaving_no_process():
        if _is_for_lab(name):
            yield from peer_in_lab.figures(Path(scratch), folder / "cache", runs)
        else:
            with serving(Path(scratch), folder / "cache") as host:
                yield from PARTS[name][0].figures(host, runs, **options)


@contextlib.contextmanager
def _leaving_no_process():
    """VMs outlive their service, and a part that fails may leave a plain one."""
    earlier = set(psutil.Process().children(recursive=True))
    ending = (signal.SIGTERM, *([signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)))
    handlers = {each: signal.signal(each, lambda number, _: sys.exit(128 + number)) for each in ending}
    try:
        yield
    finally:
        left = set(psutil.Process().children(recursive=True)) - earlier
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, 10)
        for number, handler in handlers.items():
            signal.signal(number, handler)
