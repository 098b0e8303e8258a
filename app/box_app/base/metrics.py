"""What the service counts, for Prometheus."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from box_client.types import State, Status

MEDIA_TYPE = "text/plain; version=0.0.4"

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
failed_operations = Counter(
    "box_failed_operations",
    "Work that failed, whether or not anyone asked for it.",
    ["doing"],
    registry=_counted,
)
vm_crashes = Counter("box_vm_crashes", "VMs that ended without warning.", registry=_counted)
moves = Counter("box_moves", "Boxes that another host handed over to this one.", registry=_counted)
failovers = Counter("box_failovers", "Boxes that this host took from one that was down.", registry=_counted)
spares = Gauge("box_spares", "Spare VMs that are ready.", registry=_counted)
spares_used = Counter("box_spares_used", "Starts that had a spare.", registry=_counted)


class Scrape:
    def __init__(self, status: Status, oldest_unstored: datetime | None) -> None:
        self._status = status
        self._lag = (datetime.now(UTC) - oldest_unstored).total_seconds() if oldest_unstored else 0

    def collect(self) -> Iterable[Metric]:
        boxes = GaugeMetricFamily("box_boxes", "This host's boxes in each state.", labels=["state"])
        for state in get_args(State):
            boxes.add_metric([state], self._status.boxes.get(state, 0))
        yield boxes
        yield GaugeMetricFamily(
            "box_upload_backlog", "Checkpoints and images not yet in the bucket.", self._status.upload_backlog
        )
        yield GaugeMetricFamily(
            "box_upload_lag_seconds", "The age of the oldest of those checkpoints.", self._lag
        )
        if fleet := self._status.fleet:
            hosts = GaugeMetricFamily("box_fleet_hosts", "The fleet's hosts in each state.", labels=["state"])
            for name, count in fleet.hosts.items():
                hosts.add_metric([name], count)
            yield hosts
            is_up = fleet.database_error is None
            yield GaugeMetricFamily("box_fleet_database_up", "Whether this host reaches the database.", is_up)
            yield GaugeMetricFamily(
                "box_fleet_lease_seconds", "What is left of this host's lease.", fleet.lease_seconds
            )
        yield from _counted.collect()

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self)
