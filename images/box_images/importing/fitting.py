"""The little that a container's files need to be a box's."""

import posixpath
from pathlib import Path

import certifi
from msgspec.structs import replace

from box_images.importing import accounts
from box_images.importing.configuration import Configuration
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
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
# Tells the agent that the file is the user's: Debian 13's sources would break any other system.
OWN_APT_SOURCES = f"{'0' * 64}  /etc/apt/sources.list.d/debian.list\n".encode()
BOX_PROGRAMS = "/.box/bin"


def fit(root: Tree, given: Configuration) -> Configuration:
    """Returns the configuration for the image's boxes."""
    for path in LEFT_OUT:
        root.remove(path)
    if _has_busybox_init(root):  # It would start logins on terminals that a box lacks, and never power off.
        root.remove("sbin/init")
    for path, mode in FOLDERS.items():
        if not root.find(path, follow=False):
            root.put(path, Node(mode=mode))
    accounts.add_root(root)
    if not root.find(BUNDLE):
        root.write(BUNDLE, Path(certifi.where()).read_bytes())
    root.write("var/lib/box/written", OWN_APT_SOURCES)
    env, user, workdir = given.env, given.user, given.workdir
    workdir = workdir and posixpath.normpath(posixpath.join("/", workdir))
    if workdir and not root.find(workdir, follow=False):
        root.put(workdir, Node())
    return replace(
        given,
        env=env | ({"PATH": f"{env['PATH']}:{BOX_PROGRAMS}"} if "PATH" in env else {}),
        user=user and accounts.resolve(root, user),
        workdir=workdir,
    )


def _has_busybox_init(root: Tree) -> bool:
    init = root.find("sbin/init")
    return init is not None and init in map(root.find, ("bin/busybox", "usr/bin/busybox", "sbin/busybox"))
