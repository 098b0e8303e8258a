"""The lab's root disk: Debian with OpenZFS, QEMU and an installed Box. Built once, as root."""

import os
import shutil
import subprocess
from pathlib import Path

from box_images import cache, debian, mirrors
from tests.support.host import CACHE

REPOSITORY = Path(__file__).parents[2]
CHECKOUT = "/opt/box"
SUITE = "bookworm"
PACKAGES = (
    *(
        "linux-image-cloud-amd64",
        "linux-headers-cloud-amd64",
        "initramfs-tools",
        "systemd-sysv",
        "udev",
        "kmod",
    ),
    *(
        "zfs-dkms",
        "zfsutils-linux",
        "python3-pyzfs",
        "python3-venv",
        "openssh-server",
        "iproute2",
        "procps",
        "rsync",
    ),
    *(
        "qemu-system-x86",
        "qemu-utils",
        "nftables",
        "mmdebstrap",
        "e2fsprogs",
        "fakeroot",
        "uidmap",
        "ca-certificates",
    ),
)
SETUP = f"""
set -e
cd {CHECKOUT}
deploy/install
.venv/bin/pip install --quiet -c constraints.txt pytest pytest-asyncio pytest-timeout
mkdir -m 700 -p /root/.ssh
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/key
cp /root/.ssh/key.pub /root/.ssh/authorized_keys
echo lab > /etc/hostname
cat > /etc/systemd/network/lab.network <<END
[Match]
Type=ether
[Network]
Address=10.0.3.15/24
Gateway=10.0.3.2
END
systemctl --quiet enable systemd-networkd
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
systemctl --quiet mask systemd-networkd-wait-online.service
echo 'LABEL=data /srv ext4 defaults' > /etc/fstab
apt-get -qq update
echo 'nameserver 10.0.3.3' > /etc/resolv.conf
"""


def sources():
    folders = ("app", "cli", "deploy", "hypervisor", "images", "storage", "tests")
    paths = [
        *REPOSITORY.glob("[A-Za-z]*"),
        *(path for name in folders for path in (REPOSITORY / name).rglob("*")),
    ]
    return [str(path.relative_to(REPOSITORY)) for path in paths if path.is_file() and path.suffix != ".pyc"]


def build():
    """Returns a folder with `root`, `kernel`, `initrd` and `key`."""
    # Compiling ZFS takes minutes, so it is cached apart from Box's own dependencies.
    system = cache.entry(CACHE, "lab-system", f"{SUITE} {PACKAGES}", _bootstrap)
    pins = ("pyproject.toml", "constraints.txt", "deploy/xterm/package-lock.json")
    pinned = [(REPOSITORY / name).read_text() for name in pins]
    return cache.entry(
        CACHE, "lab", f"{system.name} {SETUP} {pinned}", lambda folder: _install(system, folder)
    )


def _bootstrap(folder):
    mirror = mirrors.discover().debian
    argv = [
        "mmdebstrap",
        "--quiet",
        "--variant=minbase",
        "--components=main,contrib",
        f"--keyring={debian.KEYRING}",
    ]
    argv += ['--aptopt=Acquire::Check-Valid-Until "false"', f"--include={','.join(PACKAGES)}"]
    argv += [SUITE, folder / "root.tar", *([mirror] if mirror else [])]
    # Nothing reads ZFS's debugging information, which is slow to make.
    subprocess.run(argv, env={**os.environ, "KCFLAGS": "-g0"}, check=True)


def _install(system, folder):
    tree, found = folder / "tree", mirrors.discover()
    tree.mkdir()
    subprocess.run(["tar", "-xpf", system / "root.tar", "-C", tree, "--numeric-owner"], check=True)
    for name in sources():
        (target := tree / CHECKOUT[1:] / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, target)
    # The lab installs from this machine's mirrors, as its boxes do.
    for name in ("etc/hosts", "etc/resolv.conf"):
        shutil.copy(f"/{name}", tree / name)
    with (tree / "etc/ssl/certs/ca-certificates.crt").open("a") as bundle:
        bundle.write(found.private_authorities)
    env = {
        "PATH": "/usr/sbin:/usr/bin",
        "PIP_INDEX_URL": found.pip_indexes[0],
        "PIP_CERT": "/etc/ssl/certs/ca-certificates.crt",
        "NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
        **({"npm_config_registry": found.npm} if found.npm else {}),
    }
    subprocess.run(["chroot", tree, "sh", "-c", SETUP], env=env, check=True)
    for name, pattern in (
        ("kernel", "boot/vmlinuz-*"),
        ("initrd", "boot/initrd.img-*"),
        ("key", "root/.ssh/key"),
    ):
        shutil.copy(next(tree.glob(pattern)), folder / name)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", tree, folder / "root", "8G"], check=True)
    shutil.rmtree(tree)


if __name__ == "__main__":
    build()
