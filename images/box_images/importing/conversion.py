"""From an archive to an ext4 image. Blocks, and needs root or fakeroot."""

import tempfile
from pathlib import Path

from box_images.errors import BadArchive
from box_images.importing import containers, fitting, packing
from box_images.importing.configuration import Configuration
from box_images.importing.spool import Spool
from box_images.importing.tars import Tar
from box_images.importing.tree import Tree


def convert(archive: Path, disk: Path) -> Configuration:
    """Uses the archive up, to save room."""
    with tempfile.TemporaryFile(dir=disk.parent) as contents:
        root = Tree(Spool(contents))
        with archive.open("rb") as file:
            root.unpack(tar := Tar(file, "What was given"), is_layer=False)
            tar.require_end_mark()
            tar.digest()  # A compressed file has its checksum at the very end.
        archive.unlink()
        configuration = Configuration()
        if containers.is_image(root):
            root, configuration = containers.flatten(root)
        elif not any(map(root.find, ("bin", "sbin", "usr", "etc"))):
            raise BadArchive(
                "That is no OCI layout, no `docker save` archive, and no root file system: "
                "it has no bin, sbin, usr or etc at its top."
            )
        configuration = fitting.fit(root, configuration)
        packing.pack(root, disk)
    return configuration
