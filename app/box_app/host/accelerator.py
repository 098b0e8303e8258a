"""Chooses KVM or emulation. Emulation is no security boundary, so a server gets it only by asking."""

import contextlib
import dataclasses

import msgspec

from box_app.config.home import Home
from box_app.config.settings import Settings
from box_client.errors import Invalid
from box_hypervisor.driver import Accelerator, MachineFolder
from box_hypervisor.errors import NoKvm
from box_hypervisor.qemu import host
from box_hypervisor.qemu.driver import Qemu
from box_storage import durable

HISTORY_FILE = "platforms.json"
# How QEMU's saved state names a device that only KVM has.
KVM_CLOCK = b"\x08kvmclock"


class History(msgspec.Struct):
    has_run_on_kvm: bool
    # The first of each, which is what its oldest sleepers were saved on.
    platforms: dict[Accelerator, host.Platform] = {}


def choose(settings: Settings) -> tuple[host.Host, str]:
    """Changes nothing. Also returns why KVM is not used."""
    if settings.accelerator == "tcg":
        return host.probe("tcg"), "BOX_ACCELERATOR is tcg."
    try:
        return host.probe("kvm"), ""
    except NoKvm as error:
        if need := _why_kvm_is_needed(settings):
            raise Invalid(
                f"{need}, but KVM is not working. {error} To emulate boxes instead, "
                "which is slow and is no security boundary, set BOX_ACCELERATOR=tcg."
            ) from None
        return host.probe("tcg"), str(error)


def open_driver(settings: Settings) -> Qemu:
    found, _ = choose(settings)
    history = _history(settings)
    if found.accelerator not in history.platforms:
        history.has_run_on_kvm |= found.accelerator == "kvm"
        fields = {each.name: getattr(found, each.name) for each in dataclasses.fields(host.Platform)}
        history.platforms[found.accelerator] = host.Platform(**fields)
        durable.write(settings.home / HISTORY_FILE, msgspec.json.encode(history))
    return Qemu(found, list(history.platforms.values()), settings.cgroup)


def _why_kvm_is_needed(settings: Settings) -> str | None:
    if settings.accelerator == "kvm":
        return "BOX_ACCELERATOR is kvm, as it is by default on a server"
    for name, address in (("BOX_LISTEN", settings.listen), ("BOX_SSH_LISTEN", settings.ssh_listen)):
        if address.is_exposed:
            return f"{name} is beyond loopback"
    return "This BOX_HOME has run on KVM" if _history(settings).has_run_on_kvm else None


def _history(settings: Settings) -> History:
    path = settings.home / HISTORY_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=History)
    except (FileNotFoundError, NotADirectoryError):
        return History(has_run_on_kvm=_has_state_from_kvm(settings))
    except msgspec.DecodeError:
        raise Invalid(f"{path} is damaged. Remove it.") from None


def _has_state_from_kvm(settings: Settings) -> bool:
    """For a home with no history. One whose boxes are all stopped has only its templates to go by."""
    home = Home(settings.home)
    if not home.catalog.exists():
        return False
    for folder in (*home.machines.glob("*"), *home.memories.glob("*/*"), *settings.cache.glob("template-*")):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if KVM_CLOCK in MachineFolder(folder).devices.read_bytes():
                return True
    return False
