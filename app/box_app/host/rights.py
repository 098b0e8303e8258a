"""What a host must allow a user who is not root, and the change that allows it."""

import os
import re
from pathlib import Path

NAMESPACE_SWITCHES = {
    "user.max_user_namespaces": ("0", "15000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}
IDS_FOR_A_BUILD = 65536


def changes_needed(user: str, uid: int, root: Path = Path("/")) -> list[str]:
    """Each is a cause and a command."""
    changes = [
        "User namespaces are off: "
        f"echo {name}={wanted} | sudo tee -a /etc/sysctl.d/60-box.conf; sudo sysctl --system"
        for name, (off, wanted) in NAMESPACE_SWITCHES.items()
        if _read(root / "proc/sys" / name.replace(".", "/")).strip() == off
    ]
    if not (tun := root / "dev/net/tun").exists():
        changes.append("There is no /dev/net/tun: sudo modprobe tun")
    elif not os.access(tun, os.R_OK | os.W_OK):
        changes.append("You may not open /dev/net/tun: sudo chmod 666 /dev/net/tun")
    for kind in ("uid", "gid"):
        ranges = re.findall(r"(?m)^([^:\n]+):(\d+):(\d+)$", _read(root / f"etc/sub{kind}"))
        if not any(owner in (user, str(uid)) and int(size) >= IDS_FOR_A_BUILD for owner, _, size in ranges):
            first = max((int(start) + int(size) for _, start, size in ranges), default=100_000)
            changes.append(
                f"Building images needs a range in /etc/sub{kind}: "
                f"sudo usermod --add-sub{kind}s {first}-{first + IDS_FOR_A_BUILD - 1} {user}"
            )
    return changes


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
