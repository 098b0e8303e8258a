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
from box_app.base.tasks import Tasks
from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.catalog.records import Backlog
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.daemon.core import Core
from box_app.daemon.platform import Platform
from box_app.daemon.upkeep import Upkeep
from box_app.host.backends import open_volumes
from box_app.host.provenance import Provenance
from box_app.host.stamps import Stamps
from box_app.identity.callers import Caller
from box_app.identity.tokens import ADMIN
from box_app.replication.archives import Archives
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


class Service(Core):
    def __init__(
        self,
        settings: Settings,
        home: Home,
        platform: Platform,
        driver: Driver,
        catalog: Catalog,
        volumes: Volumes,
        archives: Archives,
        host: Host,
        home_warning: str | None,
    ) -> None:
        super().__init__(settings, home, platform, driver, catalog, volumes, archives, host)
        self.url, self.ssh_port = "", 0
        self.is_exposed_in_the_clear = self.is_host_going_down = False
        self.home_warning = home_warning
        self._driver = driver
        self._catalog = catalog
        self.tasks = Tasks()
        self.domain = settings.domain
        self.logins = UrlLogins(catalog, self.tokens)
        self.console_logins = ConsoleLogins(catalog)
        self.credentials = Credentials(self.tokens, self.keys, self.registry, self.clock)
        self.login_throttle = LoginThrottle(self.clock)
        self.request_limits = RequestLimits(settings.max_requests)
        self.stall_limit = settings.stall_limit
        self._upkeep = Upkeep(settings, self, self.clock)

    async def status(self, caller: Caller) -> Status:
        is_backup = self.archives.is_backup
        boxes = [box for box in self.registry if caller.sees(box.name)]
        notices = [f"{box.name}: {box.record.notice}" for box in boxes if box.record.displaced_by]
        notices += [
            LINGERING_WARNING.format(name=box.name)
            for box in self.registry.lingering
            if caller.sees(box.name)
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
            last_upload_error=self.uploads.last_error,
            warnings=[warning for warning, applies in warnings.items() if applies] + notices,
        )

    async def backlog(self) -> Backlog:
        waiting = await self._catalog.backlog(self.archives.location)
        return Backlog(waiting.checkpoints + self.image_backup.backlog, waiting.since)

    async def start(self) -> None:
        await asyncio.wait([self.tasks.spawn(self.archives.locate(), "finding the bucket")], timeout=1)
        await self.keys.load()
        await self.tokens.load()
        if admin := self.tokens.named(ADMIN):  # No other client on this host may lock its owner out.
            for loopback in ("127.0.0.1", "::1"):
                self.login_throttle.trust(loopback, admin.digest)
        await self.logins.load()
        await self.console_logins.load()
        await self.startup.run()
        await self.images.load()
        self.uploads.start()
        self._upkeep.start()
        self._driver.warm_up()

    async def close(self) -> None:
        """Leaves VMs running, for the next service to adopt, unless the host is going down."""
        await self._upkeep.stop()
        if self.is_host_going_down:
            await asyncio.gather(
                *map(self.controls.sleep_for_shutdown, self.registry), return_exceptions=True
            )
        await asyncio.gather(*(box.end_chores() for box in self.registry))
        await asyncio.gather(*(box.end_operations(OPERATIONS_GRACE) for box in self.registry))
        await self.tasks.close(UPLOADS_GRACE)
        await self.uploads.close(UPLOADS_GRACE)
        await asyncio.gather(*(box.trail.close() for box in self.registry))


@contextlib.asynccontextmanager
async def running(settings: Settings, home: Home, platform: Platform) -> AsyncIterator[Service]:
    async with contextlib.AsyncExitStack() as cleanup:
        driver = platform.open_driver(settings)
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
        service = Service(
            settings, home, platform, driver, catalog, volumes, archives, host, provenance.warning
        )
        cleanup.push_async_callback(service.close)
        await service.start()
        yield service
