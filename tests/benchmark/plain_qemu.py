"""The baseline: the same kernel and disk under QEMU alone, with a shell for init."""

import functools
import json
import os
import socket
import subprocess
import time

from box_client.units import parse_size
from box_hypervisor.errors import NoKvm
from box_hypervisor.qemu import command_line, host
from box_storage import durable

INIT = b"""#!/bin/busybox sh
busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do busybox insmod "$module"; done
busybox mount -t ext4 /dev/vda /tools
busybox mount --move /dev /tools/dev
echo root is mounted
exec busybox switch_root /tools /bin/sh
"""


def with_plain_init(initramfs):
    """The kernel unpacks archives one over another, so a second one can replace /init."""

    def member(name, mode, content):
        fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = b"070701" + b"".join(b"%08x" % field for field in fields) + name + b"\0"
        return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)

    return initramfs + member(b"init", 0o100755, INIT) + member(b"TRAILER!!!", 0, b"")


@functools.cache
def this_host():
    try:
        return host.probe("kvm")
    except NoKvm:
        return host.probe("tcg")


class PlainVm:
    def __init__(self, boot_files, initramfs, disk, memory, cpus, *options, incoming=None, ram=None):
        """Its RAM is anonymous, unless a file is given to map."""
        self._ram = ram
        found = this_host()
        self._console, console = socket.socketpair()
        monitor, their_monitor = socket.socketpair()
        self._monitor_socket, self._monitor = monitor, monitor.makefile("rwb", buffering=0)
        self._console.settimeout(300)
        argv = [found.program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]
        argv += ["-M", "microvm,rtc=on", *command_line.processor(found)]
        argv += ["-m", memory, "-smp", str(cpus), "-bios", found.firmware, "-kernel", boot_files.kernel]
        argv += ["-initrd", initramfs, "-append", command_line.kernel_arguments(found)]
        argv += ["-blockdev", json.dumps({"driver": "qcow2", "node-name": "disk", "file": _file(disk)})]
        argv += ["-global", "virtio-mmio.force-legacy=false"]
        argv += ["-device", "virtio-blk-device,drive=disk", *options]
        argv += ["-chardev", f"socket,id=console,fd={console.fileno()}", "-serial", "chardev:console"]
        argv += ["-chardev", f"socket,id=monitor,fd={their_monitor.fileno()}", "-mon", "monitor,mode=control"]
        if ram:
            backend = {"qom-type": "memory-backend-file", "id": "ram", "mem-path": str(ram), "share": True}
            argv += [
                "-object",
                json.dumps({**backend, "size": parse_size(memory)}),
                "-M",
                "memory-backend=ram",
            ]
        inherited = [console.fileno(), their_monitor.fileno()]
        if incoming:
            inherited.append(os.open(incoming, os.O_RDONLY))
            argv += ["-incoming", "defer"]
        self._process = subprocess.Popen(argv, pass_fds=inherited, stdin=subprocess.DEVNULL)
        console.close()
        their_monitor.close()
        self._ask("qmp_capabilities")
        self._ask(
            "migrate-set-capabilities", capabilities=[{"capability": "x-ignore-shared", "state": bool(ram)}]
        )
        if incoming:
            self._ask("migrate-incoming", uri=f"fd:{inherited[-1]}")
            os.close(inherited[-1])
        else:
            self._read_until(b"root is mounted")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._process.kill()
        self._process.wait()

    def run(self, command):
        self._console.sendall(f"{command}; echo @$?@\n".encode())
        self._read_until(b"@0@")

    def save(self, path):
        """As a migration stream, at full speed."""
        self._ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        with path.open("wb") as file:
            socket.send_fds(self._monitor_socket, [b" "], [file.fileno()])
            self._ask("getfd", fdname="stream")
            self._ask("migrate", uri="fd:stream")
            while (status := self._ask("query-migrate")["status"]) != "completed":
                assert status != "failed"
                time.sleep(0.02)
            os.fsync(file.fileno())
        if self._ram:
            durable.sync(self._ram)

    def _ask(self, command, **arguments):
        self._monitor.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        while "return" not in (answer := json.loads(self._monitor.readline())):
            assert "error" not in answer, answer
        return answer["return"]

    def _read_until(self, mark):
        seen = b""
        while mark not in seen:
            data = self._console.recv(4096)
            assert data, f"the VM ended: {seen}"
            seen += data


def _file(path):
    return {"driver": "file", "filename": str(path)}
