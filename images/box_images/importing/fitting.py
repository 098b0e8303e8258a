"""The little that a container's files need to be a box's."""

import shlex
from pathlib import Path

import certifi

from box_images.importing.tree import Node, Tree

# What a container's runtime would supply. The agent writes the files, unless it finds them there.
LEFT_OUT = (
    "dev",
    "lost+found",
    ".dockerenv",
    "etc/hostname",
    "etc/hosts",
    "etc/resolv.conf",
    "etc/machine-id",
)
FOLDERS = {"tmp": 0o1777, "root": 0o700, "workspace": 0o755}
# SFTP serves nobody who is missing from these.
ROOT_LINES = {"etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
# Tells the agent that the file is the user's: Debian 13's sources would break any other system.
OWN_APT_SOURCES = f"{'0' * 64}  /etc/apt/sources.list.d/debian.list\n".encode()
BOX_PROGRAMS = "/.box/bin"


def fit(root: Tree, env: dict[str, str]) -> dict[str, str]:
    """Returns the variables for the image's boxes."""
    for path in LEFT_OUT:
        root.remove(path)
    if _has_busybox_init(root):  # It would start logins on terminals that a box lacks, and never power off.
        root.remove("sbin/init")
    for path, mode in FOLDERS.items():
        if not root.find(path, follow=False):
            root.put(path, Node(mode=mode))
    for path, line in ROOT_LINES.items():
        present = file.read() if (file := root.open(path)) else b""
        if not any(row.split(b":")[2:3] == [b"0"] for row in present.splitlines()):
            root.write(path, line + present)
    if not root.find(BUNDLE):
        root.write(BUNDLE, Path(certifi.where()).read_bytes())
    root.write("var/lib/box/written", OWN_APT_SOURCES)
    if "PATH" not in env:
        return env
    search_path = f"{env['PATH']}:{BOX_PROGRAMS}"
    # Most systems' login shells set a PATH of their own first.
    root.write("etc/profile.d/box-image.sh", f"export PATH={shlex.quote(search_path)}\n".encode())
    return env | {"PATH": search_path}


def _has_busybox_init(root: Tree) -> bool:
    init = root.find("sbin/init")
    return init is not None and init in map(root.find, ("bin/busybox", "usr/bin/busybox", "sbin/busybox"))
