"""Checks what users ask for, before anything changes."""

import contextlib
import graphlib
import math
import os
import re
import signal
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec
import psutil
from msgspec.structs import astuple, replace

from box_app.boxes import labels, policies
from box_app.catalog.records import Resources
from box_app.config.domain import port_and_rest
from box_client import units
from box_client.errors import Busy, Invalid
from box_client.types import BoxSettings, CreateBox
from box_images.builder import IMAGE_SIZE, USUAL_DISK_SIZE
from box_storage.archive.documents import Config, Service

MIB = 1 << 20
DEFAULT_IMAGE = "debian"
# Stands for a box's newest checkpoint.
LATEST = "latest"
MIN_MEMORY = 256 * MIB
MAX_CPUS = 64
MAX_DISK = 4 << 40
MAX_DURATION = 3650 * 86400
MAX_SERVICES = 32
MAX_ENVIRONMENT = 100 * 1024


def valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise Invalid(
            f"{name[:80]!r} is not a valid name. Use 1 to 63 letters, digits and hyphens, "
            "with no hyphen at either end."
        )
    return name.lower()


def valid_checkpoint_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise Invalid(
            f"{name[:80]!r} cannot name a checkpoint. Use 1 to 63 letters, digits, dots, hyphens and "
            "underscores, starting with a letter or digit."
        )
    if re.fullmatch(rf"(v|auto-|point-)[0-9]+|{LATEST}", name := name.lower()):
        raise Invalid(f"{name} cannot name a checkpoint, because Box gives that a meaning of its own.")
    return name


def valid_box_name(name: str) -> str:
    """For a name that a box is about to get. One that a box already has may not pass."""
    if parts := port_and_rest(name := valid_name(name)):
        port, rest = parts
        raise Invalid(
            f"{name} cannot name a box, because it reads as the URL of a port. "
            f"Put the number later, as in {rest.lstrip('-')}-{port}."
        )
    return name


def valid_env(env: Mapping[str, str]) -> dict[str, str]:
    return changed_config(BoxSettings(env={**env}), Config()).env


def seconds(duration: float | str, what: str, least: float = 0, most: float = MAX_DURATION) -> float:
    value = units.parse_duration(duration) if isinstance(duration, str) else duration
    if not (math.isfinite(value) and least <= value <= most):
        limits = f"{units.format_duration(least)} and {units.format_duration(most)}"
        raise Invalid(f"{what} must be between {limits}.")
    return value


def signal_number(name: str) -> int:
    with contextlib.suppress(KeyError, ValueError):
        is_number = name.isdigit()
        return (
            signal.Signals(int(name))
            if is_number
            else signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
        )
    raise Invalid(f"{name[:80]!r} is not a signal. Give one such as TERM, HUP or KILL.")


def mode_bits(mode: str) -> int:
    if not re.fullmatch("0?[0-7]{1,4}", mode):
        raise Invalid(f"{mode[:80]!r} is not a mode. Give it in octal, such as 644.")
    return int(mode, 8)


def check_command(command: str | list[str] | None, cwd: str | None, env: Mapping[str, str | None]) -> None:
    if command is not None and not (command and command[0]):
        raise Invalid("The command is empty.")
    for name in env:
        if not name or "=" in name:
            raise Invalid(f"{name[:80]!r} cannot name an environment variable.")
    texts = [*(command if isinstance(command, list) else [command]), cwd, *env, *env.values()]
    if any(text and "\0" in text for text in texts):
        raise Invalid("A command, folder or environment variable cannot hold a NUL character.")


def check_services(box_name: str, services: Mapping[str, Service]) -> None:
    if len(services) > MAX_SERVICES:
        raise Invalid(f"A box has at most {MAX_SERVICES} services. Remove one first.")
    if unknown := [need for each in services.values() for need in each.needs if need not in services]:
        raise Invalid(f"{box_name} has no service {unknown[0]!r} to need. Add that one first.")
    try:
        graphlib.TopologicalSorter({name: each.needs for name, each in services.items()}).prepare()
    except graphlib.CycleError as cycle:
        raise Invalid(f"Services cannot need each other: {', '.join(cycle.args[1])}.") from None
    if len(serving := [name for name, each in services.items() if each.http_port]) > 1:
        raise Busy(
            f"A box's URL leads to one service, so only one of {' and '.join(serving)} can have a port."
        )


def changed_config(request: BoxSettings, config: Config) -> Config:
    fields: dict[str, Any] = {}
    if isinstance(request, CreateBox):
        fields["network"] = config.network if request.network is None else policies.valid(request.network)
    if request.public is not None:
        fields["public"] = request.public
    if request.http_port is not None:
        fields["http_port"] = request.http_port or None
    if request.auto_wake is not None:
        fields |= {"auto_wake": request.auto_wake, "alarm": config.alarm if request.auto_wake else None}
    for name in ("before_sleep", "after_wake"):
        if (hook := getattr(request, name)) is not None:
            fields[name] = hook if hook.strip() else None
            check_command(fields[name], None, {})
    fields["labels"] = labels.changed(config.labels, request)
    if request.env is not None:
        check_command(None, None, request.env)
        for secret in config.secrets:
            if request.env.get(secret.name) is not None:
                raise Invalid(f"{secret.name} is a secret of the box. Change it with `box secret set`.")
        fields["env"] = {
            name: text for name, text in {**config.env, **request.env}.items() if text is not None
        }
        # Beyond what Linux takes, no command could start.
        if len(msgspec.json.encode(fields["env"])) > MAX_ENVIRONMENT:
            raise Invalid("A box's environment variables may come to at most 100 KiB.")
    return replace(config, **fields)


def lifetime(request: BoxSettings) -> timedelta | None:
    length = None if request.expires is None else seconds_or_never(request.expires, "An expiry")
    return None if length is None else timedelta(seconds=length)


def with_expiry(request: BoxSettings, config: Config, now: datetime) -> Config:
    if request.expires is None:
        return config
    return config.with_expiry(now + length if (length := lifetime(request)) else None)


def default_resources(disk: int | None = None, least_disk: int = 0) -> Resources:
    half_of_host = psutil.virtual_memory().total // 2 // MIN_MEMORY * MIN_MEMORY
    return Resources(
        memory=max(MIN_MEMORY, min(4 << 30, half_of_host)),
        cpus=min(2, len(os.sched_getaffinity(0))),
        disk=max(disk or USUAL_DISK_SIZE, least_disk),
        idle_seconds=120,
    )


def changed_resources(request: BoxSettings, resources: Resources, *, has_disk: bool) -> Resources:
    """`has_disk` says that a disk of the present size exists already."""
    memory, cpus, disk, idle = astuple(resources)
    if request.memory is not None:
        memory = _size(request.memory, "Memory", MIN_MEMORY, psutil.virtual_memory().total)
    if request.cpus is not None and not 1 <= (cpus := request.cpus) <= MAX_CPUS:
        raise Invalid(f"A box has between 1 and {MAX_CPUS} cpus, not {request.cpus}.")
    if request.disk is not None:
        disk = _size(request.disk, "A disk", IMAGE_SIZE, MAX_DISK)
        if has_disk and disk < resources.disk:
            raise Invalid(
                f"A disk cannot shrink, and this one is {units.format_size(resources.disk)}. "
                "It takes room on the host only for what it holds."
            )
    if request.idle is not None:
        idle = seconds_or_never(request.idle, "The idle time")
    return Resources(memory, cpus, disk, idle)


def seconds_or_never(duration: float | str, what: str) -> float | None:
    is_never = isinstance(duration, str) and duration.strip().lower() == "never"
    return None if is_never else seconds(duration, f"{what}, unless it is `never`,", least=1)


def _size(size: int | str, what: str, least: int, most: int) -> int:
    value = units.parse_size(size) if isinstance(size, str) else size
    if not least <= value <= most:
        limits = f"{units.format_size(least)} and {units.format_size(most)}"
        raise Invalid(f"{what} must be between {limits} on this host, not {size}.")
    return value // MIB * MIB
