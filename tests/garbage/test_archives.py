"""What people give to `box image import`."""

import contextlib
import io
import tempfile

from hypothesis import given

from box_images.errors import BadArchive
from box_images.importing import containers, fitting
from box_images.importing.configuration import Configuration
from box_images.importing.spool import Spool
from box_images.importing.tars import Tar
from box_images.importing.tree import Tree
from tests.support.containers import WITH_CAPABILITIES, docker_save, file, hard_link, symlink, tar, tar_of
from tests.support.garbage import MIB, mutated, seeded, within

ROOT = tar(
    file("usr/" + "long" * 30, b"text", mtime=1.5, uid=2**22, pax_headers=WITH_CAPABILITIES),
    symlink("etc", "../usr"),
    hard_link("etc/passwd", "usr/" + "long" * 30),
).rstrip(b"\0") + bytes(2048)
SAVED = tar_of(docker_save([tar(file("a"))], ["PATH=/bin"]))


def test_the_valid_archives_are_understood():
    for archive, path in ((ROOT, "./usr/passwd"), (SAVED, "./a")):
        with tempfile.TemporaryFile() as contents:
            tree = Tree(Spool(contents))
            tree.unpack(Tar(io.BufferedReader(io.BytesIO(archive)), "It"), is_layer=False)
            root = containers.flatten(tree)[0] if containers.is_image(tree) else tree
            assert path in dict(root.entries())


@seeded(600)
@given(archive=mutated(ROOT) | mutated(SAVED))
def test_an_archive_gives_paths_inside_its_root_or_is_refused(archive):
    with tempfile.TemporaryFile() as contents, within(8 * MIB), contextlib.suppress(BadArchive):
        tree = Tree(Spool(contents))
        tree.unpack(Tar(io.BufferedReader(io.BytesIO(archive)), "It"), is_layer=False)
        tree, given = containers.flatten(tree) if containers.is_image(tree) else (tree, Configuration())
        fitting.fit(tree, given)
        entries = dict(tree.entries())
        for path in entries.keys() - {"."}:
            assert ".." not in path.split("/") and entries[path.rpartition("/")[0]].is_folder
