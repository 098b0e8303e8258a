"""Boots the VM as far as it can go without a box's disk, then serves the host for good."""

import asyncio
import encodings.idna  # noqa: F401 - loaded now, while this is the only root there is
import gc
import glob
import os
import resource
import subprocess
import time

from box_guest import devices, linux, network, reserves
from box_guest.agent import Agent
from box_guest.box import WaitingInit
from box_guest.port import Port

MODULES = ("virtio_console", "virtio_net", "virtio_balloon", "tcp_diag")
KERNEL_SETTINGS = {
    "/proc/sys/net/ipv4/ip_unprivileged_port_start": "0",
    "/proc/sys/net/ipv6/conf/eth0/disable_ipv6": "1",
    "/proc/sys/fs/inotify/max_user_watches": "524288",
    "/proc/sys/kernel/panic_on_oops": "1",
    # A freeze, and so every sleep and checkpoint, waits for several grace periods.
    "/sys/kernel/rcu_expedited": "1",
    # Those of Debian's defaults that allow more than the kernel's do.
    "/proc/sys/kernel/pid_max": "4194304",
    "/proc/sys/net/ipv4/conf/all/promote_secondaries": "1",
    "/proc/sys/net/ipv4/ping_group_range": "0 2147483647",
    "/proc/sys/vm/max_map_count": "1048576",
}


def prepare_machine() -> None:
    linux.mount("proc", "/proc", "proc")
    linux.mount("sysfs", "/sys", "sysfs")
    linux.mount("tmpfs", "/run", "tmpfs")
    subprocess.run(["/usr/sbin/modprobe", "-a", *MODULES], check=True)
    devices.prepare()
    for path, value in KERNEL_SETTINGS.items():
        with open(path, "w") as setting:
            setting.write(value)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 1048576))
    # The kernel hands its unknown command-line settings to process 1 as variables.
    network.configure(os.environ["BOX_ADDRESS"], os.environ["BOX_NETMASK"], os.environ["BOX_GATEWAY"])
    with open("/run/resolv.conf", "w") as resolver:
        resolver.write(f"nameserver {os.environ['BOX_GATEWAY']}\n")
    linux.mount("/run/resolv.conf", "/etc/resolv.conf", flags=linux.MS_BIND)


def open_port() -> int:
    while not (ports := glob.glob("/dev/vport*")):
        time.sleep(0.01)
    return os.open(ports[0], os.O_RDWR | os.O_NONBLOCK)


async def serve(waiting_init: WaitingInit) -> None:
    reserves.prepare()
    agent = Agent(waiting_init)
    Port(open_port(), agent.on_open, agent.on_link_lost)
    gc.freeze()
    # The agent must still answer when the box has used up its memory.
    linux.lock_used_memory()
    await devices.watch()


if __name__ == "__main__":
    prepare_machine()
    asyncio.run(serve(WaitingInit()))
