"""Container images: OCI layouts, and what `docker save` writes."""

import hashlib
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from box_images.errors import BadArchive
from box_images.importing.tars import Tar
from box_images.importing.tree import Tree

T = TypeVar("T")

PLATFORM = "linux/amd64"
MAX_DOCUMENT = 4 << 20
MAX_NESTING = 4


class Platform(Struct):
    os: str = "linux"
    architecture: str = "amd64"

    @property
    def platform(self) -> str:
        return f"{self.os or 'linux'}/{self.architecture or 'amd64'}"[:80]


class Descriptor(Struct):
    digest: Annotated[str, Meta(pattern=r"^sha(256|512):[0-9a-f]{64,128}\Z")]
    platform: Platform | None = None

    @property
    def path(self) -> str:
        return f"blobs/{self.digest.replace(':', '/')}"


class Listing(Struct):
    """An index, or a manifest."""

    manifests: list[Descriptor] = []
    config: Descriptor | None = None
    layers: list[Descriptor] = []


class Image(Struct, frozen=True, rename="pascal"):
    """Paths in the archive, as `docker save` lists them."""

    config: str
    layers: tuple[str, ...]


class Defaults(Struct, rename="pascal"):
    env: list[str] | None = None


class RootFs(Struct):
    diff_ids: list[str]


class Config(Platform, kw_only=True):
    rootfs: RootFs
    config: Defaults | None = None


def is_image(archive: Tree) -> bool:
    """A root file system may have a manifest.json of its own."""
    has_programs = archive.find("bin") or archive.find("usr")
    return bool(archive.find("oci-layout") or archive.find("manifest.json")) and not has_programs


def flatten(archive: Tree) -> tuple[Tree, dict[str, str]]:
    """The image's files, and its variables."""
    image = _only_image(archive)
    config = _document(archive, image.config, Config)
    if config.platform != PLATFORM:
        raise BadArchive(f"The image is for {config.platform}, and boxes are {PLATFORM}.")
    if len(image.layers) != len(config.rootfs.diff_ids):
        raise BadArchive("The image's manifest and its configuration list different layers.")
    root = Tree(archive.spool)
    for path, digest in zip(image.layers, config.rootfs.diff_ids, strict=True):
        if (file := archive.open(path)) is None:
            raise BadArchive(f"The layer {path[:200]} is missing from the archive.")
        root.unpack(layer := Tar(file, f"The layer {path[:200]}"), is_layer=True)
        if layer.digest() != digest:
            raise BadArchive(f"The layer {path[:200]} is damaged: it does not match its digest.")
    variables = (config.config and config.config.env) or []
    return root, dict(each.partition("=")[::2] for each in variables if "=" in each)


def _only_image(archive: Tree) -> Image:
    # Docker writes both, and its index may list platforms that it has left out.
    if archive.find("manifest.json"):
        images = set(_document(archive, "manifest.json", list[Image]))
    else:
        images = _listed_images(archive)
    if not images:
        raise BadArchive(f"The archive holds no image for {PLATFORM}.")
    if len(images) > 1:
        raise BadArchive(f"The archive holds {len(images)} images. Save or copy only the one that you want.")
    return images.pop()


def _listed_images(archive: Tree) -> set[Image]:
    images, paths = set(), {"index.json"}
    for _ in range(MAX_NESTING):
        listings = [_document(archive, path, Listing) for path in paths]
        images |= {
            Image(each.config.path, tuple(layer.path for layer in each.layers))
            for each in listings
            if each.config
        }
        paths = {
            entry.path
            for each in listings
            for entry in each.manifests
            if entry.platform is None or entry.platform.platform == PLATFORM
        }
    return images


def _document(archive: Tree, path: str, kind: type[T]) -> T:
    if (file := archive.open(path)) is None:
        raise BadArchive(f"{path[:200]} is missing from the archive.")
    if len(data := file.read(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
        raise BadArchive(f"{path[:200]} in the archive is over 4 MiB.")
    if path.startswith("blobs/sha256/") and not path.endswith(hashlib.sha256(data).hexdigest()):
        raise BadArchive(f"{path[:200]} in the archive is damaged: it does not match its digest.")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadArchive(f"{path[:200]} in the archive is not valid: {error}.") from None
