"""Checks what users ask for, before anything changes."""

import math
import os
import re
from typing import Any

import psutil

from box_client import units
from box_client.errors import Invalid
from box_client.types import BoxSettings
from box_images import debian
from box_images.builder import IMAGE_SIZE, USUAL_DISK_SIZE

MIB = 1 << 20
DEFAULT_IMAGE = "debian"
MIN_MEMORY = 256 * MIB
MAX_CPUS = 64
MAX_DISK = 4 << 40
MAX_DURATION = 3650 * 86400


def valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise Invalid(
            f"{name[:80]!r} is not a valid name. Use 1 to 63 letters, digits and hyphens, "
            "with no hyphen at either end."
        )
    return name.lower()


def valid_image(name: str) -> str:
    if name not in debian.IMAGES:
        raise Invalid(f"There is no image {name[:80]!r}. The images are: {', '.join(debian.IMAGES)}.")
    return name


def seconds(duration: float | str, what: str, least: float = 0) -> float:
    value = units.parse_duration(duration) if isinstance(duration, str) else duration
    if not (math.isfinite(value) and least <= value <= MAX_DURATION):
        limits = f"{units.format_duration(least)} and {units.format_duration(MAX_DURATION)}"
        raise Invalid(f"{what} must be between {limits}.")
    return value


def default_settings() -> dict[str, Any]:
    half_of_host = psutil.virtual_memory().total // 2 // MIN_MEMORY * MIN_MEMORY
    return {
        "memory": max(MIN_MEMORY, min(4 << 30, half_of_host)),
        "cpus": min(2, len(os.sched_getaffinity(0))),
        "disk": USUAL_DISK_SIZE,
        "idle_seconds": 120,
    }


def given_settings(request: BoxSettings, present_disk: int = 0) -> dict[str, Any]:
    """The catalog's fields for the settings that the request names."""
    fields: dict[str, Any] = {}
    if request.memory is not None:
        fields["memory"] = _size(request.memory, "Memory", MIN_MEMORY, psutil.virtual_memory().total)
    if request.cpus is not None:
        if not 1 <= request.cpus <= MAX_CPUS:
            raise Invalid(f"A box has between 1 and {MAX_CPUS} cpus, not {request.cpus}.")
        fields["cpus"] = request.cpus
    if request.disk is not None:
        fields["disk"] = _size(request.disk, "A disk", IMAGE_SIZE, MAX_DISK)
        if fields["disk"] < present_disk:
            raise Invalid(
                f"A disk cannot shrink, and this one is {units.format_size(present_disk)}. "
                "It takes room on the host only for what it holds."
            )
    if isinstance(request.idle, str) and request.idle.strip().lower() == "never":
        fields["idle_seconds"] = None
    elif request.idle is not None:
        fields["idle_seconds"] = seconds(request.idle, "The idle time, unless it is `never`,", least=1)
    return fields


def _size(size: int | str, what: str, least: int, most: int) -> int:
    value = units.parse_size(size) if isinstance(size, str) else size
    if not least <= value <= most:
        limits = f"{units.format_size(least)} and {units.format_size(most)}"
        raise Invalid(f"{what} must be between {limits} on this host, not {size}.")
    return value // MIB * MIB
