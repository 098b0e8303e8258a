"""Builds the layers below the facade, from the bottom up."""

from functools import partial

from box_app.base.progress import Progress
from box_app.boxes.finder import Finder
from box_app.boxes.lease import Lease
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.checkpoints.compaction import Compactor
from box_app.checkpoints.history import History
from box_app.checkpoints.lags import Lags
from box_app.checkpoints.points import Points
from box_app.checkpoints.retention import Retention
from box_app.checkpoints.settling import Settler
from box_app.checkpoints.snapshots import Snapshots
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.daemon.platform import Platform
from box_app.features.egress import Egress
from box_app.features.image_builds import ImageBuilder
from box_app.features.image_imports import Importer
from box_app.features.secret_sharing import SecretSharing
from box_app.features.secrets import Secrets
from box_app.features.services import Services
from box_app.features.wakes import Wakes
from box_app.fleet.credentials import FleetHostKey, FleetKeys, FleetLastUses, FleetSecrets, FleetTokens
from box_app.fleet.finder import FleetFinder
from box_app.fleet.firings import note_firing
from box_app.fleet.listing import Listing
from box_app.fleet.quotas import FleetQuotas, FleetRunningQuotas
from box_app.fleet.tables import Tables
from box_app.host.capacity import Capacity
from box_app.host.free_memory import FreeMemory
from box_app.host.image_library import ImageLibrary
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.mirrors import HostMirrors
from box_app.host.stamps import Stamps
from box_app.host.usage import Usage
from box_app.host.vm_files import VmFiles
from box_app.identity.host_key import HostKey
from box_app.identity.keys import Keys
from box_app.identity.last_uses import LastUses
from box_app.identity.lineages import Lineages
from box_app.identity.quotas import Quotas
from box_app.identity.running_quotas import RunningQuotas
from box_app.identity.shared_secrets import SharedSecrets
from box_app.identity.tokens import Tokens
from box_app.identity.vault import Vault
from box_app.operations.adoption import Adopter
from box_app.operations.archiving import Archiver
from box_app.operations.auto_archiving import AutoArchiver
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.configuration import Configurator
from box_app.operations.controls import Controls
from box_app.operations.creation import Creator
from box_app.operations.deletion import Deleter
from box_app.operations.diffs.diffs import Differ
from box_app.operations.expiry import Expirer
from box_app.operations.exporting import Exporter
from box_app.operations.importing import BoxImporter
from box_app.operations.inspection import Inspector
from box_app.operations.lending import Lender
from box_app.operations.neighbour_rules import NeighbourRules
from box_app.operations.pausing import Pauser
from box_app.operations.recovery.claiming import Claimer
from box_app.operations.recovery.contents import Contents
from box_app.operations.recovery.fetching import Fetcher
from box_app.operations.recovery.reading import Reader
from box_app.operations.recovery.recovery import Recovery
from box_app.operations.restoring import Restorer
from box_app.operations.startup import Startup
from box_app.power.admission import Admission
from box_app.power.hooks import Hooks
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.power.supervisor import Supervisor
from box_app.power.unarchiving import Unarchiver
from box_app.replication.archives import Archives
from box_app.replication.bases import Bases
from box_app.replication.credential_backup import CredentialBackup
from box_app.replication.downlink import Downlink
from box_app.replication.downloads import Downloads
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fill import Parts
from box_app.replication.fills import Fills
from box_app.replication.image_backup import ImageBackup
from box_app.replication.maintenance import Maintenance
from box_app.replication.pins import Pins
from box_app.replication.publishing import Publisher
from box_app.replication.staged_vms import StagedVms
from box_app.replication.take_overs import TakeOvers
from box_app.replication.transfers import Transfers
from box_app.replication.upload_queue import UploadQueue
from box_app.replication.uploads import Uploads
from box_app.replication.verification import Verifier
from box_app.runtime.guests import Guests
from box_app.runtime.interpreter import Interpreter
from box_app.vms.control import Vms
from box_app.vms.guest_calls import GuestCalls
from box_app.vms.provisioning import Provisioner
from box_app.vms.scratch import Scratch
from box_app.vms.spares import Spares
from box_hypervisor.driver import Driver
from box_storage.archive.documents import Host
from box_storage.volumes.lazy import LazyVolumes


class Core:
    """Each part is given only parts that were built before it."""

    def __init__(
        self,
        settings: Settings,
        home: Home,
        platform: Platform,
        driver: Driver,
        catalog: Catalog,
        volumes: LazyVolumes,
        archives: Archives,
        stamps: Stamps,
        host: Host,
    ) -> None:
        self.clock = clock = platform.clock
        self.catalog = catalog
        self.volumes = volumes
        self.archives = archives
        self.stamps = stamps
        self.host = host
        self.progress = progress = Progress()

        # boxes and identity
        self.tables = tables = Tables(settings.fleet, catalog) if settings.fleet else None
        lease = Lease(is_for_good=tables is None)
        self.registry = registry = Registry(catalog, home, settings.domain, clock, host.name, lease)
        self.vault = vault = Vault(home.secrets, home.secrets_key)
        shared = FleetSecrets(catalog, vault, tables.replica) if tables else SharedSecrets(catalog, vault)
        self.shared_secrets = shared
        if tables is None:
            tokens, keys = Tokens(catalog, home.admin_token, clock), Keys(catalog)
            self.host_key = HostKey(home.ssh_host_key)
            self.listing, quotas = None, Quotas(registry)
        else:
            tokens = FleetTokens(catalog, home.admin_token, clock, host.name, tables.replica)
            keys, self.host_key = (
                FleetKeys(catalog, tables.replica),
                FleetHostKey(home.ssh_host_key, tables.replica),
            )
            self.listing = Listing(
                host.id, registry, tokens, vault, tables.database, tables.directory, tables.replica
            )
            quotas = FleetQuotas(registry, tables, self.listing)
        self.tokens, self.keys, self.quotas = tokens, keys, quotas
        self.lineages = lineages = Lineages(tokens, keys)
        if tables and self.listing:
            self.last_uses: LastUses = FleetLastUses(catalog, clock, tables.uses)
            running_quotas: RunningQuotas = FleetRunningQuotas(host.id, lineages, tables, self.listing)
        else:
            self.last_uses, running_quotas = LastUses(catalog, clock), RunningQuotas(lineages)

        # host
        mirrors = HostMirrors(platform.discover_mirrors, platform.clock)
        vm_files = VmFiles(home, settings.cache, driver, platform.new_builder, mirrors, progress)
        memory_snapshots = MemorySnapshots(home.memories)
        self.capacity = capacity = Capacity(
            home, registry, volumes, FreeMemory(settings.cgroup), settings.memory_limit
        )
        self.images = images = ImageLibrary(home.images, catalog, volumes, vm_files, capacity)
        self.usage = Usage(volumes, memory_snapshots)

        # replication
        credential_backup = CredentialBackup(
            host.id, keys, tokens, shared, self.host_key, registry.service_trail
        )
        self.image_backup = image_backup = ImageBackup(images, archives, progress, host.id)
        self.transfers = transfers = Transfers(catalog, volumes, memory_snapshots, archives)
        self.pins = pins = Pins(catalog, host.id, clock)
        self.publisher = publisher = Publisher(catalog, archives, transfers, pins, vault, host)
        self.uploads = uploads = Uploads(
            catalog, archives, publisher, credential_backup, image_backup, pins, UploadQueue(clock)
        )
        self.take_overs = take_overs = TakeOvers(registry, archives, uploads)
        downlink, bases = Downlink(), Bases(catalog, volumes, vm_files)
        self.downloads = downloads = Downloads(
            catalog, archives, vm_files, memory_snapshots, StagedVms(vm_files, clock), downlink, progress
        )
        parts = Parts(catalog, volumes, bases, capacity, downlink, clock)
        self.fills = fills = Fills(home.fills, registry, archives, vm_files, pins, parts)
        self.fetch_states = fetch_states = FetchStates(catalog, archives, volumes, fills, uploads)
        verifier = Verifier(
            catalog, registry, archives, publisher, transfers, uploads, image_backup, progress
        )
        self.maintenance = Maintenance(
            registry, archives, publisher, uploads, image_backup, verifier, progress
        )

        # vms
        provisioner = Provisioner(vault, shared, mirrors)
        self.guest_calls = GuestCalls()
        self.vms = vms = Vms(driver, volumes, provisioner, self.guest_calls)
        scratch = Scratch(driver, volumes, vm_files, capacity)
        self.spares = spares = Spares(
            driver, volumes, vm_files, images, capacity, provisioner, clock, settings.spares
        )

        # checkpoints
        self.history = history = History(catalog, archives)
        retention = Retention(settings.keep_all, settings.keep_hourly, settings.keep_daily)
        self.compactor = compactor = Compactor(catalog, volumes, memory_snapshots, vms, uploads, retention)
        self.snapshots = snapshots = Snapshots(
            catalog, volumes, vms, uploads, compactor, settings.checkpoint_interval
        )
        self.points = Points(volumes, vms, snapshots, uploads)
        self.lags = Lags(catalog, registry, uploads)
        self.settler = Settler(catalog, volumes, fills, fetch_states, vms, compactor)

        # power and runtime
        self.hooks = hooks = Hooks(settings.hook_limit)
        self.saved_vms = saved_vms = SavedVms(driver)
        unarchiver = Unarchiver(
            catalog, volumes, vm_files, history, saved_vms, uploads, downloads, fills, fetch_states
        )
        self.admission = admission = Admission(capacity, registry, running_quotas, hooks, spares)
        self.power = power = Power(
            vms,
            spares,
            vm_files,
            saved_vms,
            unarchiver,
            capacity,
            admission,
            hooks,
            snapshots,
            uploads,
            fetch_states,
        )
        self.supervisor = Supervisor(registry, capacity, power, hooks, spares)
        self.guests = guests = Guests(power)
        self.interpreter = Interpreter(guests, provisioner)

        # operations
        self.finder = FleetFinder(registry, tables.directory) if tables else Finder(registry)
        neighbour_rules = NeighbourRules(self.finder, self.tokens)
        self.controls = Controls(power, hooks)
        self.configurator = configurator = Configurator(vms, power, uploads, quotas)
        self.checkpointer = checkpointer = Checkpointer(
            history, snapshots, memory_snapshots, capacity, saved_vms, power, uploads
        )
        self.restorer = restorer = Restorer(
            volumes,
            vm_files,
            memory_snapshots,
            saved_vms,
            vms,
            power,
            history,
            snapshots,
            uploads,
            downloads,
            catalog,
            fills,
            fetch_states,
            quotas,
        )
        self.lender = Lender(volumes, archives, history, checkpointer, restorer, uploads, fills, pins)
        self.inspector = Inspector(scratch, restorer)
        self.differ = Differ(self.inspector, progress)
        self.deleter = deleter = Deleter(
            catalog,
            registry,
            volumes,
            vm_files,
            memory_snapshots,
            vault,
            capacity,
            vms,
            snapshots,
            checkpointer,
            uploads,
        )
        self.pauser = Pauser(power, configurator)
        self.expirer = Expirer(registry, deleter, self.pauser, clock)
        self.creator = Creator(
            registry,
            volumes,
            vm_files,
            images,
            spares,
            quotas,
            power,
            history,
            snapshots,
            checkpointer,
            configurator,
            restorer,
            deleter,
            uploads,
            clock,
            neighbour_rules,
        )
        self.exporter = Exporter(volumes, history, checkpointer, restorer, progress)
        self.box_importer = BoxImporter(
            volumes, capacity, quotas, admission, snapshots, self.creator, progress
        )
        self.archiver = archiver = Archiver(
            catalog, vm_files, saved_vms, vms, power, checkpointer, compactor, archives, uploads, progress
        )
        self.auto_archiver = AutoArchiver(
            registry, capacity, archives, uploads, downloads, compactor, archiver, settings.archive_after
        )
        fetcher = Fetcher(catalog, fills, downloads, power, restorer, compactor, progress)
        reader = Reader(archives, clock)
        self.claimer = claimer = Claimer(
            catalog,
            registry,
            volumes,
            images,
            vault,
            shared,
            quotas,
            reader,
            take_overs,
            deleter,
            publisher,
            uploads,
        )
        self.contents = contents = Contents(registry, archives, deleter)
        self.recovery = Recovery(
            tables.replica if tables else catalog,
            registry,
            archives,
            deleter,
            credential_backup,
            image_backup,
            claimer,
            fetcher,
            contents,
        )
        self.adopter = adopter = Adopter(
            catalog, registry, vm_files, vms, power, snapshots, compactor, uploads, downloads, clock
        )
        self.startup = Startup(
            catalog, registry, volumes, vm_files, spares, vault, adopter, deleter, fills, fetch_states
        )

        # features
        self.services = Services(guests, power, configurator)
        self.wakes = Wakes(guests, configurator, partial(note_firing, tables, publisher) if tables else None)
        self.egress = Egress(configurator, neighbour_rules)
        self.secrets = Secrets(vault, shared, registry, configurator)
        self.secret_sharing = SecretSharing(shared, registry, vms, clock)
        self.importer = Importer(images, progress)
        self.image_builder = ImageBuilder(
            images, registry, volumes, scratch, history, checkpointer, restorer, provisioner, progress
        )
