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
from tests.support.host import Host

FIGURES = ("create", "wake", "ssh")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmark", description=__doc__)
    parser.add_argument("--only", choices=FIGURES, action="append")
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    found = qemu.probe()
    print(f"{found.version}; {found.accelerator}; {found.cpu[:60]}; medians of {arguments.runs} runs or more")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # /tmp may be RAM.
        host = Host(Path(folder)).start()
        try:
            speed = Speed(host, arguments.runs)
            figures = [getattr(speed, name)() for name in arguments.only or FIGURES]
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                host.close()
    print_table(figures)
    return 0 if all(figure.is_met for figure in figures) else 1


sys.exit(main())
