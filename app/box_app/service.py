"""Puts the service's parts together, and takes them apart."""

import asyncio
import contextlib
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator
from importlib.metadata import version

import msgspec

from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.home import Home
from box_app.keys import Keys
from box_app.lifecycle.archives import Archives
from box_app.lifecycle.boxes import Boxes
from box_app.lifecycle.capacity import Capacity
from box_app.lifecycle.checkpoints import Checkpoints
from box_app.lifecycle.downloads import Downloads
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.power import Power
from box_app.lifecycle.publishing import Publisher
from box_app.lifecycle.recovery import Recovery
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.surroundings import Surroundings
from box_app.lifecycle.upkeep import Upkeep
from box_app.lifecycle.uploads import Uploads
from box_app.progress import Progress
from box_app.settings import Settings
from box_app.tasks import Tasks
from box_app.tokens import Tokens
from box_client.types import Status
from box_hypervisor.qemu.driver import Qemu
from box_storage.archive.documents import Host
from box_storage.errors import BucketMisconfigured, BucketUnavailable, StorageError
from box_storage.volumes.qcow2 import Qcow2Volumes

BUCKET_CHECK_DEADLINE = 5
OPERATIONS_GRACE = 20
UPLOADS_GRACE = 3

EMULATION_WARNING = "There is no KVM here, so boxes are emulated: that is slow, and is no security boundary."
NO_BACKUP_WARNING = "The bucket is on the same disk as BOX_HOME, so it is no backup. Set BOX_BUCKET."
ONE_HOST_WARNING = "The bucket ignores conditional writes, so only one host may use it at a time."


class Service:
    def __init__(self, settings: Settings, home: Home, driver: Qemu, catalog: Catalog, host: Host) -> None:
        self.url, self.ssh_port, self.ssh_host_key = "", 0, ""
        self._driver = driver
        self._catalog = catalog
        self._volumes = volumes = Qcow2Volumes(home.volumes)
        self._archives = archives = Archives(settings.bucket, home.path)
        self.tasks = Tasks()
        self.progress = Progress()
        self.tokens = Tokens(catalog, home.admin_token)
        self.keys = Keys(catalog)
        self.registry = registry = Registry(catalog, home)
        surroundings = Surroundings()
        machines = Machines(home, settings.cache, driver, surroundings, self.progress)
        capacity = Capacity(home, registry, settings.memory_limit)
        power = Power(driver, volumes, machines, surroundings, capacity, registry)
        publisher = Publisher(catalog, volumes, archives, host)
        self._uploads = uploads = Uploads(catalog, archives, publisher, self.keys, host.id)
        downloads = Downloads(archives, volumes, self.progress)
        self.checkpoints = Checkpoints(catalog, volumes, machines, power, uploads, downloads)
        self.boxes = Boxes(
            registry, volumes, machines, capacity, power, self.checkpoints, uploads, self.tasks
        )
        self.recovery = Recovery(
            catalog, registry, volumes, machines, archives, uploads, downloads, self.keys, host
        )
        self._upkeep = Upkeep(
            *(catalog, registry, volumes, machines, capacity, power, self.checkpoints, uploads, self.boxes),
            checkpoint_interval=settings.checkpoint_interval,
        )
        power.on_started = uploads.request  # Which finds out whether the box is still this host's.
        power.on_rested = self.checkpoints.take_if_changed
        uploads.on_displaced = self.boxes.displace
        self.keys.on_change = uploads.request_keys

    async def status(self) -> Status:
        is_backup = self._archives.is_backup
        displaced = [f"{box.name}: {box.record.notice}" for box in self.registry if box.record.displaced_by]
        warnings = {
            EMULATION_WARNING: self._driver.accelerator == "tcg",
            NO_BACKUP_WARNING: not is_backup,
            ONE_HOST_WARNING: self._archives.at(self._archives.location).fences_hosts is False,
        }
        return Status(
            version=version("box"),
            url=self.url,
            ssh_port=self.ssh_port,
            ssh_host_key=self.ssh_host_key,
            accelerator=self._driver.accelerator,
            volumes=self._volumes.kind,
            boxes=dict(Counter(box.record.state for box in self.registry)),
            bucket=self._archives.location.url,
            bucket_is_backup=is_backup,
            upload_backlog=await self._catalog.backlog(self._archives.location),
            last_upload_error=self._uploads.last_error,
            warnings=[warning for warning, applies in warnings.items() if applies] + displaced,
        )

    async def start(self) -> None:
        await asyncio.wait([self.tasks.spawn(self._archives.locate(), "finding the bucket")], timeout=1)
        await self._check_new_bucket()
        await self.tokens.load()
        await self.keys.load()
        await self._upkeep.start()
        self._driver.launcher.restock(after=0)

    async def close(self) -> None:
        """Leaves VMs running, for the next service to adopt."""
        self._upkeep.stop()
        await asyncio.gather(*(box.chores.close() for box in self.registry))
        await asyncio.gather(*(box.operations.close(OPERATIONS_GRACE) for box in self.registry))
        await self.tasks.close(UPLOADS_GRACE)
        await self._uploads.close(UPLOADS_GRACE)
        await self._archives.close()

    async def _check_new_bucket(self) -> None:
        """A mistyped setting is refused at once. Trouble with a bucket already in use stops no box."""
        location = msgspec.json.encode(self._archives.location).decode()
        is_new = await self._catalog.fact("bucket") != location
        if not is_new:
            return
        try:
            await asyncio.wait_for(self._archives.current(), BUCKET_CHECK_DEADLINE)
        except (BucketUnavailable, TimeoutError):
            return
        except StorageError as error:
            raise BucketMisconfigured(f"BOX_BUCKET cannot be used. {error}") from None
        await self._catalog.set_fact("bucket", location)


@contextlib.asynccontextmanager
async def running(settings: Settings, home: Home) -> AsyncIterator[Service]:
    async with contextlib.AsyncExitStack() as cleanup:
        driver = Qemu()
        cleanup.push_async_callback(driver.close)
        engine = await open_engine(home.catalog)
        cleanup.push_async_callback(engine.dispose)
        catalog = Catalog(engine)
        if (host_id := await catalog.fact("host_id")) is None:
            await catalog.set_fact("host_id", host_id := secrets.token_hex(16))
        service = Service(settings, home, driver, catalog, Host(host_id, socket.gethostname()))
        cleanup.push_async_callback(service.close)
        await service.start()
        yield service
