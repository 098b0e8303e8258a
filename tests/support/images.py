"""Builds what real VMs boot from. Run as a program, it does so while the first tests have no need of it."""

from box_images import mirrors
from box_images.builder import IMAGE_SIZE, Builder
from tests.support.host import CACHE


def build_images():
    """Returns their folders in the cache."""
    builder = Builder(CACHE, mirrors.discover().apt_sources, print)
    return [builder.boot_files().tools.path.parent, builder.image("debian", IMAGE_SIZE).path.parent]


if __name__ == "__main__":
    build_images()
    Builder(CACHE, mirrors.discover().apt_sources, print).image("base", IMAGE_SIZE)  # For E2B's clients.
