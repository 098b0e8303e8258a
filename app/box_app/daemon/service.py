"""Puts the service's parts together, and takes them apart."""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import AsyncIterator
from importlib.metadata import version

from sqlalchemy.exc import OperationalError

from box_app.auth.console_logins import ConsoleLogins
from box_app.auth.credentials import Credentials
from box_app.auth.login_throttle import LoginThrottle
from box_app.auth.request_limits import RequestLimits
from box_app.auth.url_logins import UrlLogins
from box_app.base.progress import Progress
from box_app.base.tasks import Tasks
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.catalog.records import Backlog
from box_app.checkpoints.compaction import Compactor
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.daemon.timers import Timers
from box_app.features.egress import Egress
from box_app.features.image_builds import ImageBuilder
from box_app.features.image_imports import Importer
from box_app.features.secrets import Secrets
from box_app.features.services import Services
from box_app.features.wakes import Wakes
from box_app.frontends.console.xterm import Xterm
from box_app.host.accelerator import open_driver
from box_app.host.backends import open_volumes
from box_app.host.capacity import Capacity
from box_app.host.image_library import ImageLibrary
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.provenance import Provenance
from box_app.host.stamps import Stamps
from box_app.host.usage import Usage
from box_app.host.vm_files import VmFiles
from box_app.identity import callers
from box_app.identity.keys import Keys
from box_app.identity.quotas import Quotas
from box_app.identity.tokens import ADMIN, Tokens
from box_app.identity.vault import Vault
from box_app.operations.archiving import Archiver
from box_app.operations.checkpointing import Checkpoints
from box_app.operations.creation import Creator
from box_app.operations.deletion import Deleter
from box_app.operations.inspection import Inspector
from box_app.operations.recovery import Recovery
from box_app.operations.restoring import Restorer
from box_app.operations.startup import Startup
from box_app.power.hooks import Hooks
from box_app.power.power import Power
from box_app.replication.archives import Archives
from box_app.replication.credential_backup import Access, HostKey
from box_app.replication.downloads import Downloads
from box_app.replication.image_backup import ImageBackup
from box_app.replication.maintenance import Maintenance
from box_app.replication.publishing import Publisher
from box_app.replication.uploads import Uploads
from box_app.runtime.boxes import Boxes
from box_app.vms.guest_calls import Inside
from box_app.vms.provisioning import Provisioner
from box_app.vms.scratch import Scratch
from box_client.types import Status
from box_hypervisor.driver import Driver
from box_storage.archive.documents import Host
from box_storage.errors import Superseded
from box_storage.volumes.interface import Volumes

OPERATIONS_GRACE = 20
UPLOADS_GRACE = 3

EMULATION_WARNING = "Boxes are emulated, without KVM: that is slow, and is no security boundary."
NO_BACKUP_WARNING = "The bucket is on the same disk as BOX_HOME, so it is no backup. Set BOX_BUCKET."
PLAIN_HTTP_WARNING = "Tokens cross the network unencrypted. Set BOX_TLS_CERT and BOX_TLS_KEY, or use a proxy."
LINGERING_WARNING = (
    "{name} is deleted, but takes room on this host until the bucket has it. "
    "To give it up for good: box delete {name} --purge"
)
ONE_HOST_WARNING = "The bucket ignores conditional writes, so only one host may use it at a time."


class Service:
    def __init__(
        self,
        settings: Settings,
        home: Home,
        driver: Driver,
        catalog: Catalog,
        volumes: Volumes,
        archives: Archives,
        host: Host,
    ) -> None:
        self.url, self.ssh_port = "", 0
        self.is_exposed_in_the_clear = self.is_host_going_down = False
        self.home_warning: str | None = None
        self.archives = archives
        self._driver = driver
        self._catalog = catalog
        self.volumes = volumes
        self.tasks = Tasks()
        self.progress = progress = Progress()
        self.tokens = Tokens(catalog, home.admin_token)
        self.keys = Keys(catalog)
        self.host_key = HostKey(home.ssh_host_key)
        self.registry = registry = Registry(catalog, home, settings.domain)
        self.domain = settings.domain
        self.logins = UrlLogins(catalog, self.tokens)
        self.console_logins = ConsoleLogins(catalog)
        self.xterm = Xterm(settings.cache)
        self.inside = Inside()
        self.credentials = Credentials(self.tokens, self.keys, registry)
        self.login_throttle = LoginThrottle()
        self.request_limits = RequestLimits(settings.max_requests)
        self.stall_limit = settings.stall_limit
        quotas = Quotas(registry)
        access = Access(host.id, self.keys, self.tokens, self.host_key)

        vault = Vault(home.secrets, home.secrets_key)
        provisioner = Provisioner(vault)
        vm_files = VmFiles(home, settings.cache, driver, provisioner, progress)
        memory_snapshots = MemorySnapshots(home.memories)
        capacity = Capacity(home, registry, volumes, settings.memory_limit)
        power = Power(driver, volumes, vm_files, provisioner, capacity, registry, Hooks(settings.hook_limit))

        self.images = images = ImageLibrary(home.images, catalog, volumes, vm_files, capacity)
        self._image_backup = image_backup = ImageBackup(images, archives, progress, host.id)
        publisher = Publisher(catalog, volumes, memory_snapshots, archives, vault, host)
        self._uploads = uploads = Uploads(catalog, archives, publisher, access, image_backup)
        downloads = Downloads(catalog, registry, archives, volumes, vm_files, memory_snapshots, progress)
        self.maintenance = Maintenance(
            catalog, registry, archives, publisher, uploads, image_backup, progress
        )

        self.boxes = boxes = Boxes(volumes, memory_snapshots, power, uploads, quotas)
        self.services = Services(boxes, power, uploads)
        self.usage = Usage(volumes, memory_snapshots)
        self.wakes = Wakes(boxes, uploads)
        self.compactor = compactor = Compactor(
            catalog, volumes, memory_snapshots, power.vms, uploads, settings.retention
        )
        self.checkpoints = checkpoints = Checkpoints(
            catalog, volumes, memory_snapshots, power, uploads, compactor
        )
        self.deleter = deleter = Deleter(
            catalog, registry, volumes, vm_files, memory_snapshots, capacity, power.vms, checkpoints, uploads
        )
        self.egress = Egress(power.vms, uploads)
        self.secrets = Secrets(vault, registry, deleter, power.vms, uploads)
        self.restorer = restorer = Restorer(
            volumes, vm_files, memory_snapshots, power, checkpoints, uploads, downloads
        )
        scratch = Scratch(driver, volumes, vm_files, capacity)
        self.importer = Importer(images, progress)
        self.image_builder = ImageBuilder(
            images, registry, volumes, scratch, checkpoints, restorer, provisioner, progress
        )
        self.creator = Creator(
            registry, volumes, vm_files, power, checkpoints, restorer, uploads, deleter, quotas, images
        )
        self.inspector = Inspector(scratch, checkpoints, restorer, progress)
        self.archiver = archiver = Archiver(
            catalog,
            volumes,
            vm_files,
            power,
            checkpoints,
            compactor,
            archives,
            uploads,
            downloads,
            progress,
        )
        self.recovery = Recovery(
            *(catalog, registry, volumes, vm_files, power, deleter),
            *(archives, uploads, downloads, access, vault, host),
            *(images, image_backup, publisher),
        )
        self._startup = Startup(
            catalog, registry, volumes, vm_files, power, checkpoints, compactor, uploads, deleter
        )
        self._timers = Timers(
            *(settings, registry, volumes, capacity, power, checkpoints, compactor),
            *(archives, uploads, archiver, self.maintenance, self.wakes),
        )

        power.on_changed = uploads.request  # Which also finds out whether the box is still this host's.
        power.on_rested = checkpoints.take_if_changed
        power.on_linked = self.inside.offer
        power.bring_back = archiver.bring_back
        deleter.on_removed = self.secrets.release
        images.on_change = uploads.request_images
        uploads.on_displaced = boxes.displace
        self.keys.on_change = self.tokens.on_change = uploads.request_access

    async def status(self) -> Status:
        is_backup = self.archives.is_backup
        boxes = callers.visible(self.registry)
        notices = [f"{box.name}: {box.record.notice}" for box in boxes if box.record.displaced_by]
        notices += [
            LINGERING_WARNING.format(name=box.name)
            for box in callers.visible(self.deleter.lingering.values())
        ]
        notices += [self.home_warning] if self.home_warning else []
        warnings = {
            EMULATION_WARNING: self._driver.accelerator == "tcg",
            NO_BACKUP_WARNING: not is_backup,
            PLAIN_HTTP_WARNING: self.is_exposed_in_the_clear,
            ONE_HOST_WARNING: self.archives.serves_one_host,
        }
        return Status(
            version=version("box"),
            url=self.url,
            ssh_port=self.ssh_port,
            ssh_host_key=self.host_key.key.export_public_key().decode().strip(),
            accelerator=self._driver.accelerator,
            volumes=self.volumes.kind,
            boxes=dict(Counter(box.state for box in boxes)),
            bucket=self.archives.location.url,
            bucket_is_backup=is_backup,
            bucket_is_encrypted=self.archives.is_encrypted,
            upload_backlog=(await self.backlog()).checkpoints,
            last_upload_error=self._uploads.last_error,
            warnings=[warning for warning, applies in warnings.items() if applies] + notices,
        )

    async def backlog(self) -> Backlog:
        waiting = await self._catalog.backlog(self.archives.location)
        return Backlog(waiting.checkpoints + self._image_backup.backlog, waiting.since)

    async def start(self) -> None:
        await asyncio.wait([self.tasks.spawn(self.archives.locate(), "finding the bucket")], timeout=1)
        await self.keys.load()
        await self.tokens.load()
        if admin := self.tokens.named(ADMIN):  # No other client on this host may lock its owner out.
            for loopback in ("127.0.0.1", "::1"):
                self.login_throttle.trust(loopback, admin.digest)
        await self.logins.load()
        await self.console_logins.load()
        await self._startup.run()
        await self.images.load()
        self._uploads.request_images()
        await self.secrets.sweep()
        self._timers.start()
        self._driver.warm_up()

    async def close(self) -> None:
        """Leaves VMs running, for the next service to adopt, unless the host is going down."""
        await self._timers.stop()
        if self.is_host_going_down:
            await asyncio.gather(*map(self.boxes.sleep_for_shutdown, self.registry), return_exceptions=True)
        await asyncio.gather(*(box.chores.close() for box in self.registry))
        await asyncio.gather(*(box.operations.close(OPERATIONS_GRACE) for box in self.registry))
        await self.tasks.close(UPLOADS_GRACE)
        await self._uploads.close(UPLOADS_GRACE)
        await asyncio.gather(*(box.trail.close() for box in self.registry))


@contextlib.asynccontextmanager
async def running(settings: Settings, home: Home) -> AsyncIterator[Service]:
    async with contextlib.AsyncExitStack() as cleanup:
        driver = open_driver(settings)
        cleanup.push_async_callback(driver.close)
        engine = await open_engine(home.catalog)
        cleanup.push_async_callback(engine.dispose)
        catalog = Catalog(engine)
        provenance = Provenance(settings, home, catalog)
        host_id = await provenance.host_id()
        cleanup.push_async_callback((archives := Archives(settings, catalog, host_id)).close)
        try:
            await archives.check(patiently=provenance.has_new_files)
        except Superseded as error:
            host_id = await provenance.detach(str(error))
            cleanup.push_async_callback((archives := Archives(settings, catalog, host_id)).close)
        volumes = await open_volumes(settings, home, catalog, host_id)
        await (stamps := Stamps(settings, home, catalog, host_id)).check()

        async def mark(is_serving: bool) -> None:
            with contextlib.suppress(OperationalError):  # It must start and stop on a full disk too.
                await provenance.note_place(is_serving=is_serving)
                await stamps.advance()

        await mark(is_serving=True)
        cleanup.push_async_callback(mark, is_serving=False)
        host = Host(host_id, socket.gethostname())
        service = Service(settings, home, driver, catalog, volumes, archives, host)
        service.home_warning = provenance.warning
        cleanup.push_async_callback(service.close)
        await service.start()
        yield service
