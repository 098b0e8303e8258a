"""What a fake VM boots from: a few files on its disk, around the host's own /usr."""

import stat
from pathlib import Path

from box_images import cache, debian
from box_images.builder import BootFiles, _record_digest, built, min_disk
from tests.fake.machine.devices import File
from tests.fake.machine.places import HOST_PROGRAMS
from tests.fake.machine.store import MAGIC, Entry, Store

AGENT = 1000
FOLDERS = """
    .box dev etc/alternatives etc/apt/sources.list.d etc/profile.d etc/ssl/certs mnt opt proc
    root run sbin srv tmp usr/local/bin usr/local/sbin usr/local/share var/lib var/log var/tmp workspace
"""
LINKS = {
    **{name: f"usr/{name}" for name in ("bin", "lib", "lib64")},  # /sbin would have the host's init.
    "usr/local/bin/box": "/.box/bin/box",
    "usr/local/bin/python": "/usr/bin/python3",
    "var/run": "/run",
}
SUDO = """#!/bin/sh
while case $1 in -*) ;; *) false ;; esac; do shift; done
HOME=/root USER=root exec /.box/lib/setpriv --reuid=0 --regid=0 --clear-groups env "$@"
"""
FILES = {
    HOST_PROGRAMS: "",
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/usr/sbin/nologin\n"
    f"agent:x:{AGENT}:{AGENT}::/home/agent:/bin/bash\n",
    "etc/group": f"root:x:0:\ntty:x:5:\nnogroup:x:65534:\nagent:x:{AGENT}:\n",
    "etc/shadow": "root:*:::::::\nagent:*:::::::\n",
    "etc/profile": 'PATH=/usr/local/bin:/usr/bin:/bin PS1="\\u@\\h:\\w\\$ "\n'
    'for each in /etc/profile.d/*.sh; do . "$each"; done\n',
    "usr/local/bin/sudo": SUDO,
    "usr/local/sbin/poweroff": "#!/bin/sh\nkill -38 1\n",
    "usr/local/sbin/reboot": "#!/bin/sh\nkill -39 1\n",
}


def _entries(user):
    entries = {}

    def add(name, mode, content=""):
        owner = AGENT if name in (f"home/{user}", "workspace") else 0
        size = len(content) if stat.S_ISREG(mode) else 0
        entries[f"./{name}".removesuffix("/.")] = Entry(mode, owner, owner, size=size, content=content)

    for folder in map(Path, [*FOLDERS.split(), f"home/{user}"]):
        for each in (*reversed(folder.parents), folder):
            add(str(each), stat.S_IFDIR | (0o1777 if each.name == "tmp" else 0o755))
    entries["./root"] = Entry(stat.S_IFDIR | 0o700)
    for name, target in LINKS.items():
        add(name, stat.S_IFLNK | 0o777, target)
    for name, text in FILES.items():
        add(name, stat.S_IFREG | (0o755 if text.startswith("#!") else 0o644), text.replace("agent", user))
    entries["./etc/shadow"] = entries["./etc/shadow"]._replace(mode=stat.S_IFREG | 0o640)
    return entries


class FakeBuilder:
    """In place of `box_images.builder.Builder`."""

    def __init__(self, folder, apt_sources=None, progress=None):
        self._folder = folder

    def boot_files(self):
        def build(folder):
            for name in names:
                (folder / name).write_text(f"A fake VM needs no {name}.\n")
                _record_digest(folder / name)

        names = "kernel", "initramfs", "tools"
        folder = cache.entry(self._folder, "boot", f"fake, with digests {MAGIC}", build)
        return BootFiles(*(built(folder / name) for name in names))

    def image(self, name, disk_size):
        def build(folder):
            with (folder / "disk").open("w+b") as disk:
                disk.truncate(size)
                Store(File(disk)).commit(entries)
            _record_digest(folder / "disk")

        entries, size = _entries(debian.IMAGES[name].user or "agent"), min_disk(name)
        inputs = f"with digests {MAGIC} {size} {entries}"
        return built(cache.entry(self._folder, "image-fake", inputs, build) / "disk")
