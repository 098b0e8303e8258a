"""All that a front end may call, by subject.

A front end turns a credential into a `Caller` with `access`, and passes that caller first to every other
call. The decorator on a call says who may make it, and `guard.py` enforces that.
"""

from dataclasses import dataclass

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
from box_app.facade.wakes import WakeCalls


@dataclass(frozen=True)
class Facade:
    access: Access
    boxes: BoxCalls
    bucket: BucketCalls
    checkpoints: CheckpointCalls
    commands: CommandCalls
    credentials: CredentialCalls
    deletions: DeletionCalls
    diffs: DiffCalls
    exports: ExportCalls
    files: FileCalls
    fleet: FleetCalls
    host: HostCalls
    images: ImageCalls
    interpreter: InterpreterCalls
    loans: LoanCalls
    metrics: MetricCalls
    network: NetworkCalls
    ports: PortCalls
    routing: Routing
    sandbox_snapshots: SandboxSnapshotCalls
    sandboxes: SandboxCalls
    services: ServiceCalls
    wakes: WakeCalls
