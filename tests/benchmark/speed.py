"""Waking, creating and logging in, each in turns with its plain-QEMU baseline."""

import subprocess
import time

from box_client.types import CreateBox
from box_hypervisor.driver import MachineFolder
from tests.benchmark.figures import Speedup, timed
from tests.benchmark.plain_qemu import PlainVm, with_plain_init
from tests.support.s3 import free_port
from tests.support.waiting import until

MEMORY, CPUS = "4G", 2
FILL_RAM = "yes | head -c 1G > /dev/shm/filler"
# Lets what the last sample started in the background finish, on either side.
SETTLE = 2


class Speed:
    def __init__(self, host, runs):
        self._host = host
        self._runs = runs
        self._create("subject")
        self._boot_files = MachineFolder(host.home / "machines" / host.api.info("subject").id)
        self._initramfs = host.folder / "initramfs"
        self._initramfs.write_bytes(with_plain_init(self._boot_files.initramfs.read_bytes()))
        host.api.checkpoint("subject", wait=True)

    def create(self):
        figure = Speedup("Create to first command", "cold boot", 3)
        for _ in range(self._runs):
            time.sleep(SETTLE)
            with timed(figure.box):
                self._create("new")
                self._host.sh("new", ["/bin/true"])
            self._host.api.delete("new", purge=True)
            time.sleep(SETTLE)
            with timed(figure.baseline):
                vm = self._plain(self._overlay("v1"))
                vm.run("/bin/true")
            with vm:
                pass
        return figure

    def wake(self):
        figure = Speedup("Wake to first command, 1 GiB of RAM in use", "migration stream", 4)
        host, disk, stream = self._host, self._overlay("v1"), self._host.folder / "stream"
        host.sh("subject", FILL_RAM)
        with self._plain(disk) as vm:
            vm.run(f"mkdir /dev/shm; mount -t tmpfs shm /dev/shm; {FILL_RAM}; /bin/true; sync")
            vm.save(stream)
        for _ in range(self._runs):
            host.api.sleep("subject")
            host.wait_for_uploads()
            time.sleep(SETTLE)
            with timed(figure.box):
                host.sh("subject", ["/bin/true"])
            assert host.sh("subject", "stat -c %s /dev/shm/filler") == str(1 << 30)
            time.sleep(SETTLE)
            with timed(figure.baseline):
                vm = self._plain(disk, incoming=stream)
                vm.run("/bin/true")
            with vm:
                vm.run(f"test $(stat -c %s /dev/shm/filler) = {1 << 30}")
                vm.save(stream)
        host.sh("subject", "rm /dev/shm/filler")
        stream.unlink()
        return figure

    def ssh(self):
        figure = Speedup("`ssh NAME true`", "sshd in the guest", 3)
        host, port = self._host, free_port()
        to_box = host.ssh_argv("subject", "true")
        host.sh(
            "subject", "sudo apt-get update && sudo apt-get install -y --no-install-recommends openssh-server"
        )
        host.api.write_file("subject", ".ssh/authorized_keys", [(host.folder / "key.pub").read_bytes()])
        checkpoint = host.api.checkpoint("subject", wait=True).id
        options = [
            "-drive",
            f"file={str(self._boot_files.tools).replace(',', ',,')},format=raw,if=none,id=t,readonly=on",
        ]
        options += ["-device", "virtio-blk-device,drive=t", "-device", "virtio-net-device,netdev=n"]
        options += ["-netdev", f"user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
        to_sshd = host.ssh_argv("agent", "true", options=["-p", str(port)])
        with self._plain(self._overlay(checkpoint), *options) as vm:
            vm.run("export PATH=/usr/sbin:/usr/bin; mount -t proc proc /proc; mount -r /dev/vdb /mnt")
            vm.run(
                "chroot /mnt modprobe virtio_net && ip link set eth0 up && ip addr add 10.0.2.15/24 dev eth0"
            )
            vm.run("mkdir -p /run/sshd && /usr/sbin/sshd")
            until(lambda: subprocess.run(to_sshd, stdin=subprocess.DEVNULL).returncode == 0, "sshd answers")
            for _ in range(self._runs * 2):
                for argv, samples in ((to_box, figure.box), (to_sshd, figure.baseline)):
                    with timed(samples):
                        subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)
        return figure

    def _create(self, name):
        self._host.api.create(CreateBox(name=name, memory=MEMORY, cpus=CPUS, idle="1h"))

    def _plain(self, disk, *options, incoming=None):
        return PlainVm(self._boot_files, self._initramfs, disk, MEMORY, CPUS, *options, incoming=incoming)

    def _overlay(self, checkpoint):
        disk, base = self._host.folder / "plain.qcow2", self._host.disk_of("subject", checkpoint)
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", base, disk], check=True
        )
        return disk
