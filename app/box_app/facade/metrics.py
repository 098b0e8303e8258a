"""What Prometheus reads. Each host answers for itself."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from box_app.auth.credentials import Credentials
from box_app.auth.descriptions import Descriptions
from box_app.base import metrics
from box_app.boxes.registry import Registry
from box_app.catalog.records import TokenRecord
from box_app.facade.guard import Calls, on_host
from box_app.facade.statuses import Statuses
from box_app.facade.types import Caller
from box_app.host.capacity import Capacity
from box_app.identity.callers import SYSTEM
from box_app.identity.last_uses import LastUses
from box_app.identity.quotas import cpus_of
from box_client.types import QuotaUse, State, Status


@dataclass(frozen=True)
class MetricCalls(Calls):
    _registry: Registry
    _statuses: Statuses
    _capacity: Capacity
    _credentials: Credentials
    _descriptions: Descriptions
    _last_uses: LastUses

    @on_host("read")
    async def scrape(self, caller: Caller) -> bytes:
        """In Prometheus's text format. Only a caller who sees every box learns of the host and all tokens."""
        status, backlog = await self._statuses.of_host(caller), await self._statuses.backlog()
        sees_all = caller.sees("*")
        of_host = await self._of_host() if sees_all else []
        of_tokens = await self._of_tokens(self._credentials.tokens_of(SYSTEM if sees_all else caller))
        return metrics.text([*_of_status(status, backlog.since), *of_host, *of_tokens])

    async def _of_host(self) -> list[Metric]:
        free = _by("place", "box_host_disk_free_bytes", "Free space under BOX_HOME, and under the volumes.")
        size = _by("place", "box_host_disk_size_bytes", "All the space in each of those places.")
        for place, (its_free, its_size) in (await self._capacity.spaces()).items():
            free.add_metric([place], its_free)
            size.add_metric([place], its_size)
        room = _by("resource", "box_host_room_bytes", "What is left for further boxes to run in.")
        room.add_metric(["memory"], max(self._capacity.memory_left(), 0))
        room.add_metric(["disk"], max(self._capacity.disk_left(), 0))
        cpus, given = len(os.sched_getaffinity(0)), sum(map(cpus_of, self._registry.awake))
        return [
            *(free, size, room),
            GaugeMetricFamily("box_host_cpus", "The CPUs that the service may use.", cpus),
            GaugeMetricFamily("box_running_cpus", "The CPUs that this host's running boxes have.", given),
        ]

    async def _of_tokens(self, records: list[TokenRecord]) -> list[Metric]:
        labels = ["token", "resource"]
        used = GaugeMetricFamily(
            "box_token_used", "What the boxes that a token covers come to.", labels=labels
        )
        quota = GaugeMetricFamily("box_token_quota", "The most that they may come to.", labels=labels)
        requests = CounterMetricFamily("box_token_requests", "Requests made with a token.", labels=["token"])
        expiry = _by("token", "box_token_expiry_timestamp_seconds", "When a token expires.")
        for record, token in zip(records, await self._descriptions.tokens(records), strict=True):
            requests.add_metric([token.name], self._last_uses.counts[record.id])
            if token.expires_at:
                expiry.add_metric([token.name], token.expires_at.timestamp())
            for resource in QuotaUse.__struct_fields__:
                if token.used:
                    used.add_metric([token.name, resource], getattr(token.used, resource))
                if (limit := getattr(token, f"max_{resource}")) is not None:
                    quota.add_metric([token.name, resource], limit)
        return [used, quota, requests, expiry]


def _of_status(status: Status, oldest_unstored: datetime | None) -> Iterator[Metric]:
    boxes = _by("state", "box_boxes", "This host's boxes in each state.")
    for state in get_args(State):
        boxes.add_metric([state], status.boxes.get(state, 0))
    yield boxes
    lag = (datetime.now(UTC) - oldest_unstored).total_seconds() if oldest_unstored else 0
    gauges = [
        ("box_upload_backlog", "Checkpoints and images not yet in the bucket.", status.upload_backlog),
        ("box_upload_lag_seconds", "The age of the oldest of those checkpoints.", lag),
        (
            "box_backup_lag_seconds",
            "The age of the oldest write that the bucket lacks.",
            status.behind_seconds,
        ),
        ("box_bucket_is_backup", "Whether the bucket is off the host's own disk.", status.bucket_is_backup),
    ]
    if fleet := status.fleet:
        hosts = _by("state", "box_fleet_hosts", "The fleet's hosts in each state.")
        for name, count in fleet.hosts.items():
            hosts.add_metric([name], count)
        yield hosts
        gauges += [
            (
                "box_fleet_database_up",
                "Whether this host reaches the database.",
                fleet.database_error is None,
            ),
            ("box_fleet_lease_seconds", "What is left of this host's lease.", fleet.lease_seconds),
        ]
    yield from (GaugeMetricFamily(*gauge) for gauge in gauges)


def _by(label: str, name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, text, labels=[label])
