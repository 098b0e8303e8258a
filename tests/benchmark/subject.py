"""The box that is measured, and plain VMs with the same kernel, disk and size."""

import contextlib
import subprocess

from box_client.types import CreateBox
from box_hypervisor.driver import MachineFolder
from tests.benchmark.plain_qemu import PlainVm, with_plain_init
from tests.support.ports import free_port
from tests.support.waiting import until

NAME, MEMORY, CPUS = "subject", "4G", 2
TRUE = ["/bin/true"]
MOUNT_SHM = "mkdir /dev/shm; mount -t tmpfs shm /dev/shm"
GIB = 1 << 30
REWRITE = "dd if=/dev/zero of=/dev/shm/filler bs=1M count=1024 conv=notrunc status=none"


def fill(size):
    return f"yes | head -c {size} > /dev/shm/filler; /bin/true; sync"


def holds(size):
    return f"test $(stat -c %s /dev/shm/filler) = {size}"


def create(host, name):
    return host.api.create(CreateBox(name=name, memory=MEMORY, cpus=CPUS, idle="1h"))


class Subject:
    def __init__(self, host):
        self._host = host
        self._boot_files = MachineFolder(host.home / "machines" / create(host, NAME).id)
        self._initramfs = host.folder / "initramfs"
        self._initramfs.write_bytes(with_plain_init(self._boot_files.initramfs.read_bytes()))
        self.checkpoint = host.api.checkpoint(NAME, wait=True).id

    def plain(self, disk, *options, **more):
        return PlainVm(self._boot_files, self._initramfs, disk, MEMORY, CPUS, *options, **more)

    def new_disk(self, name="plain"):
        disk, base = self._host.folder / f"{name}.qcow2", self._host.disk_of(NAME, self.checkpoint)
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", base, disk], check=True
        )
        return disk

    @contextlib.contextmanager
    def plain_with_sshd(self):
        """On QEMU's user network. Gives the VM, and the options with which ssh and scp reach it."""
        host, port = self._host, free_port()
        options = [f"-oPort={port}", "-oUser=agent", *host.ssh_options()]
        host.sh(NAME, "sudo apt-get update && sudo apt-get install -y --no-install-recommends openssh-server")
        host.api.write_file(NAME, ".ssh/authorized_keys", [(host.folder / "key.pub").read_bytes()])
        self.checkpoint = host.api.checkpoint(NAME, wait=True).id
        tools = str(self._boot_files.tools).replace(",", ",,")
        devices = ["-drive", f"file={tools},format=raw,if=none,id=t,readonly=on"]
        devices += ["-device", "virtio-blk-device,drive=t", "-device", "virtio-net-device,netdev=n"]
        devices += ["-netdev", f"user,id=n,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"]
        with self.plain(self.new_disk(), *devices) as vm:
            vm.run("export PATH=/usr/sbin:/usr/bin; mount -t proc proc /proc; mount -r /dev/vdb /mnt")
            vm.run(
                "chroot /mnt modprobe virtio_net && ip link set eth0 up && ip addr add 10.0.2.15/24 dev eth0"
            )
            vm.run("mkdir -p /run/sshd && /usr/sbin/sshd")
            ssh = ["ssh", *options, "127.0.0.1", "true"]
            until(lambda: subprocess.run(ssh, input=b"", capture_output=True).returncode == 0, "sshd answers")
            yield vm, options
