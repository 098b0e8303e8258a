"""Puts the service's parts together, and takes them apart."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from functools import partial

from sqlalchemy.exc import OperationalError

from box_app.auth.callers import Callers
from box_app.auth.connections import Connections
from box_app.auth.console_logins import ConsoleLogins
from box_app.auth.credentials import Credentials
from box_app.auth.descriptions import Descriptions
from box_app.auth.login_throttle import LoginThrottle
from box_app.auth.sandbox_passes import SandboxPasses
from box_app.auth.url_logins import UrlLogins
from box_app.base.spools import Spools
from box_app.base.tasks import Tasks
from box_app.boxes.sites import Sites
from box_app.catalog.catalog import Catalog
from box_app.catalog.database import open_engine
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.daemon.core import Core
from box_app.daemon.fleet import build_fleet
from box_app.daemon.platform import Platform
from box_app.daemon.upkeep import Upkeep
from box_app.facade import Facade
from box_app.facade.access import Access
from box_app.facade.boxes import BoxCalls
from box_app.facade.bucket import BucketCalls
from box_app.facade.checkpoints import CheckpointCalls
from box_app.facade.commands import CommandCalls
from box_app.facade.credentials import CredentialCalls
from box_app.facade.deletions import DeletionCalls
from box_app.facade.diffs import DiffCalls
from box_app.facade.exports import ExportCalls
from box_app.facade.files import FileCalls
from box_app.facade.fleet import FleetCalls
from box_app.facade.guard import Guard
from box_app.facade.host import HostCalls
from box_app.facade.images import ImageCalls
from box_app.facade.interpreter import InterpreterCalls
from box_app.facade.loans import LoanCalls
from box_app.facade.metrics import MetricCalls
from box_app.facade.network import NetworkCalls
from box_app.facade.ports import PortCalls
from box_app.facade.routing import Routing
from box_app.facade.sandbox_snapshots import SandboxSnapshotCalls
from box_app.facade.sandboxes import SandboxCalls
from box_app.facade.services import ServiceCalls
from box_app.facade.statuses import Endpoints, HostFacts, Statuses
from box_app.facade.wakes import WakeCalls
from box_app.features.neighbours import Neighbours
from box_app.fleet.credentials import FleetLogins, find_holder, follow_cookie_key
from box_app.fleet.membership import require_no_fleet
from box_app.fleet.neighbours import reach as reach_neighbour
from box_app.host.backends import open_volumes
from box_app.host.provenance import Provenance
from box_app.host.stamps import Stamps
from box_app.identity import defaults
from box_app.identity.callers import Holder
from box_app.replication.archives import Archives
from box_client.errors import DatabaseDown
from box_storage.archive.documents import Host
from box_storage.errors import Superseded
from box_storage.volumes.lazy import LazyVolumes

OPERATIONS_GRACE = 20
UPLOADS_GRACE = 3


class Service:
    """The core, with logins and the facade on top of it."""

    def __init__(self, settings: Settings, home: Home, core: Core, facts: HostFacts) -> None:
        self.core = core
        self.spools = Spools(home.path)
        self._tasks = tasks = Tasks()
        clock, registry, replica = core.clock, core.registry, core.tables and core.tables.replica
        self._upkeep = Upkeep(settings, core, clock)
        connections = Connections(settings.max_requests, clock)
        holders: Callable[[str], Holder | None] = (
            partial(find_holder, registry, replica) if replica else registry.with_id
        )
        callers = Callers(
            core.tokens, core.keys, core.lineages, holders, defaults.of_service(settings), clock
        )
        descriptions = Descriptions(core.lineages, callers, core.last_uses, core.quotas)
        credentials = Credentials(
            core.tokens, core.keys, core.lineages, registry, callers, descriptions, connections, clock
        )
        self._throttle = throttle = LoginThrottle(clock)
        console_logins = (
            FleetLogins(core.catalog, clock, replica) if replica else ConsoleLogins(core.catalog, clock)
        )
        self._console_logins = console_logins
        self._url_logins = url_logins = UrlLogins(core.catalog, core.tokens, clock)
        self._fleet = fleet = None
        if replica and facts.endpoints.fleet:
            replica.follow(connections.recheck)
            replica.follow(partial(follow_cookie_key, replica, url_logins))
            self._fleet = fleet = build_fleet(
                settings, home, core, url_logins, facts.accelerator, facts.endpoints.fleet
            )

        neighbours = Neighbours(
            registry, core.guests, clock, lambda credential: bool(callers.of("", credential))
        )
        reach = partial(reach_neighbour, fleet.router, neighbours) if fleet else neighbours.receive
        core.vms.connect_to_neighbour = partial(neighbours.connect, reach)

        guard = Guard(registry, callers, connections)
        loans = LoanCalls(guard, core.lender, fleet)
        sites = Sites(core.finder, settings.domain)
        boxes = BoxCalls(
            guard,
            tasks,
            clock,
            registry,
            core.usage,
            core.lags,
            core.creator,
            core.configurator,
            core.controls,
            core.archiver,
            core.deleter,
            core.maintenance,
            core.uploads,
            fleet,
        )
        deletions = DeletionCalls(guard, tasks, boxes, core.deleter, fleet)
        images = ImageCalls(guard, tasks, core.images, core.importer, core.image_builder, fleet)
        passes = SandboxPasses(core.tokens, url_logins)
        sandbox_snapshots = SandboxSnapshotCalls(
            guard, tasks, boxes, images, deletions, core.creator, core.checkpointer, core.deleter, fleet
        )
        statuses = Statuses(
            *(facts, core.catalog, registry, core.host_key, core.archives, core.uploads),
            *(core.image_backup, core.fills, core.lags, fleet),
        )
        self.facade = Facade(
            access=Access(
                guard,
                registry,
                callers,
                core.last_uses,
                connections,
                throttle,
                console_logins,
                url_logins,
                passes,
                boxes,
                core.guest_calls,
                core.host_key,
                fleet,
            ),
            boxes=boxes,
            bucket=BucketCalls(
                guard, tasks, core.archives, core.recovery, core.contents, core.maintenance, fleet
            ),
            checkpoints=CheckpointCalls(
                guard, core.history, core.checkpointer, core.restorer, core.compactor, loans
            ),
            commands=CommandCalls(guard, core.guests, self.spools),
            credentials=CredentialCalls(
                guard, tasks, credentials, callers, descriptions, boxes, console_logins, fleet
            ),
            deletions=deletions,
            diffs=DiffCalls(guard, core.differ, core.lender, loans),
            exports=ExportCalls(guard, tasks, registry, core.exporter, core.box_importer, fleet),
            files=FileCalls(guard, core.guests, core.inspector),
            fleet=FleetCalls(guard, tasks, registry, core.capacity, fleet),
            host=HostCalls(guard, clock, registry, statuses, core.progress, fleet),
            images=images,
            interpreter=InterpreterCalls(guard, core.interpreter),
            loans=loans,
            metrics=MetricCalls(
                guard, registry, statuses, core.capacity, credentials, descriptions, core.last_uses
            ),
            network=NetworkCalls(guard, core.egress, core.secrets, core.secret_sharing, tasks, fleet),
            ports=PortCalls(guard, core.guests, url_logins, sites, core.configurator, core.pauser),
            routing=Routing(registry.lease, sites, neighbours, fleet),
            sandbox_snapshots=sandbox_snapshots,
            sandboxes=SandboxCalls(
                guard,
                tasks,
                callers,
                passes,
                boxes,
                sandbox_snapshots,
                core.creator,
                core.configurator,
                core.pauser,
                settings.domain,
                settings.e2b_public_ports,
                fleet,
            ),
            services=ServiceCalls(guard, core.services),
            wakes=WakeCalls(guard, core.wakes),
        )

    async def start(self) -> None:
        await asyncio.wait([self._tasks.spawn(self.core.archives.locate(), "finding the bucket")], timeout=1)
        if self._fleet is None:
            await require_no_fleet(self.core.catalog)
        await self.core.keys.load()
        await self.core.tokens.load()
        await self.core.last_uses.load()
        await self.core.shared_secrets.load()
        await self._url_logins.load()
        await self._console_logins.load()
        await self.core.startup.load()
        if self._fleet:
            await self._fleet.upkeep.take_up_lease()
        await self.core.tokens.ensure_admin()
        if admin := self.core.tokens.of_admin_file():  # No other client on this host may lock its owner out.
            for loopback in ("127.0.0.1", "::1"):
                self._throttle.trust(loopback, admin.digest)
        await self.core.startup.adopt()
        await self.core.images.load()
        self.core.uploads.start()
        self._upkeep.start()
        if self._fleet:
            self._fleet.upkeep.start()

    async def sleep_all(self) -> None:
        """For a host that is going down. Only `close` may follow."""
        await self._stop_upkeep()
        await asyncio.gather(
            *map(self.core.controls.sleep_for_shutdown, self.core.registry.active), return_exceptions=True
        )

    async def close(self) -> None:
        """Leaves VMs running, for the next service to adopt."""
        await self._stop_upkeep()
        registry = self.core.registry
        await asyncio.gather(*(box.end_chores() for box in registry.loaded if box.has_chores))
        await asyncio.gather(*(box.end_operations(OPERATIONS_GRACE) for box in registry.active))
        await self._tasks.close(UPLOADS_GRACE)
        await self.core.spares.give_up()
        await self.core.uploads.close(UPLOADS_GRACE)
        await self.core.fills.close()
        await asyncio.gather(*(box.trail.close() for box in registry.loaded if box.has_opened_trail))
        await registry.service_trail.close()
        with contextlib.suppress(OperationalError, DatabaseDown):
            await self.core.last_uses.store(self.core.lineages.credentials(), slack=timedelta())
        await self.core.adopter.hand_over()
        if self._fleet:
            self._fleet.dialler.close()
            await self._fleet.upkeep.close()

    async def _stop_upkeep(self) -> None:
        if self._fleet:
            await self._fleet.upkeep.stop()
        await self._upkeep.stop()
        await self.core.expirer.close()
        await self.core.adopter.stop()


@contextlib.asynccontextmanager
async def running(
    settings: Settings, home: Home, platform: Platform, endpoints: Endpoints
) -> AsyncIterator[Service]:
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
        volumes = LazyVolumes(await open_volumes(settings, home, catalog, host_id), home.volumes)
        await (stamps := Stamps(settings, home, catalog, host_id)).check()

        async def mark(is_serving: bool) -> None:
            with contextlib.suppress(OperationalError):  # It must start and stop on a full disk too.
                await provenance.note_place(is_serving=is_serving)
                await stamps.advance()

        await mark(is_serving=True)
        cleanup.push_async_callback(mark, is_serving=False)
        host = Host(host_id, settings.host_name)
        core = Core(settings, home, platform, driver, catalog, volumes, archives, stamps, host)
        facts = HostFacts(endpoints, driver.accelerator, volumes.kind, provenance.warning)
        service = Service(settings, home, core, facts)
        cleanup.push_async_callback(service.close)
        await service.start()
        driver.warm_up()
        yield service
