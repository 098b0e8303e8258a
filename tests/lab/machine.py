"""The running lab: an emulated server whose CPU has virtualisation, with a ZFS pool called tank."""

import contextlib
import shlex
import subprocess

from box_client import errors, local
from box_client.client import Client
from tests.lab import image
from tests.support.host import Host
from tests.support.images import build_images
from tests.support.other_qemu import other_qemu
from tests.support.ports import free_ports
from tests.support.waiting import until

# This machine's loopback, as the lab sees it.
OUTSIDE = "10.0.3.2"
HOME, LAB_CACHE, IMAGES = "/mnt/home", "/mnt/cache", "/mnt/images"


class Lab:
    def __init__(self, folder):
        self._folder = folder
        self._built = image.build()

    def start(self):
        folder, built = self._folder, self._built
        self._make_data_disk()
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", built / "root", folder / "root"],
            check=True,
        )
        subprocess.run(["qemu-img", "create", "-q", "-f", "raw", folder / "pool", "12G"], check=True)
        self._login_port, self.http_port, self.ssh_port = free_ports(3)
        self.boot()
        self.sh("zpool create -m none tank /dev/vdc")
        # Each page fault of a nested guest is emulated twice over, so RAM files go where pages are huge.
        self.sh(f"mount -t tmpfs -o huge=always,size=5G huge /mnt && cp -a /srv/images {IMAGES}")
        self.send_sources()
        return self

    def boot(self):
        folder, built = self._folder, self._built
        ports = {self._login_port: 22, self.http_port: self.http_port, self.ssh_port: self.ssh_port}
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:{outer}-:{inner}" for outer, inner in ports.items())
        # Always emulated: that gives AMD's virtualisation on any machine, with no nesting asked of the host.
        folder_10, version = other_qemu()
        # QEMU 10 has mended faults in that emulation.
        program = folder_10 / "qemu-system-x86_64" if version == "10.0" else "qemu-system-x86_64"
        argv = [
            program,
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
            "-M",
            "q35",
            "-accel",
            "tcg",
        ]
        # One CPU: with two, a kernel that patches itself, as KVM does, now and then panics.
        argv += ["-cpu", "EPYC,+svm,+npt", "-m", "8G", "-serial", f"file:{folder / 'console'}"]
        argv += ["-kernel", built / "kernel", "-initrd", built / "initrd"]
        argv += ["-append", "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off"]
        for name, layout in (("root", "qcow2"), ("data", "raw"), ("pool", "raw")):
            argv += ["-drive", f"file={folder / name},format={layout},if=virtio,cache=unsafe,discard=unmap"]
        argv += [
            "-nic",
            f"user,model=virtio-net-pci,net=10.0.3.0/24,ipv6=off{forwards}",
            "-device",
            "virtio-rng-pci",
        ]
        with (folder / "qemu.log").open("w") as log:
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=log)
        until(
            lambda: self.process.poll() is not None or self.run("true").returncode == 0,
            "the lab answers",
            600,
        )
        assert self.process.poll() is None, (folder / "qemu.log").read_text() + (
            folder / "console"
        ).read_text()
        self.sh("modprobe -a kvm_amd zfs")

    def stop(self):
        """As a power cut would: what the lab has not written to its disks is lost."""
        self.process.kill()
        self.process.wait()

    def send_sources(self):
        packed = subprocess.check_output(["tar", "-c", *image.sources()], cwd=image.REPOSITORY)
        self.sh(f"tar -x -C {image.CHECKOUT}", input=packed)

    def run(self, command, **options):
        argv = ["ssh", "-Fnone", "-i", self._built / "key", "-p", str(self._login_port), "-oBatchMode=yes"]
        argv += [
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
            "-oLogLevel=ERROR",
            "-oConnectTimeout=20",
        ]
        argv += ["-oControlMaster=auto", f"-oControlPath={self._folder}/ssh", "-oControlPersist=60"]
        options.setdefault("input", b"")
        return subprocess.run([*argv, "root@127.0.0.1", command], capture_output=True, **options)

    def sh(self, command, **options):
        done = self.run(command, **options)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode().strip()

    def _make_data_disk(self):
        """With the images built out here: the lab would take an hour over them."""
        (seed := self._folder / "tree/images").mkdir(parents=True)
        subprocess.run(["cp", "-a", "--sparse=always", *build_images(), seed], check=True)
        subprocess.run(
            ["mke2fs", "-q", "-t", "ext4", "-L", "data", "-d", seed.parent, self._folder / "data", "20G"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        subprocess.run(["rm", "-r", seed.parent], check=True)


class LabHost(Host):
    """A server set up by `deploy/install --server`. The clients stay out here, where they are quick."""

    def __init__(self, lab, folder, variables):
        super().__init__(folder)
        self.lab = lab
        self.scheme = "http"
        self.bucket = variables["BOX_BUCKET"]
        self.settings = {
            **{
                name: value.replace("127.0.0.1", OUTSIDE)
                for name, value in variables.items()
                if name != "BOX_BUCKET"
            },
            "BOX_HOME": HOME,
            "BOX_CACHE": LAB_CACHE,
            "BOX_LISTEN": f"0.0.0.0:{lab.http_port}",
            "BOX_PLAIN_HTTP": "true",
            "BOX_SSH_LISTEN": f"0.0.0.0:{lab.ssh_port}",
            "BOX_PRUNE_INTERVAL": "never",
            "BOX_ARCHIVE_AFTER": "never",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def install(self):
        self.lab.sh(f"test -e {LAB_CACHE} || cp -al {IMAGES} {LAB_CACHE}")
        variables = shlex.join(f"{name}={value}" for name, value in self.settings.items())
        self.installer_said = self.lab.sh(
            f"env {variables} {image.CHECKOUT}/deploy/install --server --zfs tank/box --bucket {self.bucket}"
        )
        return self.start()

    def start(self):
        home = self.settings["BOX_HOME"]
        self.lab.sh(
            "systemctl start box; pid=$(systemctl show --value --property MainPID box); "
            f"until test {home}/service.json -nt /run/systemd/notify; "
            "do test -e /proc/$pid || exit; sleep 1; done"
        )
        self.url = f"{self.scheme}://127.0.0.1:{self.lab.http_port}"
        self.token = self.lab.sh(f"cat {home}/admin-token")
        self.env |= {"BOX_URL": self.url, "BOX_TOKEN": self.token}
        self.api = Client(local.Endpoint(self.url, self.token))
        # On one emulated CPU, what follows a start can hold up a TLS handshake for longer than clients wait.
        until(self._answers, "the service answers", 300)
        return self

    def _answers(self):
        with contextlib.suppress(errors.Unreachable):
            return self.api.status()

    def stop(self):
        self.lab.sh("systemctl stop box")

    def vms(self):
        return self.lab.sh("grep -l mem-pat[h] /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3; true").split()

    def lose(self):
        self.lab.sh("systemctl kill --signal KILL box; systemctl stop box")
        self.lab.sh(f"kill -KILL {' '.join(self.vms())} 2>/dev/null; rm -f {HOME}/service.json")
        until(lambda: not self.vms(), "the VMs have gone")

    def erase(self):
        self.lab.sh(f"rm -r {HOME} {LAB_CACHE} && cp -al {IMAGES} {LAB_CACHE}")
        until(
            lambda: self.lab.run("zfs destroy -r tank/box && zfs create tank/box").returncode == 0,
            "the pool is empty",
        )

    def close(self):
        log = self.lab.sh("journalctl --unit box --output cat --no-pager")
        print(log[-20_000:])
        assert "Traceback" not in log
