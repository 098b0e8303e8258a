"""What people expect of any Debian machine: variables in its shells, its devices and its kernel."""

import pytest

from tests.support.waiting import until

PATH = "/opt/it's here:/usr/bin:/bin"
SHOW = 'echo "[$PATH|$NOTE]"'
NOTE = "a 'b' $(c)\nd"

# Opens each device without privilege, and a socket as `ping` does.
OPEN_DEVICES = """python3 -c '
import socket
for device in "/dev/fuse", "/dev/net/tun":
    open(device, "r+b", buffering=0)
socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
'"""


@pytest.mark.heavy(seconds=25)
def test_a_boxs_variables_hold_in_every_kind_of_shell(host, new_box):
    box = new_box(env={"PATH": PATH, "NOTE": NOTE, "not.a-name": "1"})

    def shown(*command, **fields):
        result = host.run(box, [*command, "-c", SHOW], **fields)
        assert result.stderr == ""
        return result.stdout.strip()

    for shell in ("bash", "bash -l", "sh -l", "sudo su -", "sudo su - agent", "env -i HOME=/tmp bash -l"):
        assert shown(*shell.split()) == f"[{PATH}|{NOTE}]", shell
    login = host.ssh(box, "", options=["-tt"], input=f"{SHOW}; exit\n").stdout
    assert f"[{PATH}|{NOTE}]" in login
    assert shown("bash", "-l", env={"PATH": "/bin", "NOTE": ""}) == "[/bin|]"
    assert shown("sudo", "su", "-", "daemon", "-s", "/bin/sh").endswith("|]")

    host.sh(box, "echo 'PATH=$PATH:/mine' | sudo tee /etc/profile.d/10-mine.sh")
    host.cli("set", box, "--env", "PATH=/usr/bin", "--unset", "NOTE")
    assert shown("bash", "-l") == shown("sudo", "su", "-") == "[/usr/bin:/mine|]"

    # As on a disk from an import that wrote its image's PATH there.
    host.sh(box, "echo export PATH=/bin:/.box/bin | sudo tee /etc/profile.d/box-image.sh")
    host.sh(
        box, "echo '# mine\ndummy\nno-such-module' | sudo install -D /dev/stdin /etc/modules-load.d/a.conf"
    )
    host.api.restart(box)
    assert shown("bash", "-l") == "[/usr/bin:/mine|]"
    assert host.sh(box, "grep -c ^dummy /proc/modules") == "1"


def test_devices_have_debians_modes_and_load_their_modules(host, shared):
    host.sh(shared, OPEN_DEVICES)
    assert host.sh(shared, "stat -c '%a %G' /dev/vdb /dev/loop-control /dev/mapper/control").splitlines() == [
        "660 disk",
        "660 disk",
        "600 root",
    ]
    loop = host.sh(shared, "sudo losetup --find")
    until(lambda: host.sh(shared, f"stat -c '%a %G' {loop}") == "660 disk", "the new device has its mode")
    host.sh(shared, "cd /lib/modules/$(uname -r) && test -f $(grep -o '^[^:]*/overlay.ko[^:]*' modules.dep)")


def test_kernel_settings_and_mounts_allow_what_debians_do(host, shared):
    assert host.sh(shared, "/sbin/sysctl -n vm.max_map_count kernel.pid_max").split() == [
        "1048576",
        "4194304",
    ]
    assert host.sh(shared, "findmnt -no PROPAGATION /; findmnt -no FSTYPE /dev/mqueue") == "shared\nmqueue"
    assert host.sh(shared, "unshare -Urpfn --mount-proc id -u") == "0"


@pytest.mark.heavy(seconds=70)
def test_the_user_mounts_with_fuse_and_root_loads_a_module(host, box):
    install = "apt-get -q update && apt-get -qy install --no-install-recommends fuse3 bindfs kmod"
    host.sh(box, install, user="root")
    assert host.sh(box, "mkdir a b; echo seen > a/file; bindfs --no-allow-other a b; cat b/file") == "seen"
    assert "br_netfilter" in host.sh(box, "sudo modprobe br_netfilter && lsmod")
