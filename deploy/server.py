"""The part of `deploy/install --server` that needs root. Reads the installer's environment as input."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from box_app.config.settings import load
from box_client import paths
from box_client.errors import Invalid

BOX = Path(sys.executable).with_name("box")
SETTINGS = Path("/etc/box/environment")
UNIT = Path("/etc/systemd/system/box.service")
VMS_UNIT = UNIT.with_name("box-vms.service")
COMMAND = Path("/usr/local/bin/box")
UDEV_RULES = Path("/etc/udev/rules.d/59-box.rules")
DEFAULTS = {
    "BOX_HOME": "/var/lib/box",
    "BOX_CACHE": "/var/cache/box",
    "BOX_CGROUP": f"/sys/fs/cgroup/system.slice/{VMS_UNIT.name}",
}
CLIENT_ONLY = ("BOX_URL", "BOX_TOKEN")
PATHS = ("BOX_HOME", "BOX_BUCKET", "BOX_CACHE", "BOX_TLS_CERT", "BOX_TLS_KEY")
START_DEADLINE = 300
REFUSED = (
    "deploy/install: the service was not set up. Mend what failed above, and run this again. "
    "A setting goes before the command: NAME=VALUE deploy/install --server"
)
UNTOUCHED = "\nA service that is running has been left running. Do this before it next restarts."
NOT_STARTED = "deploy/install: the service did not start. `journalctl -u box` has its log."
WITHOUT_FLEET = (
    "\nIf this host could not join the fleet, you can run it alone meanwhile: "
    "BOX_FLEET= deploy/install --server"
)

# A guest's disk is hostile: nothing on the host may look for file systems, RAID or LVM on it.
RULES = """\
KERNEL=="zd*", SUBSYSTEM=="block", ACTION!="remove", \
PROGRAM=="zvol_id $devnode", RESULT=="{dataset}/home-*", \
ENV{{UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG}}="1", ENV{{DM_UDEV_DISABLE_OTHER_RULES_FLAG}}="1", \
ENV{{UDISKS_IGNORE}}="1", OPTIONS:="nowatch"
"""
# For root, the command knows the server's settings. Anyone else uses `box login`.
WRAPPER = """\
#!/bin/sh
if [ -z "${{BOX_HOME:-}}" ] && [ -r {settings} ]; then set -a; . {settings}; set +a; fi
exec {box} "$@"
"""


def main(dataset: str, bucket: str) -> None:
    given = dict(os.fsdecode(pair).partition("=")[::2] for pair in sys.stdin.buffer.read().split(b"\0"))
    settings = DEFAULTS | read_settings()
    settings |= {
        name: in_full(name, value, Path(given.get("OLDPWD", ".")))
        for name, value in (given | ({"BOX_BUCKET": bucket} if bucket else {})).items()
        if re.fullmatch(r"(BOX|AWS)_\w+", name) and name not in CLIENT_ONLY
    }
    # Written down, so that a server whose KVM is gone after a reboot stays down instead of emulating.
    settings["BOX_ACCELERATOR"] = settings.get("BOX_ACCELERATOR", "").strip() or "kvm"
    if is_in_fleet := bool(settings.get("BOX_FLEET", "").strip()):
        require_fit_for_fleet(settings)
    if dataset:
        settings["BOX_ZFS_DATASET"] = dataset
        if shutil.which("zfs"):
            subprocess.run(
                ["zfs", "create", "-p", "-o", "canmount=off", "--", dataset]
            )  # If it fails, doctor says why.
    # Before doctor, which looks at its cgroup.
    shutil.copyfile(Path(__file__).with_name(VMS_UNIT.name), VMS_UNIT)
    for step in (["daemon-reload"], ["start", VMS_UNIT.name]):
        subprocess.run(["systemctl", *step], check=True)
    env = {"PATH": os.environ["PATH"], **settings}
    if subprocess.run([BOX, "doctor"], env=env).returncode != 0:
        sys.exit(REFUSED + (UNTOUCHED if UNIT.exists() else ""))

    SETTINGS.parent.mkdir(mode=0o700, exist_ok=True)
    SETTINGS.touch(0o600)
    SETTINGS.chmod(0o600)  # An administrator may have made it.
    SETTINGS.write_text("".join(f'{name}="{escaped(value)}"\n' for name, value in sorted(settings.items())))
    UNIT.write_text(
        Path(__file__).with_name(UNIT.name).read_text().replace("@BOX@", str(BOX).replace("%", "%%"))
    )
    COMMAND.unlink(missing_ok=True)
    COMMAND.write_text(WRAPPER.format(settings=SETTINGS, box=shlex.quote(str(BOX))))
    COMMAND.chmod(0o755)
    if settings.get("BOX_ZFS_DATASET"):
        UDEV_RULES.write_text(RULES.format(dataset=settings["BOX_ZFS_DATASET"]))
        subprocess.run(["udevadm", "control", "--reload"], check=True)
    started_at = time.time()
    for step in (["daemon-reload"], ["enable", "--quiet", "box"], ["restart", "box"]):
        subprocess.run(["systemctl", *step], check=True)
    if not comes_to_serve(Path(settings["BOX_HOME"])):
        show_log(started_at)
        sys.exit(NOT_STARTED + (WITHOUT_FLEET if is_in_fleet else ""))
    print(f"The service is running. Its settings are in {SETTINGS}. Try: sudo box status")


def require_fit_for_fleet(settings: dict[str, str]) -> None:
    if not settings["BOX_FLEET"].isprintable():  # It would not come back from the file as it went in.
        sys.exit("deploy/install: BOX_FLEET has a character that cannot be printed. Write it as %XX.")
    os.environ["BOX_HOME"] = settings["BOX_HOME"]  # Its config.toml may name the bucket.
    try:
        chosen = load({"bucket": settings.get("BOX_BUCKET"), "fleet": settings["BOX_FLEET"]})
    except Invalid as error:
        sys.exit(f"deploy/install: {error}")
    if chosen.has_bucket_in_home:
        sys.exit(
            "deploy/install: a fleet needs a bucket that all its hosts reach. "
            "Add --bucket s3://BUCKET/PREFIX."
        )


def in_full(name: str, value: str, typed_in: Path) -> str:
    """The service does not start in the folder where a path was typed."""
    if name not in PATHS or not value.strip() or "://" in value:
        return value
    try:
        return str(paths.parse(value.strip(), typed_in))
    except Invalid as error:
        sys.exit(f"deploy/install: {name}: {error}")


def read_settings() -> dict[str, str]:
    """What an earlier install, or the administrator, put there stays unless it is given again."""
    text = SETTINGS.read_text("utf-8-sig") if SETTINGS.exists() else ""
    return {name: unquoted(value) for name, value in re.findall(r"(?m)^\s*(\w+)[ \t]*=[ \t]*(.*?)\s*$", text)}


def unquoted(value: str) -> str:
    """As systemd reads it."""
    if len(value) > 1 and value[0] == value[-1] == "'":
        return value[1:-1]
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r'\\([\\"$`])', r"\1", value[1:-1])
    return re.sub(r"\\(.)", r"\1", value)


def escaped(value: str) -> str:
    """Between double quotes, systemd and the shell read these alike."""
    return re.sub(r'([\\"$`])', r"\\\1", value)


def comes_to_serve(home: Path) -> bool:
    deadline = time.monotonic() + START_DEADLINE
    while not (home / "service.json").exists():
        has_failed = subprocess.run(["systemctl", "is-active", "--quiet", "box"]).returncode != 0
        if has_failed or time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def show_log(since: float) -> None:
    """Only the service's own lines: systemd's, one for each process that is left, would bury them."""
    subprocess.run(["journalctl", "--sync"])
    own = ["--unit", "box", "--identifier", BOX.name, "--since", f"@{int(since)}"]
    subprocess.run(["journalctl", *own, "--lines", "10", "--no-pager", "--output", "cat"])


if __name__ == "__main__":
    main(*sys.argv[1:])
