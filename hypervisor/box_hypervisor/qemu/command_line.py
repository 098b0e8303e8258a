"""The machine that QEMU is asked for, and the files that this takes."""

import hashlib
import json
import os
from pathlib import Path

from box_hypervisor.driver import Disk, MachineFolder, Shape
from box_hypervisor.jail import View
from box_hypervisor.launcher import FIRST_SOCKET_FD, TAP_FD
from box_hypervisor.mappings import HUGE_PAGE
from box_hypervisor.network import namespace
from box_hypervisor.qemu.host import Host, Platform

MONITOR_SOCKET, LINK_SOCKET = SOCKETS = ("monitor.sock", "link.sock")
DISK_DEVICE = "disk"
LAYER_PREFIX = "layer-"


def processor(host: Platform, *, nested: bool = False) -> list[str]:
    if host.accelerator == "kvm":
        # Nested virtualisation would let a guest reach much more of the host's kernel.
        return ["-accel", "kvm", "-cpu", "host" if nested else "host,vmx=off,svm=off"]
    # With a thread for each CPU, one can go on running code that another has rewritten. A kernel that
    # patches itself then panics, on QEMU 7.2 and 10.0 alike.
    threading = "tcg,thread=single,tb-size=256"
    # Told that `rep movsb` is fast, guests copy memory with it, which is emulated a byte at a time.
    return ["-accel", threading, "-cpu", "max,la57=off,erms=off,fsrm=off"]


def hardware(host: Platform, shape: Shape) -> list[str]:
    """All that the guest can see. Any change here sends sleeping boxes back to their disks."""
    return [
        *("-M", "microvm,memory-backend=ram,rtc=on"),
        *processor(host, nested=shape.nested),
        *("-m", f"{shape.memory >> 20}M", "-smp", str(shape.cpus)),
        *("-global", "virtio-mmio.force-legacy=false"),
        *("-device", "virtio-blk-device,drive=tools"),
        # A write that fails halts the guest until it can succeed. A full zvol does not always say ENOSPC.
        *("-device", f"virtio-blk-device,id={DISK_DEVICE},drive={{disk}},werror=stop"),
        *("-device", f"virtio-net-device,netdev=tap,mac={namespace.GUEST_MAC}"),
        *("-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=link"),
        # Pages that the guest frees go back to the host.
        *("-device", "virtio-balloon-device,free-page-reporting=on"),
    ]


def kernel_arguments(host: Host) -> str:
    arguments = "console=ttyS0 quiet panic=-1 reboot=t pci=off"
    # Every wake reads the table of connections from end to end.
    arguments += " thash_entries=4096"
    if host.accelerator == "tcg":
        # Calibrating an emulated timer hangs at random; and emulation has no side channels to close.
        arguments += f" tsc_early_khz={host.tsc_khz} tsc=reliable mitigations=off"
    return arguments


def build(
    host: Host, folder: MachineFolder, shape: Shape, disk: Disk, ram_file: Path, *, incoming: bool
) -> list[str]:
    ram = {"id": "ram", "size": shape.memory, "mem-path": str(ram_file), "share": True, "align": HUGE_PAGE}
    tools = {"driver": "file", "filename": str(folder.tools), "locking": "off"}
    addresses = (
        f"BOX_ADDRESS={namespace.GUEST} BOX_NETMASK={namespace.NETMASK} BOX_GATEWAY={namespace.GATEWAY}"
    )
    return [
        os.path.realpath(host.program),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S"),
        *("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
        *("-bios", str(host.firmware), "-kernel", str(folder.kernel), "-initrd", str(folder.initramfs)),
        *("-append", f"{kernel_arguments(host)} {addresses}"),
        # Paths go in JSON, where commas need no escaping.
        *("-object", json.dumps({"qom-type": "memory-backend-file", **ram})),
        *("-blockdev", json.dumps({"driver": "raw", "node-name": "tools", "read-only": True, "file": tools})),
        *("-blockdev", json.dumps(layer(disk))),
        *("-netdev", f"tap,id=tap,fd={TAP_FD}"),
        *("-chardev", f"socket,id=monitor,fd={FIRST_SOCKET_FD},server=on,wait=off"),
        *("-chardev", f"socket,id=link,fd={FIRST_SOCKET_FD + 1},server=on,wait=off"),
        *("-mon", "chardev=monitor,mode=control"),
        *("-serial", "stdio"),
        *(("-incoming", "defer") if incoming else ()),
        *(argument.format(disk=node_name(disk)) for argument in hardware(host, shape)),
    ]


def view(host: Host, folder: MachineFolder, disk: Disk, ram_file: Path) -> View:
    storage = disk_view(disk)
    return View(
        programs=host.parts,
        readable=[*map(str, (folder.kernel, folder.initramfs, folder.tools)), *storage.readable],
        writable=[str(ram_file), *storage.writable],
        shortcuts=storage.shortcuts,
        devices=[
            "/dev/null",
            "/dev/urandom",
            *storage.devices,
            *(["/dev/kvm"] if host.accelerator == "kvm" else []),
        ],
    )


def disk_view(disk: Disk) -> View:
    if disk.path.is_block_device():
        return View(devices=[str(disk.path)])
    # The layers under a qcow2 file lie beside it.
    return View(
        readable=[str(disk.path.parent)] if disk.format == "qcow2" else [],
        writable=[str(disk.path)],
        shortcuts=[str(disk.socket)] if disk.socket else [],
    )


def node_name(disk: Disk) -> str:
    return LAYER_PREFIX + hashlib.sha256(disk.path.name.encode()).hexdigest()[:16]


def layer(disk: Disk) -> dict[str, object]:
    name = node_name(disk)
    file: dict[str, object] = {
        "driver": "file",
        "node-name": f"file-{name}",
        "filename": str(disk.path),
        "discard": "unmap",
    }
    if disk.path.is_block_device():  # Writes left in the host's cache would miss a snapshot.
        file |= {"driver": "host_device", "cache": {"direct": True}}
    return {"driver": disk.format, "node-name": name, "discard": "unmap", "file": file}
