"""The QEMU and the CPU that this host has."""

import contextlib
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from box_hypervisor.driver import Accelerator
from box_hypervisor.errors import HypervisorError, NoKvm

PROGRAM = "qemu-system-x86_64"
OLDEST_VERSION = (7, 2)
FIRMWARE = "qboot.rom"
# What any program may need to start, a script that stands in for QEMU included.
SYSTEM_PARTS = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
CPU_INFO = Path("/proc/cpuinfo")
PROBE_DEADLINE = 60


@dataclass(frozen=True)
class Platform:
    """What decides the hardware that a guest sees."""

    version: str
    firmware_digest: str
    accelerator: Accelerator
    cpu: str
    cpu_flags: str
    features: tuple[str, ...]  # Those of a guest's CPU, by QEMU's names.
    nesting_features: tuple[str, ...]  # Those that KVM would add, to let it run VMs of its own.


@dataclass(frozen=True)
class Host(Platform):
    program: str
    firmware: Path
    parts: tuple[str, ...]  # The files and folders that it runs from.
    tsc_khz: int


def probe(accelerator: Accelerator = "tcg") -> Host:
    """Never falls back to another accelerator."""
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
    cpu = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", CPU_INFO.read_text().partition("\n\n")[0]))
    if accelerator == "kvm":
        require_kvm(cpu["flags"].split())
    mappings, features, without_nesting = _start_empty(program, accelerator)
    nesting = features - without_nesting if accelerator == "kvm" else set()
    return Host(
        program=os.path.abspath(program),
        version=version,
        firmware=firmware.resolve(),
        parts=_parts(program, firmware, mappings),
        firmware_digest=hashlib.sha256(firmware.read_bytes()).hexdigest(),
        accelerator=accelerator,
        cpu=cpu["model name"],
        cpu_flags=cpu["flags"],
        features=tuple(sorted(features - nesting)),
        nesting_features=tuple(sorted(nesting)),
        # Unlike "cpu MHz", this does not follow frequency scaling.
        tsc_khz=round(float(cpu["bogomips"]) * 500),
    )


def require_kvm(cpu_flags: list[str], device: str = "/dev/kvm") -> None:
    # The flags come first: some hosts have a /dev/kvm that is not hardware virtualisation.
    if not {"vmx", "svm"} & set(cpu_flags):
        raise NoKvm(
            "The CPU has neither vmx nor svm. Turn on virtualisation in the firmware, "
            "or nested virtualisation if this host is a VM."
        )
    try:
        os.close(os.open(device, os.O_RDWR))
    except PermissionError:
        raise NoKvm(
            f"You may not open {device}. Run `sudo usermod -aG kvm $USER`, and log in again."
        ) from None
    except OSError as error:
        module = "kvm_intel" if "vmx" in cpu_flags else "kvm_amd"
        raise NoKvm(f"{device} does not open: {error.strerror}. Run `sudo modprobe {module}`.") from None


def _start_empty(program: str, accelerator: Accelerator) -> tuple[str, set[str], set[str]]:
    """Returns the mappings of a QEMU with no machine, and its CPU's features with and without nesting."""
    argv = [program, "-nodefaults", "-no-user-config", "-display", "none", "-M", "none", "-qmp", "stdio"]
    # Under KVM, max is the same model as host.
    models = {"all": {"name": "max"}, "plain": {"name": "max", "props": {"vmx": False, "svm": False}}}
    commands: list[dict[str, object]] = [{"execute": "qmp_capabilities"}]
    commands += [
        {"execute": "query-cpu-model-expansion", "arguments": {"type": "static", "model": model}, "id": name}
        for name, model in models.items()
    ]
    features: dict[str, set[str]] = {}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*argv, "-accel", accelerator], stdin=pipe, stdout=pipe, stderr=pipe, env={}
    ) as qemu:
        assert qemu.stdin and qemu.stdout and qemu.stderr
        (deadline := threading.Timer(PROBE_DEADLINE, qemu.kill)).start()
        try:
            with contextlib.suppress(BrokenPipeError):
                os.write(qemu.stdin.fileno(), "".join(f"{json.dumps(each)}\n" for each in commands).encode())
            for answer in map(json.loads, qemu.stdout):
                if "error" in answer:
                    raise HypervisorError(f"{program} does not describe its CPU: {answer['error']['desc']}")
                if "id" in answer:
                    properties = answer["return"]["model"]["props"]
                    features[answer["id"]] = {name for name, value in properties.items() if value is True}
                if len(features) == len(models):
                    return Path(f"/proc/{qemu.pid}/maps").read_text(), features["all"], features["plain"]
        finally:
            deadline.cancel()
            qemu.kill()
        said = " ".join(qemu.stderr.read(1000).decode(errors="replace").split()) or "nothing"
    if accelerator == "kvm":
        raise NoKvm(f"QEMU cannot use it, and said: {said}.")
    raise HypervisorError(f"{program} does not start, and said: {said}. Reinstall QEMU with deploy/install.")


def _parts(program: str, firmware: Path, mappings: str) -> tuple[str, ...]:
    """QEMU may be installed anywhere, so these are found from what a running one has loaded."""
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
