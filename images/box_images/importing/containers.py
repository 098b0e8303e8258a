"""Container images: OCI layouts, and what `docker save` writes."""

import hashlib
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from box_images.errors import BadArchive
from box_images.importing.configuration import Configuration
from box_images.importing.tars import Tar
from box_images.importing.tree import Tree

T = TypeVar("T")

PLATFORM = "linux/amd64"
MAX_DOCUMENT = 4 << 20
MAX_NESTING = 4
ALGORITHMS = ("sha256", "sha512")
# Each may also be left out.
LISTING_TYPES = {
    "",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
}
CONFIG_TYPES = {
    "",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
}
LAYER_TYPES = ("application/vnd.oci.image.layer.", "application/vnd.docker.image.rootfs.")


class Platform(Struct):
    os: str = "linux"
    architecture: str = "amd64"
    variant: str | None = None

    @property
    def platform(self) -> str:
        return f"{self.os or 'linux'}/{self.architecture or 'amd64'}"[:80]


class Descriptor(Struct, rename="camel"):
    digest: Annotated[str, Meta(pattern=r"^sha(256|512):[0-9a-f]{64,128}\Z")]
    media_type: str = ""
    artifact_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None

    @property
    def path(self) -> str:
        return f"blobs/{self.digest.replace(':', '/')}"

    @property
    def tag(self) -> str:
        return (self.annotations or {}).get("org.opencontainers.image.ref.name", "")

    @property
    def variant(self) -> str:
        return (self.platform and self.platform.variant) or "v1"

    @property
    def may_hold_image(self) -> bool:
        is_for_boxes = self.platform is None or self.platform.platform == PLATFORM
        return is_for_boxes and self.media_type in LISTING_TYPES and self.artifact_type in CONFIG_TYPES


class Listing(Struct, rename="camel"):
    """An index, or a manifest."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    artifact_type: str = ""
    subject: Descriptor | None = None

    @property
    def image(self) -> "Image | None":
        """None for an index, and for an artifact such as a signature or an SBOM."""
        layers = self.layers or []
        if self.config is None or not {self.config.media_type, self.artifact_type} <= CONFIG_TYPES:
            return None
        if any(layer.media_type and not layer.media_type.startswith(LAYER_TYPES) for layer in layers):
            return None
        return Image(self.config.path, tuple(layer.path for layer in layers))

    def entries_to_follow(self) -> list[Descriptor]:
        """Of each tag's variants, such as v2 and v3, the one that asks least of the CPU."""
        entries = [entry for entry in self.manifests or [] if entry.may_hold_image]
        lowest: dict[str, str] = {}
        for entry in entries:
            if entry.platform:
                lowest[entry.tag] = min(entry.variant, lowest.get(entry.tag, entry.variant))
        return [entry for entry in entries if entry.platform is None or entry.variant == lowest[entry.tag]]


class Image(Struct, frozen=True, rename="pascal"):
    """Paths in the archive, as `docker save` lists them."""

    config: str
    layers: tuple[str, ...]


class Defaults(Struct, rename="pascal"):
    env: list[str] | None = None
    user: str | None = None
    working_dir: str | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None

    def configuration(self) -> Configuration:
        env = dict(each.partition("=")[::2] for each in self.env or [] if "=" in each)
        entrypoint = [] if self.entrypoint == [""] else self.entrypoint or []  # Docker's way to clear one.
        return Configuration(env, self.user or None, self.working_dir or None, entrypoint + (self.cmd or []))


class RootFs(Struct):
    diff_ids: list[str]


class Config(Platform, kw_only=True):
    rootfs: RootFs
    config: Defaults | None = None


def is_image(archive: Tree) -> bool:
    """A root file system may have a manifest.json of its own."""
    has_programs = archive.find("bin") or archive.find("usr")
    return bool(archive.find("oci-layout") or archive.find("manifest.json")) and not has_programs


def flatten(archive: Tree) -> tuple[Tree, Configuration]:
    """The image's files, and how to run it."""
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
        if (algorithm := digest.partition(":")[0]) not in ALGORITHMS:
            raise BadArchive(f"The layer {path[:200]} has a digest that is neither sha256 nor sha512.")
        root.unpack(layer := Tar(file, f"The layer {path[:200]}", algorithm), is_layer=True)
        if layer.digest() != digest:
            raise BadArchive(f"The layer {path[:200]} is damaged: it does not match its digest.")
    return root, (config.config or Defaults()).configuration()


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
    listings: list[Listing] = []
    paths = {"index.json"}
    for _ in range(MAX_NESTING):
        listings += (level := [_document(archive, path, Listing) for path in paths])
        paths = {entry.path for each in level for entry in each.entries_to_follow()}
    # An image that refers to another, such as a conversion of it, counts only if it is alone.
    originals = {image for each in listings if (image := each.image) and not each.subject}
    return originals or {image for each in listings if (image := each.image)}


def _document(archive: Tree, path: str, kind: type[T]) -> T:
    if (file := archive.open(path)) is None:
        raise BadArchive(f"{path[:200]} is missing from the archive.")
    if len(data := file.read(MAX_DOCUMENT + 1)) > MAX_DOCUMENT:
        raise BadArchive(f"{path[:200]} in the archive is over 4 MiB.")
    algorithm = next((each for each in ALGORITHMS if path.startswith(f"blobs/{each}/")), None)
    if algorithm and not path.endswith(hashlib.new(algorithm, data).hexdigest()):
        raise BadArchive(f"{path[:200]} in the archive is damaged: it does not match its digest.")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadArchive(f"{path[:200]} in the archive is not valid: {error}.") from None
