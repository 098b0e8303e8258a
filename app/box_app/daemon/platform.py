"""What the service takes from the machine that it runs on. Tests give it a fake clock and fake VMs here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from box_app.base.clock import Clock
from box_app.config.settings import Settings
from box_app.host import accelerator
from box_app.host.vm_files import NewBuilder
from box_hypervisor.driver import Driver
from box_images import mirrors
from box_images.builder import Builder


@dataclass(frozen=True)
class Platform:
    clock: Clock = field(default_factory=Clock)
    open_driver: Callable[[Settings], Driver] = accelerator.open_driver
    new_builder: NewBuilder = Builder
    discover_mirrors: Callable[[], mirrors.Mirrors] = mirrors.discover
