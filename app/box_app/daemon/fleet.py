"""Builds a fleet's parts on top of the core."""

from importlib.metadata import version

from box_app.auth.url_logins import UrlLogins
from box_app.config.home import Home
from box_app.config.settings import Address, Settings
from box_app.daemon.core import Core
from box_app.fleet.answering import Answerer
from box_app.fleet.arrivals import Arrivals
from box_app.fleet.dispatching import Dispatcher
from box_app.fleet.doors import Doors
from box_app.fleet.draining import Drainer
from box_app.fleet.fencing import Fence
from box_app.fleet.images import FleetImages
from box_app.fleet.imports import Imports
from box_app.fleet.leases import LeaseKeeper, LeaseWatcher
from box_app.fleet.leftovers import Leftovers
from box_app.fleet.membership import Membership
from box_app.fleet.moves import Mover
from box_app.fleet.overview import Overview
from box_app.fleet.parts import Fleet
from box_app.fleet.peers.dialling import Dialler
from box_app.fleet.peers.trust import Trust
from box_app.fleet.placement import Placement
from box_app.fleet.rebuilding import Rebuilder
from box_app.fleet.routing import Router
from box_app.fleet.tables.hosts import Introduction, Report
from box_app.fleet.trail import FleetTrail
from box_app.fleet.upkeep import FleetUpkeep

# Seconds, beyond what the lease takes, that a caller waits for a host that has stopped answering.
FAILOVER_ALLOWANCE = 15


def build_fleet(
    settings: Settings, home: Home, core: Core, url_logins: UrlLogins, accelerator: str, listening_on: Address
) -> Fleet:
    def report() -> Report:
        return Report(core.clock.now(), core.capacity.memory_left(), core.capacity.disk_left(), images.held)

    tables, listing, host, seconds = core.tables, core.listing, core.host, settings.fleet_lease
    assert tables and listing
    catalog, registry, archives, power = core.catalog, core.registry, core.archives, core.power
    address = "" if listening_on.host in ("0.0.0.0", "::") else listening_on.host
    own = Introduction(host.id, host.name, seconds, address, listening_on.port, version("box"), accelerator)

    trust = Trust(home.fleet_key, tables.replica)
    dialler = Dialler(trust, patience=seconds + FAILOVER_ALLOWANCE)
    images = FleetImages(
        host.id, tables.replica, catalog, core.images, core.image_backup, archives, core.progress
    )
    keeper = LeaseKeeper(host, seconds, registry.lease, tables.hosts, tables.replica, archives, report)
    membership = Membership(
        settings,
        own,
        report,
        tables,
        catalog,
        registry,
        archives,
        core.host_key,
        url_logins,
        core.vault,
        trust,
        listing,
        keeper,
    )
    doors, placement = Doors(), Placement(tables.hosts)
    leftovers = Leftovers(
        host,
        tables,
        catalog,
        registry,
        archives,
        core.transfers,
        core.uploads,
        power,
        core.checkpointer,
        core.deleter,
    )
    arrivals = Arrivals(
        host,
        tables,
        catalog,
        registry,
        archives,
        core.claimer,
        core.uploads,
        power,
        listing,
        leftovers,
        images,
        placement,
        dialler,
    )
    mover = Mover(
        host.id,
        registry,
        core.saved_vms,
        core.admission,
        core.hooks,
        power,
        core.checkpointer,
        core.archiver,
        core.publisher,
        core.progress,
        listing,
        doors,
        placement,
        dialler,
    )
    router = Router(
        host.id, 2 * seconds + FAILOVER_ALLOWANCE, registry, tables.directory, dialler, doors, arrivals, mover
    )
    drainer = Drainer(
        host.id, tables, registry, core.uploads, keeper, listing, images, arrivals, mover, dialler
    )
    overview = Overview(host.id, tables, registry, core.usage, keeper, dialler)
    watcher = LeaseWatcher(host.id, tables.hosts, tables.replica, archives)
    trail = FleetTrail(host, registry.service_trail, tables.events)
    return Fleet(
        trail=trail,
        tables=tables,
        trust=trust,
        dialler=dialler,
        listing=listing,
        images=images,
        mover=mover,
        router=router,
        dispatcher=Dispatcher(
            registry, core.creator, core.deleter, keeper, listing, images, placement, dialler, router, mover
        ),
        imports=Imports(registry, core.box_importer, core.deleter, listing, placement, dialler),
        drainer=drainer,
        overview=overview,
        answerer=Answerer(
            registry, core.saved_vms, core.admission, core.downloads, arrivals, drainer, overview
        ),
        rebuilder=Rebuilder(tables, registry, archives, membership),
        upkeep=FleetUpkeep(
            host.id,
            tables,
            registry,
            core.uploads,
            membership,
            keeper,
            watcher,
            Fence(registry, power),
            listing,
            images,
            leftovers,
            arrivals,
            mover,
            drainer,
            trail,
            core.lags,
            core.lineages,
            core.clock,
        ),
    )
