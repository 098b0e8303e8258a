"""Keeps a tree of files on a disk, in place of a file system.

The first block says where the index is. The index lists each file with the digests of its pieces, and says
where each piece is. A commit writes only to free space, and the first block last. So the disk is always
whole, changes about as much as the files did, and gives back the room of those that are removed.
"""

import contextlib
import errno
import hashlib
import json
import os
import stat
import struct
import time
from pathlib import Path
from typing import NamedTuple

MAGIC, HEADER = b"fake-fs\n", struct.Struct("!8sQQ")
# A qcow2 cluster, which is the least that can be given back, and the size of a chunk in the bucket.
CLUSTER, PIECE = 64 << 10, 1 << 20
INLINE = 4096
# A file that was changed this lately could change again, and keep its change time.
TIMESTAMP_GRAIN = 20_000_000


class Entry(NamedTuple):
    mode: int
    uid: int = 0
    gid: int = 0
    modified: int = 0
    size: int = 0
    content: str = ""  # Of a small file, or a link's target.
    pieces: tuple[tuple[int, str], ...] = ()
    same_as: str = ""  # The first name of a file with several.


class Store:
    def __init__(self, disk):
        self.disk = disk
        self.entries = {}
        self._places = {}
        self._index_place = 0, 0
        self._scanned = {}

    def load(self):
        magic, *self._index_place = HEADER.unpack(self.disk.read(0, HEADER.size))
        if magic != MAGIC:
            raise OSError(errno.EINVAL, "the disk holds no fake file system")
        entries, self._places = json.loads(self.disk.read(*self._index_place))
        for name, (*fields, pieces, same_as) in entries.items():
            self.entries[name] = Entry(*fields, tuple(map(tuple, pieces)), same_as)
        return self

    def unpack(self, root: Path):
        for name, entry in self.entries.items():
            path = root / name
            if entry.same_as:
                os.link(root / entry.same_as, path, follow_symlinks=False)
            elif stat.S_ISDIR(entry.mode):
                path.mkdir(exist_ok=True)
            elif stat.S_ISLNK(entry.mode):
                path.symlink_to(entry.content)
            elif stat.S_ISREG(entry.mode):
                with path.open("wb") as file:
                    file.write(entry.content.encode("latin-1"))
                    for offset, digest in entry.pieces:
                        file.seek(offset)
                        file.write(self.disk.read(*self._places[digest]))
                    file.truncate(entry.size)
            else:
                os.mknod(path, entry.mode)
        for name, entry in self.entries.items():
            os.lchown(root / name, entry.uid, entry.gid)
            if not stat.S_ISLNK(entry.mode):
                os.chmod(root / name, entry.mode)
            os.utime(root / name, ns=(entry.modified, entry.modified), follow_symlinks=False)

    def scan(self, root: Path, keep=lambda digest, data: None):
        """The entries of the tree as it is now. `keep` is given each piece that may be new."""
        entries, first_names, names = {}, {}, ["."]
        while names:
            name = names.pop()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status = os.lstat(path := f"{root}/{name}")
                entry = Entry(status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns)
                if stat.S_ISDIR(status.st_mode):
                    names += (f"{name}/{each}" for each in sorted(os.listdir(path)))
                elif status.st_nlink > 1 and first_names.get(status.st_ino) in entries:
                    entry = entry._replace(same_as=first_names[status.st_ino])
                elif stat.S_ISLNK(status.st_mode):
                    entry = entry._replace(content=os.readlink(path))
                elif stat.S_ISREG(status.st_mode):
                    entry = self._scan_file(path, status, entry, keep)
                entries[name] = entry
                first_names.setdefault(status.st_ino, name)
        return entries

    def save(self, root: Path):
        places = dict(self._places)
        free = self._free_space()

        def keep(digest, data):
            if digest not in places:
                places[digest] = self._write(data, free)

        if (entries := self.scan(root, keep)) != self.entries:
            self.commit(entries, places, free)

    def commit(self, entries, places=None, free=None):
        needed = {digest: places[digest] for entry in entries.values() for _, digest in entry.pieces}
        index_place = self._write(json.dumps([entries, needed]).encode(), free or self._free_space())
        self.disk.flush()
        self.disk.write(0, HEADER.pack(MAGIC, *index_place))
        unneeded = [self._index_place, *(self._places[each] for each in self._places.keys() - needed)]
        for offset, length in unneeded:
            if length:
                self.disk.trim(offset, _rounded(length))
        self.disk.flush()
        self.entries, self._places, self._index_place = entries, needed, index_place

    def _scan_file(self, path, status, entry, keep):
        changed, known = self._scanned.get(status.st_ino, (None, None))
        if changed == status.st_ctime_ns and all(digest in self._places for _, digest in known.pieces):
            return known
        is_settled = time.time_ns() - status.st_ctime_ns > TIMESTAMP_GRAIN
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            if status.st_size <= INLINE:
                content = file.read(INLINE).decode("latin-1")
                entry = entry._replace(size=len(content), content=content)
            else:
                pieces = []
                for offset, data in _pieces(file.fileno(), status.st_size):
                    pieces.append((offset, digest := hashlib.sha1(data).hexdigest()))
                    keep(digest, data)
                entry = entry._replace(size=status.st_size, pieces=tuple(pieces))
        if is_settled:
            self._scanned[status.st_ino] = status.st_ctime_ns, entry
        return entry

    def _free_space(self):
        """As [start, end] of each gap."""
        gaps, start = [], CLUSTER
        for offset, length in sorted(map(tuple, [self._index_place, *self._places.values()])):
            if offset > start:
                gaps.append([start, offset])
            start = max(start, offset + _rounded(length))
        return [*gaps, [start, float("inf")]]

    def _write(self, data, free):
        gap = next(gap for gap in free if gap[1] - gap[0] >= len(data))
        offset, gap[0] = gap[0], gap[0] + _rounded(len(data))
        self.disk.write(offset, data)
        return offset, len(data)


def _pieces(fd, size):
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA) // PIECE * PIECE
        except OSError:  # Only a hole is left.
            return
        if data := os.pread(fd, max(min(PIECE, size - offset), 0), offset):
            yield offset, data
        offset += PIECE


def _rounded(length):
    return -(-length // CLUSTER) * CLUSTER
