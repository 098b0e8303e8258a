"""Writes a tree out for mke2fs, as root or under fakeroot.

Not by way of tar, which under fakeroot spoils files that have attributes or that nobody may read.
"""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from box_images.builder import IMAGE_OPTIONS, IMAGE_SIZE
from box_images.importing.tars import PIECE
from box_images.importing.tree import Node, Tree
from box_images.programs import run

GIB, BLOCK = 1 << 30, 4096
BYTES_PER_INODE = int(IMAGE_OPTIONS[IMAGE_OPTIONS.index("-i") + 1])
# For the file system's own tables, and for a box to start in.
SPARE_SHARE, SPARE = 1.1, 512 << 20


def pack(tree: Tree, disk: Path) -> None:
    with disk.open("wb") as file:
        file.truncate(_disk_size(tree))
    with tempfile.TemporaryDirectory(dir=disk.parent) as private:
        os.mkdir(folder := Path(private, "root"))
        root = os.open(folder, os.O_RDONLY)
        try:
            _write_out(tree, root)
        finally:
            os.close(root)
        tree.spool.discard()
        run("mke2fs", "-q", "-t", "ext4", "-b", str(BLOCK), "-I", "256", "-d", folder, *IMAGE_OPTIONS, disk)


def _write_out(tree: Tree, root: int) -> None:
    """No path in a tree comes twice or leads through a link, and each call here fails on one that exists."""
    entries = list(tree.entries())
    first_paths: dict[Node, str] = {}
    # Links come last, for a host whose file system takes two names for the same.
    for path, node in sorted(entries[1:], key=lambda entry: entry[1].is_symlink):
        if node.is_folder:
            os.mkdir(path, dir_fd=root)
        elif node.is_symlink:
            os.symlink(node.target, path, dir_fd=root)
        elif node.kind == tarfile.FIFOTYPE:
            os.mkfifo(path, dir_fd=root)
        elif first_paths.setdefault(node, path) != path:
            os.link(first_paths[node], path, src_dir_fd=root, dst_dir_fd=root)
        else:
            with open(
                path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600, dir_fd=root)
            ) as file:
                shutil.copyfileobj(tree.spool.open(node.content), file, PIECE)
    for path, node in entries:
        _set_metadata(path, node, root)


def _set_metadata(path: str, node: Node, root: int) -> None:
    # In this order, since a change of owner clears set-id bits and capabilities.
    os.chown(path, node.uid, node.gid, dir_fd=root, follow_symlinks=False)
    if not node.is_symlink:
        os.chmod(path, node.mode, dir_fd=root)
    for name, value in node.attributes.items():
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=root)
        try:
            os.setxattr(fd, name, value)
        except OSError as error:
            raise OSError(error.errno, f"{name} could not be set: {error.strerror}", path[1:]) from None
        finally:
            os.close(fd)
    os.utime(path, (node.mtime, node.mtime), dir_fd=root, follow_symlinks=False)


def _disk_size(tree: Tree) -> int:
    nodes = {node for _, node in tree.entries()}
    needed = max(sum(node.content.size + BLOCK for node in nodes), len(nodes) * BYTES_PER_INODE)
    return max(IMAGE_SIZE, -(-int(needed * SPARE_SHARE + SPARE) // GIB) * GIB)
