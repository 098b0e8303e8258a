"""A file system in memory, that layers are applied to. Links resolve inside it, as in a chroot."""

import io
import os
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from box_images.errors import BadArchive
from box_images.importing.spool import Extent, Spool
from box_images.importing.tars import Tar

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
ATTRIBUTE = "SCHILY.xattr."
KEPT_ATTRIBUTES = (f"{ATTRIBUTE}security.capability", f"{ATTRIBUTE}user.")
MAX_ENTRIES = 2_000_000
MAX_NAME, MAX_PATH, MAX_DEPTH, MAX_LINKS_FOLLOWED = 255, 4000, 200, 40
MAX_ID, MAX_TIME = 2**32 - 2, 2**31 - 1


@dataclass(slots=True, eq=False)
class Node:
    """An inode: hard links share one."""

    kind: bytes = tarfile.DIRTYPE
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    mtime: int = 0
    attributes: dict[str, bytes] = field(default_factory=dict)
    target: str = ""
    content: Extent = field(default_factory=Extent)
    children: dict[str, "Node"] = field(default_factory=dict)

    @property
    def is_folder(self) -> bool:
        return self.kind == tarfile.DIRTYPE

    @property
    def is_symlink(self) -> bool:
        return self.kind == tarfile.SYMTYPE


class Tree:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._root = Node()
        self._entries = 0

    def unpack(self, tar: Tar, *, is_layer: bool) -> None:
        added = []
        for member, content in tar.members():
            self._count_entry()
            parts = _parts(member.name)
            if is_layer and any(part.startswith(WHITEOUT) for part in parts):
                self._white_out(parts)
            elif parts:
                node = _describe(member)
                if member.isreg():
                    node.content = self.spool.add(member.size, content)
                added.append((parts, node))
        # Only now, since a whiteout hides what is in lower layers, wherever in its own it comes.
        for parts, node in added:
            self._place(parts, node)

    def find(self, path: str, *, follow: bool = True) -> Node | None:
        *folder, name = _parts(path) or ["."]
        if follow:
            return self._walk([*folder, name])
        parent = self._walk(folder)
        return parent.children.get(name) if parent else None

    def open(self, path: str) -> io.BufferedReader | None:
        node = self.find(path)
        return self.spool.open(node.content) if node and node.kind == tarfile.REGTYPE else None

    def put(self, path: str, node: Node) -> None:
        self._place(_parts(path), node)

    def write(self, path: str, content: bytes) -> None:
        self.put(path, Node(tarfile.REGTYPE, 0o644, content=self.spool.add(len(content), [content])))

    def remove(self, path: str) -> None:
        *folder, name = _parts(path)
        if parent := self._walk(folder):
            parent.children.pop(name, None)

    def entries(self) -> Iterator[tuple[str, Node]]:
        """A folder comes before what it holds."""
        pending = [(".", self._root)]
        while pending:
            path, node = pending.pop()
            if len(_encoded(path)) > MAX_PATH or path.count("/") > MAX_DEPTH:
                raise BadArchive(f"The path {path[1:80]!r}... is too long or too deep.")
            yield path, node
            pending += [(f"{path}/{name}", node.children[name]) for name in sorted(node.children)[::-1]]

    def _white_out(self, parts: Sequence[str]) -> None:
        # Through no link: this layer may be putting a folder in the link's place.
        folder = self._root
        for part in parts[:-1]:
            folder = folder.children.get(part) or Node()
        if parts[-1] == OPAQUE:
            folder.children.clear()
        else:
            folder.children.pop(parts[-1].removeprefix(WHITEOUT), None)

    def _place(self, parts: Sequence[str], node: Node) -> None:
        path, name = "/".join(parts)[:200], parts[-1]
        if (parent := self._walk(parts[:-1], make=True)) is None or not parent.is_folder:
            raise BadArchive(f"{path!r} in the archive is under something that is not a folder.")
        if node.kind == tarfile.LNKTYPE:
            original = self.find(node.target, follow=False)
            if original is None or original.is_folder:
                raise BadArchive(f"{path!r} is a hard link to {node.target[:200]!r}, which is no file in it.")
            node = original
        if node.is_folder and (present := parent.children.get(name)):
            node.children = present.children
        parent.children[name] = node
        if node.kind in (tarfile.CHRTYPE, tarfile.BLKTYPE):  # They would be made on the host, if briefly.
            del parent.children[name]

    def _walk(self, parts: Sequence[str], *, make: bool = False) -> Node | None:
        trail, pending, followed = [self._root], list(parts)[::-1], 0
        while pending:
            if not trail[-1].is_folder:
                return None
            if (name := pending.pop()) == "..":
                trail = trail[:-1] or trail
            elif name not in ("", "."):
                if make and name not in trail[-1].children:
                    self._count_entry()
                    trail[-1].children[_valid_name(name)] = Node()
                if (node := trail[-1].children.get(name)) is None or followed > MAX_LINKS_FOLLOWED:
                    return None
                if node.is_symlink:
                    followed += 1
                    trail = trail[:1] if node.target.startswith("/") else trail
                    pending += node.target.split("/")[::-1]
                else:
                    trail.append(node)
        return trail[-1]

    def _count_entry(self) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise BadArchive(f"The archive holds more than {MAX_ENTRIES:,} files.")


def _describe(member: tarfile.TarInfo) -> Node:
    kind, name = tarfile.REGTYPE if member.isreg() else member.type, member.name[:200]
    if kind not in tarfile.SUPPORTED_TYPES or member.size < 0:
        raise BadArchive(f"{name!r} in the archive is of a kind that no file system has.")
    if not (0 <= member.uid <= MAX_ID and 0 <= member.gid <= MAX_ID):
        raise BadArchive(f"{name!r} in the archive has an owner that Linux cannot have.")
    mtime = int(min(member.mtime, MAX_TIME)) if member.mtime > 0 else 0
    node = Node(kind, member.mode & 0o7777, member.uid, member.gid, mtime)
    if member.issym() or member.islnk():
        if "\0" in member.linkname or not 0 < len(_encoded(member.linkname)) <= MAX_PATH:
            raise BadArchive(f"The link {name!r} in the archive has no valid target.")
        node.target = member.linkname
    elif member.isreg() or member.isdir():
        node.attributes = {
            _valid_name(key.removeprefix(ATTRIBUTE)): _encoded(value)
            for key, value in member.pax_headers.items()
            if key.startswith(KEPT_ATTRIBUTES)
        }
    return node


def _parts(path: str) -> list[str]:
    parts = [_valid_name(part) for part in path.split("/") if part not in ("", ".")]
    if os.pardir in parts:
        raise BadArchive(f"The path {path[:200]!r} in the archive could lead outside it.")
    return parts


def _valid_name(name: str) -> str:
    if "\0" in name or len(_encoded(name)) > MAX_NAME:
        raise BadArchive(f"{name[:80]!r} in the archive cannot name a file.")
    return name


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
