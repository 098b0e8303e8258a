"""Timing, and the table that the benchmark prints."""

import contextlib
import math
import statistics
import time
from dataclasses import dataclass

# Lets what the last sample started in the background finish, on either side.
SETTLE = 2


@contextlib.contextmanager
def timed(samples, settle=0):
    time.sleep(settle)
    began = time.perf_counter()
    yield
    samples.append(time.perf_counter() - began)


@dataclass
class Figure:
    what: str
    box: str
    baseline: str
    ratio: str
    target: str
    is_met: bool

    def row(self):
        return [
            self.what,
            self.box,
            self.baseline,
            self.ratio,
            self.target + ("" if self.is_met else ": MISSED"),
        ]


def faster(what, box, baseline, against, target):
    ratio = statistics.median(baseline) / statistics.median(box)
    sides = milliseconds(box), f"{milliseconds(baseline)}, {against}"
    return Figure(what, *sides, f"{ratio:.1f}x faster", f"at least {target:g}x", ratio >= target)


def within(what, box, baseline, against, target):
    ratio = statistics.median(box) / statistics.median(baseline)
    sides = milliseconds(box), f"{milliseconds(baseline)}, {against}"
    return Figure(what, *sides, f"{ratio:.2f}x as long", f"at most {target:g}x", ratio <= target)


def at_most(what, size, baseline, limit):
    return Figure(what, mebibytes(size), baseline, "", f"at most {mebibytes(limit)}", size <= limit)


def mebibytes(size):
    return f"{size / 2**20:,.1f}".removesuffix(".0") + " MiB"


def milliseconds(samples):
    """The median, and in brackets the 95th percentile."""
    high = sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
    digits = 1 if high < 0.02 else 0
    return f"{1000 * statistics.median(samples):,.{digits}f} ms ({1000 * high:,.{digits}f})"


def print_rows(*rows):
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
