"""Puts together the status of this host, for `box status` and for the metrics."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal, NamedTuple

from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import Backlog
from box_app.checkpoints.lags import Lags
from box_app.config.settings import Address
from box_app.facade.types import Caller
from box_app.fleet.parts import Fleet
from box_app.identity.host_key import HostKey
from box_app.replication.archives import Archives
from box_app.replication.fills import Fills
from box_app.replication.image_backup import ImageBackup
from box_app.replication.uploads import Uploads
from box_client.types import Status

EMULATION_WARNING = "Boxes are emulated, without KVM: that is slow, and is no security boundary."
NO_BACKUP_WARNING = "The bucket is on the same disk as BOX_HOME, so it is no backup. Set BOX_BUCKET."
PLAIN_HTTP_WARNING = "Tokens cross the network unencrypted. Set BOX_TLS_CERT and BOX_TLS_KEY, or use a proxy."
LINGERING_WARNING = (
    "{name} is deleted, but takes room on this host until the bucket has it. "
    "To give it up for good: box delete {name} --purge"
)
ONE_HOST_WARNING = "The bucket ignores conditional writes, so only one host may use it at a time."


class Endpoints(NamedTuple):
    """Where clients reach the service."""

    url: str
    ssh_port: int
    is_exposed_in_the_clear: bool
    # Where the other hosts of its fleet reach it.
    fleet: Address | None = None


class HostFacts(NamedTuple):
    """What stays the same for as long as the service runs."""

    endpoints: Endpoints
    accelerator: Literal["kvm", "tcg"]
    volumes: Literal["zfs", "qcow2"]
    home_warning: str | None


@dataclass(frozen=True)
class Statuses:
    _facts: HostFacts
    _catalog: Catalog
    _registry: Registry
    _host_key: HostKey
    _archives: Archives
    _uploads: Uploads
    _image_backup: ImageBackup
    _fills: Fills
    _lags: Lags
    _fleet: Fleet | None

    async def of_host(self, caller: Caller) -> Status:
        lags = [lag for box, lag in (await self._lags.of_all()).items() if caller.sees(box.name)]
        status = self._status(caller, await self.backlog())
        return await self._with_fleet(
            replace(status, boxes_behind=len(lags), behind_seconds=max(lags, default=0))
        )

    async def _with_fleet(self, status: Status) -> Status:
        if self._fleet is None:
            return status
        fleet, warnings = await self._fleet.overview.status()
        return replace(status, fleet=fleet, warnings=[*warnings, *status.warnings])

    async def backlog(self) -> Backlog:
        waiting = (await self._catalog.backlog(self._archives.location)).values()
        oldest = min((each.since for each in waiting if each.since), default=None)
        others = self._image_backup.backlog + self._fills.from_earlier_buckets
        return Backlog(sum(each.checkpoints for each in waiting) + others, oldest)

    def _status(self, caller: Caller, backlog: Backlog) -> Status:
        facts, archives = self._facts, self._archives
        displaced = [box for box in self._registry.displaced if caller.sees(box.name) and not _has_moved(box)]
        lingering = [box for box in self._registry.lingering if caller.sees(box.name)]
        is_backup = archives.is_backup
        conditions = {
            EMULATION_WARNING: facts.accelerator == "tcg",
            NO_BACKUP_WARNING: not is_backup,
            PLAIN_HTTP_WARNING: facts.endpoints.is_exposed_in_the_clear,
            ONE_HOST_WARNING: archives.serves_one_host,
        }
        return Status(
            version=version("box"),
            host=self._registry.host_name,
            url=facts.endpoints.url,
            ssh_port=facts.endpoints.ssh_port,
            ssh_host_key=self._host_key.key.export_public_key().decode().strip(),
            accelerator=facts.accelerator,
            volumes=facts.volumes,
            boxes=dict(self._registry.count(caller.spans()).items()),
            bucket=archives.location.url,
            bucket_is_backup=is_backup,
            bucket_is_encrypted=archives.is_encrypted,
            upload_backlog=backlog.checkpoints,
            last_upload_error=self._uploads.last_error,
            warnings=[
                *(warning for warning, applies in conditions.items() if applies),
                *(f"{box.name}: {box.record.notice}" for box in displaced),
                *(LINGERING_WARNING.format(name=box.name) for box in lingering),
                *filter(None, [facts.home_warning]),
            ],
        )


def _has_moved(box: Box) -> bool:
    """Within a fleet, which is about to clear it away."""
    return box.is_leased and box.record.state == "archived"
