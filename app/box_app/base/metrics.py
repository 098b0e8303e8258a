"""What the service counts, for Prometheus."""

from collections.abc import Iterable
from typing import NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import Metric

from box_app.base.error_mapping import GuestsFault
from box_client.errors import BoxError

MEDIA_TYPE = "text/plain; version=0.0.4"
FAILURES = (
    "internal",
    "vm_failed",
    "bucket_failed",
    "no_memory",
    "unreachable",
    "database_down",
    "disk_full",
)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
_counted = CollectorRegistry()
ProcessCollector(registry=_counted)
wake_seconds = Histogram(
    "box_wake_seconds",
    "How long a box took to answer, by the state that it was in.",
    ["was"],
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300),
    registry=_counted,
)
errors = Counter("box_errors", "Errors that the API answered with.", ["code"], registry=_counted)
failures = Counter("box_failures", "Those of the errors that were Box's fault.", ["code"], registry=_counted)
for _code in FAILURES:  # Prometheus sees no increase in a counter that appears at 1.
    failures.labels(_code)
failed_operations = Counter(
    "box_failed_operations",
    "Work that failed through Box's fault, whether or not anyone asked for it.",
    ["doing"],
    registry=_counted,
)
vm_crashes = Counter("box_vm_crashes", "VMs that ended without warning.", registry=_counted)
moves = Counter("box_moves", "Boxes that another host handed over to this one.", registry=_counted)
failovers = Counter("box_failovers", "Boxes that this host took from one that was down.", registry=_counted)
spares = Gauge("box_spares", "Spare VMs that are ready.", registry=_counted)
spares_used = Counter("box_spares_used", "Starts that had a spare.", registry=_counted)


def count_error(error: BoxError) -> None:
    errors.labels(error.code).inc()
    if is_failure(error):
        failures.labels(error.code).inc()


def is_failure(error: BaseException) -> bool:
    """Whether Box or its host is at fault, and not the request or what runs in a box."""
    return not isinstance(error, BoxError) or (error.code in FAILURES and not isinstance(error, GuestsFault))


class _Scrape(NamedTuple):
    measured: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return [*self.measured, *_counted.collect()]


def text(measured: Iterable[Metric]) -> bytes:
    """Those, and all that has been counted."""
    return prometheus_client.generate_latest(_Scrape(measured))
