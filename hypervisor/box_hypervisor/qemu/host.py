"""The QEMU and the CPU that this host has."""

import hashlib
import os
import platform
import re
import select
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from box_hypervisor.driver import Accelerator
from box_hypervisor.errors import HypervisorError

PROGRAM = "qemu-system-x86_64"
OLDEST_VERSION = (7, 2)
FIRMWARE = "qboot.rom"
# What any program may need to start, a script that stands in for QEMU included.
SYSTEM_PARTS = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
PROBE_DEADLINE = 60


@dataclass(frozen=True)
class Host:
    program: str
    version: str
    firmware: Path
    firmware_digest: str
    parts: tuple[str, ...]  # The files and folders that it runs from.
    accelerator: Accelerator
    cpu: str
    tsc_khz: int


def probe() -> Host:
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        raise HypervisorError("The service needs Linux on x86-64. The `box` command alone runs anywhere.")
    program = shutil.which(PROGRAM)
    if program is None:
        raise HypervisorError(f"QEMU is not installed: {PROGRAM} is not on PATH. Run deploy/install.")
    version = _ask(program, "--version").partition("\n")[0]
    number = re.search(r"version (\d+)\.(\d+)", version)
    if not number or (int(number[1]), int(number[2])) < OLDEST_VERSION:
        raise HypervisorError(f"Box needs QEMU 7.2 or later, and {program} is {version!r}. Upgrade it.")
    candidates = (Path(folder, FIRMWARE) for folder in _ask(program, "-L", "help").splitlines())
    firmware = next((path for path in candidates if path.is_file()), None)
    if firmware is None:
        raise HypervisorError(
            f"QEMU's {FIRMWARE} is missing. Install qemu-system-data, or run deploy/install."
        )
    cpu = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text().partition("\n\n")[0]))
    accelerator = choose_accelerator(cpu["flags"].split())
    return Host(
        program=os.path.abspath(program),
        version=version,
        firmware=firmware.resolve(),
        parts=_parts(program, firmware),
        firmware_digest=hashlib.sha256(firmware.read_bytes()).hexdigest(),
        accelerator=accelerator,
        # An emulated guest sees the host's clock rate but none of its features.
        cpu=cpu["model name"] + (f" {cpu['flags']}" if accelerator == "kvm" else ""),
        # Unlike "cpu MHz", this does not follow frequency scaling.
        tsc_khz=round(float(cpu["bogomips"]) * 500),
    )


def choose_accelerator(cpu_flags: list[str], device: str = "/dev/kvm") -> Accelerator:
    # The flags come first: some hosts have a /dev/kvm that is not hardware virtualisation.
    if not {"vmx", "svm"} & set(cpu_flags):
        return "tcg"
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError:
        return "tcg"
    return "kvm"


def _parts(program: str, firmware: Path) -> tuple[str, ...]:
    """QEMU may be installed anywhere, so one with no machine is started to see what it loads."""
    argv = [program, "-nodefaults", "-no-user-config", "-display", "none", "-M", "none", "-accel", "tcg"]
    with subprocess.Popen(
        [*argv, "-qmp", "stdio"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={},
    ) as qemu:
        try:
            assert qemu.stdout
            if not (select.select([qemu.stdout], [], [], PROBE_DEADLINE)[0] and qemu.stdout.read(1)):
                raise HypervisorError(f"{program} does not start. Reinstall QEMU with deploy/install.")
            mappings = Path(f"/proc/{qemu.pid}/maps").read_text()
        finally:
            qemu.kill()
    loaded = {Path(path) for path in re.findall(r"(?m)^\S+ r-xp \S+ \S+ \d+ +(/.*)$", mappings)}
    wanted = {
        *map(Path, SYSTEM_PARTS),
        *(Path(program).resolve(), firmware.parent.resolve(), firmware.resolve().parent),
        # Libraries are found by way of links that lie beside them.
        *(path.parent if ".so" in path.suffixes else path for path in loaded),
    }
    return tuple(sorted(str(path) for path in wanted if path.exists() and wanted.isdisjoint(path.parents)))


def _ask(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=PROBE_DEADLINE, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise HypervisorError(f"QEMU does not run: {error} Reinstall it with deploy/install.") from None
