"""Generated trees of files, and what is compared of them."""

import os
import random
import stat
import subprocess

FILE_MODES = (0o644, 0o664, 0o666, 0o600, 0o444, 0o755, 0o775, 0o500)
FOLDER_MODES = (0o755, 0o775, 0o700, 0o555, 0o500)
# Only for the innermost folders called x: versions of cp differ on when a folder loses or inherits these.
SHARED_MODES = (0o2775, 0o1777, 0o3750)
NAMES = ("a", "b", "c", "-d e", "f\n'\"é", os.fsdecode(b"g\xff"), "h" * 150)
# A line for each path: its type, mode, number of links and target; and one for each file's content.
LISTING = r"""
find . -type d -printf '%p d %m\0' -o -printf '%p %y %m %n %l\0'; find . -type f -exec md5sum -z {} +
"""


def grow(folder, seed, depth=2):
    """Trees of different seeds overlap, and agree on which names are folders."""
    chance, files = random.Random(seed), []

    def fill(parent, depth):
        parent.mkdir(parents=True)
        for name in chance.sample(NAMES, 5):
            path, kind = parent / name, chance.choice(("file", "file", "file", "link", "hard link", "pipe"))
            if kind == "link":
                path.symlink_to(chance.choice(("a", "../b", "nowhere", "/nowhere", "long/" * 30)))
            elif kind == "pipe":
                os.mkfifo(path)
                path.chmod(chance.choice(FILE_MODES))
            elif kind == "hard link" and files:
                path.hardlink_to(chance.choice(files))
            else:
                path.write_bytes(chance.randbytes(chance.choice((0, 1, 512, 20_000))))
                path.chmod(chance.choice(FILE_MODES))
                files.append(path)
        for name in chance.sample(("x", "y", "z z"), 2) if depth else ():
            fill(parent / name, depth - 1)
        parent.chmod(chance.choice(SHARED_MODES if (parent.name, depth) == ("x", 0) else FOLDER_MODES))

    fill(folder, depth)
    return folder


def with_holes(path, size, offsets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(b"at %d" % offset)
        file.truncate(size)
    return path


def room(path):
    return path.stat().st_blocks * 512


def cp(source, target):
    """The real one. It removes a file or link that is in the way, where it would otherwise write through."""
    subprocess.run(["cp", "-dR", "--preserve=mode", "--remove-destination", source, target], check=True)


def listing(folder):
    return sorted(subprocess.check_output(["sh", "-c", LISTING], cwd=folder).split(b"\0"))


def listing_in(host, box, folder):
    done = host.cli("exec", box, "--cwd", folder, "--", "sh", "-c", LISTING, text=False)
    return sorted(done.stdout.split(b"\0"))


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)
