"""`box doctor`: whether this host can run boxes, and what to do if not."""

import asyncio
import getpass
import os
import shutil
from collections.abc import Awaitable, Callable
from typing import Literal

import psutil
from msgspec import Struct

from box_app.config import settings, tls
from box_app.daemon import fleet_check
from box_app.facade.statuses import EMULATION_WARNING, NO_BACKUP_WARNING, ONE_HOST_WARNING, PLAIN_HTTP_WARNING
from box_app.host import accelerator, rights
from box_app.replication import archives
from box_client.errors import BoxError
from box_client.units import format_size
from box_hypervisor import injection
from box_hypervisor.cgroups import Cgroups
from box_hypervisor.errors import HypervisorError
from box_hypervisor.jail import View
from box_hypervisor.launcher import Launcher
from box_hypervisor.qemu import host
from box_images import mirrors
from box_images.programs import SEARCH_PATH
from box_storage.buckets.location import nearest_existing
from box_storage.buckets.versioning import versioning_of
from box_storage.errors import StorageError
from box_storage.volumes import zfs

PROGRAMS = ("qemu-img", "nft", "mmdebstrap", "mke2fs", "resize2fs", "tar", "ssh", "ssh-keygen")
PROGRAMS_WITHOUT_ROOT = ("fakeroot", "newuidmap")
MAY_NOT_TRACE = (
    "The service may not trace its VMs, which is how it maps and saves their RAM. "
    "kernel.yama.ptrace_scope must be below 3, and a container needs the capability SYS_PTRACE."
)
COMFORTABLE_DISK = 5 << 30
BUCKET_DEADLINE = 30

Result = Literal["ok", "warning", "failed"]
Outcome = tuple[Result, str]


class Finding(Struct):
    check: str
    result: Result
    detail: str


def examine() -> list[Finding]:
    checks: dict[str, Callable[[], Awaitable[Outcome]]] = {
        "settings": _settings,
        "qemu": _qemu,
        "accelerator": _accelerator,
        "http": _http,
        "programs": _programs,
        "rights": _rights,
        "network": _network,
        "jail": _jail,
        "limits": _limits,
        "mirrors": _mirrors,
        "disk": _disk,
        "volumes": _volumes,
        "bucket": _bucket,
        "fleet": _fleet,
    }

    async def run(name: str) -> Finding:
        try:
            return Finding(name, *await checks[name]())
        except (BoxError, HypervisorError, StorageError, OSError) as error:
            return Finding(name, "failed", str(error))

    return [asyncio.run(run(name)) for name in checks]


async def _settings() -> Outcome:
    home = settings.load({}).home
    unknown = settings.unknown_variables()
    return ("warning", " ".join(unknown)) if unknown else ("ok", f"BOX_HOME is {home}")


async def _qemu() -> Outcome:
    return "ok", host.probe().version


async def _accelerator() -> Outcome:
    found, why_not_kvm = accelerator.choose(settings.load({}))
    if found.accelerator == "kvm":
        return "ok", "KVM"
    return "warning", f"{EMULATION_WARNING} {why_not_kvm}"


async def _http() -> Outcome:
    chosen = settings.load({})
    if tls.context_for(chosen):
        return "ok", f"TLS, with {chosen.tls_cert}"
    if not chosen.listen.is_exposed:
        return "ok", "on loopback only"
    if chosen.domain.scheme == "https":
        return "ok", "plain, behind a proxy"
    return "warning", PLAIN_HTTP_WARNING


async def _programs() -> Outcome:
    needed = PROGRAMS + (PROGRAMS_WITHOUT_ROOT if os.geteuid() else ())
    if missing := [name for name in needed if not shutil.which(name, path=SEARCH_PATH)]:
        return "failed", f"Not installed: {', '.join(missing)}. Run deploy/install."
    return "ok", "all installed"


async def _rights() -> Outcome:
    if os.geteuid() == 0:
        return "ok", "root"
    if changes := rights.changes_needed(getpass.getuser(), os.geteuid()):
        return "failed", ". ".join(changes)
    return "ok", "you may use user namespaces and tap devices"


async def _network() -> Outcome:
    launcher = Launcher()
    try:
        await launcher.check()
    except HypervisorError as error:
        needs = "Box needs nft, access to /dev/net/tun and, unless it runs as root, user namespaces."
        return "failed", str(error).replace("Run `box doctor`.", needs)
    finally:
        await launcher.close()
    return "ok", "a box can have a network namespace"


async def _jail() -> Outcome:
    launcher, found = Launcher(), host.probe()
    try:
        argv = [os.path.realpath(found.program), "-nodefaults", "-display", "none", "-M", "none"]
        async with launcher.trying_jail(View(programs=found.parts), argv) as pid:
            with injection.traced(pid):
                pass
    except HypervisorError as error:
        return "failed", f"{error} The jail needs Linux 5.12 or later, and leave to mount in a namespace."
    except PermissionError:
        return "failed", MAY_NOT_TRACE
    finally:
        await launcher.close()
    return "ok", "QEMU runs with no privileges, as " + ("you" if os.geteuid() else "a user other than root")


async def _limits() -> Outcome:
    unlimited = "VMs have no cgroup limits on memory, CPU and threads."
    if (cgroup := settings.load({}).cgroup) is None:
        return (
            "warning",
            f"{unlimited} Set BOX_CGROUP to a delegated cgroup, as deploy/install --server does.",
        )
    try:
        Cgroups(cgroup).check()
    except HypervisorError as error:
        return "warning", f"{unlimited} {error}"
    return "ok", f"each VM has a cgroup in {cgroup}"


async def _mirrors() -> Outcome:
    found = await asyncio.to_thread(mirrors.discover)
    named = {"apt": found.debian, "pip": " ".join(found.pip_indexes), "npm": found.npm}
    return "ok", "; ".join(f"{name}: {url or 'its default'}" for name, url in named.items())


async def _disk() -> Outcome:
    home = nearest_existing(settings.load({}).home)
    if not (home.is_dir() and os.access(home, os.W_OK)):
        return "failed", f"{home} is not a folder that you can write to. Set BOX_HOME."
    free = shutil.disk_usage(home).free
    return "ok" if free >= COMFORTABLE_DISK else "warning", f"{format_size(free)} free for BOX_HOME"


async def _volumes() -> Outcome:
    chosen = settings.load({})
    if chosen.zfs_dataset:
        zfs.check(chosen.zfs_dataset)
    home = nearest_existing(chosen.home).resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if home.is_relative_to(each.mountpoint)]
    # Of several at one place, the last hides the others.
    if mounts and max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype == "zfs":
        return (
            "warning",
            "BOX_HOME holds RAM files, which ZFS caches twice and maps slowly. Put it on ext4 or XFS.",
        )
    return "ok", f"zvols under {chosen.zfs_dataset}" if chosen.zfs_dataset else "qcow2 files in BOX_HOME"


async def _bucket() -> Outcome:
    chosen = settings.load({})
    location = chosen.bucket
    if chosen.home.exists() or location.folder != chosen.home / "bucket":
        bucket = location.open()
        try:
            async with asyncio.timeout(BUCKET_DEADLINE):
                fences_hosts = await archives.examine(chosen, bucket)
                versioning = await versioning_of(bucket)
        except TimeoutError:
            return "failed", f"{location.url} did not answer in {BUCKET_DEADLINE} s."
        finally:
            await bucket.close()
        if chosen.fleet and not fences_hosts:
            return "failed", "The bucket ignores conditional writes, so a fleet cannot use it."
        warnings = [] if fences_hosts else [ONE_HOST_WARNING]
        if versioning and versioning.days is None:
            warnings.append(versioning.advice(location.endpoint))
        if warnings:
            return "warning", " ".join(warnings)
        if location.is_apart_from(nearest_existing(chosen.home)):
            return "ok", location.url
    return "warning", NO_BACKUP_WARNING


async def _fleet() -> Outcome:
    return await fleet_check.check(settings.load({}))
