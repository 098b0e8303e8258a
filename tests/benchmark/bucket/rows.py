"""The kinds of row that only the part `bucket` has."""

from tests.benchmark.bucket.rig import RATE
from tests.benchmark.figures import Figure, mebibytes

LEAST_SHARE = 0.8


def megabits(rate):
    return f"{rate * 8 / 1e6:.0f} Mbit/s"


def share_of_link(what, size, seconds):
    share = size / seconds / RATE
    sides = f"{megabits(size / seconds)}, {mebibytes(size)} in {seconds:.1f} s", f"{megabits(RATE)}, the link"
    return Figure(what, *sides, f"{share:.0%}", f"at least {LEAST_SHARE:.0%}", share >= LEAST_SHARE)


def no_larger(what, size, baseline, against, target):
    sides, ratio = (mebibytes(size), f"{mebibytes(baseline)}, {against}"), size / baseline
    return Figure(what, *sides, f"{ratio:.2f}x", f"at most {target:g}x", ratio <= target)


def by_method(requests, per):
    methods = ", ".join(f"{count / per:,.1f} {method}" for method, count in requests.most_common())
    return f"{requests.total() / per:,.1f}: {methods}" if methods else "0"


def untargeted(what, box, baseline=""):
    return Figure(what, box, baseline, "", "none", True)
