"""What a saved VM needs of a host.

QEMU checks for itself that it can read a saved state. It does not check that the CPU still has the features
that the guest has seen, so a fingerprint lists them.
"""

import dataclasses
import hashlib
import re
from collections.abc import Iterable

import msgspec

from box_hypervisor.driver import Shape
from box_hypervisor.qemu import command_line
from box_hypervisor.qemu.host import Platform

# No program needs these. Those like mds-no say that the CPU lacks a flaw, and no real CPU has pcommit.
UNUSABLE = re.compile(r".*-no|pcommit")


class Fingerprint(msgspec.Struct, frozen=True):
    qemu: str
    hardware: str
    cpu: str  # Also stands for the clock's rate and the width of addresses, which no feature shows.
    features: str


def of(platform: Platform, shape: Shape) -> str:
    return msgspec.json.encode(_describe(platform, shape)).decode()


def fit(platform: Platform, shape: Shape, fingerprint: str, earlier: Iterable[Platform]) -> Shape | None:
    """The shape in which the VM can run on `platform`, if it can."""
    if (saved := _read(fingerprint, shape, [*earlier, platform])) is None:
        return None
    needed = set(saved.features.split())
    # A guest that has seen vmx or svm may be using it.
    shape = dataclasses.replace(shape, nested=not needed.isdisjoint(platform.nesting_features))
    offered = _describe(platform, shape)
    is_same_machine = (saved.hardware, saved.cpu) == (offered.hardware, offered.cpu)
    return shape if is_same_machine and needed <= set(offered.features.split()) else None


def _describe(platform: Platform, shape: Shape) -> Fingerprint:
    features = [*platform.features, *(platform.nesting_features if shape.nested else ())]
    return Fingerprint(
        qemu=f"{platform.version} {platform.firmware_digest[:16]}",
        hardware=_digest(command_line.hardware(platform, dataclasses.replace(shape, nested=False))),
        cpu=platform.cpu,
        features=" ".join(sorted(name for name in features if not UNUSABLE.fullmatch(name))),
    )


def _read(fingerprint: str, shape: Shape, platforms: Iterable[Platform]) -> Fingerprint | None:
    try:
        return msgspec.json.decode(fingerprint, type=Fingerprint)
    except msgspec.DecodeError:
        pass
    # The first format is a bare digest, so it can only be recognised as that of a known platform.
    nested = dataclasses.replace(shape, nested=True)
    for each in platforms:
        cpu = f"{each.cpu} {each.cpu_flags}" if each.accelerator == "kvm" else each.cpu
        if fingerprint == _digest(
            [each.version, each.firmware_digest, cpu, *command_line.hardware(each, nested)]
        ):
            return _describe(each, nested)
    return None


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
