"""Timing, and the table that the benchmark prints."""

import contextlib
import statistics
import time
from dataclasses import dataclass, field


@contextlib.contextmanager
def timed(samples):
    began = time.perf_counter()
    yield
    samples.append(time.perf_counter() - began)


@dataclass
class Speedup:
    what: str
    against: str
    target: float
    box: list = field(default_factory=list)
    baseline: list = field(default_factory=list)

    @property
    def ratio(self):
        return statistics.median(self.baseline) / statistics.median(self.box)

    @property
    def is_met(self):
        return self.ratio >= self.target

    def row(self):
        verdict = f"at least {self.target:g}x" + ("" if self.is_met else ": MISSED")
        baseline = f"{milliseconds(self.baseline)}, {self.against}"
        return [self.what, milliseconds(self.box), baseline, f"{self.ratio:.1f}x faster", verdict]


@dataclass
class Ceiling:
    what: str
    box: str
    baseline: str
    value: float
    limit: float
    unit: str

    @property
    def is_met(self):
        return self.value <= self.limit

    def row(self):
        verdict = f"at most {self.limit:g}{self.unit}" + ("" if self.is_met else ": MISSED")
        return [self.what, self.box, self.baseline, f"{self.value:.2f}x" if self.unit == "x" else "", verdict]


def mebibytes(size):
    return f"{size / 2**20:,.1f} MiB"


def milliseconds(samples):
    low, middle, high = (round(1000 * each(samples)) for each in (min, statistics.median, max))
    return f"{middle:,} ms ({low:,} to {high:,})"


def print_table(figures):
    heading = ["What", "Box", "Baseline", "Ratio", "Target"]
    for row in (heading, ["---"] * len(heading), *(figure.row() for figure in figures)):
        print(f"| {' | '.join(row)} |")
