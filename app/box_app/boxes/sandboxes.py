"""The rules for a box that is an E2B sandbox: its timeout, its pauses, and the names that it is given.

A sandbox's timeout is its box's expiry, unless it is to be paused then. A paused one has no timeout.
"""

import hashlib
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from box_app.boxes import labels
from box_client.errors import Forbidden, NotFound, TooLarge
from box_client.types import CreateBox
from box_storage.archive.documents import Config, Sandbox, SandboxSnapshot

# The checkpoint of a snapshot's box that sandboxes start from, whatever is done to that box later.
SNAPSHOT = "snapshot"
MAX_METADATA = 32 << 10
MAX_HOLDERS = 16
# With a port and a hyphen before it, a name must still fit in one label of a URL.
MAX_NAME = 57


class NewSandbox(CreateBox, kw_only=True):
    """The facade makes these, and has checked that the caller may make the ports public."""

    e2b: Sandbox | SandboxSnapshot
    all_ports_public: bool = False
    # Whether it gets the processes of what it is copied from.
    with_memory: bool = False


def of(config: Config) -> Sandbox:
    """Other boxes are kept from E2B's clients, which would give them timeouts and delete them."""
    if config.sandbox is None:
        raise NotFound("That box is no sandbox. E2B's API sees only the boxes that were made through it.")
    return config.sandbox


def labels_for(metadata: Mapping[str, str]) -> list[str]:
    """As many of its entries as can be labels."""
    if len(msgspec.json.encode(metadata)) > MAX_METADATA:
        raise TooLarge("A sandbox's metadata may come to at most 32 KiB.")
    texts = [f"{key}={value}" for key, value in metadata.items() if key and "=" not in key]
    return [text for text in texts if len(text) <= labels.MAX_LABEL][: labels.MAX_LABELS]


def running(config: Config, now: datetime, timeout: float | None = None) -> Config:
    """With its whole timeout before it: this one, or else the last."""
    sandbox = of(config)
    timeout = sandbox.timeout if timeout is None else timeout
    end, expiry = now + timedelta(seconds=timeout), config.expires_at
    if sandbox.on_timeout == "delete":
        expiry = expiry if sandbox.is_kept else end
    elif sandbox.is_paused and sandbox.retention is not None and not sandbox.is_kept:
        expiry = None
    pauses_at = None if sandbox.on_timeout == "delete" else end
    sandbox = replace(sandbox, timeout=timeout, is_paused=False, pauses_at=pauses_at)
    return replace(config, e2b=sandbox, expires_at=expiry)


def extended(config: Config, now: datetime, timeout: float) -> Config:
    """Of one that is running. It never brings its end nearer."""
    sandbox = of(config)
    end = config.expires_at if sandbox.on_timeout == "delete" else sandbox.pauses_at
    return running(config, now, timeout) if end and end < now + timedelta(seconds=timeout) else config


def paused(config: Config, now: datetime) -> Config:
    """`pauses_at` stays until its box is at rest, so that a pause which is cut short is finished."""
    sandbox = of(config)
    expiry = None if sandbox.on_timeout == "delete" and not sandbox.is_kept else config.expires_at
    config = replace(config, e2b=replace(sandbox, is_paused=True, pauses_at=now), expires_at=expiry)
    return (
        config if sandbox.is_kept or sandbox.retention is None else retained(config, now, sandbox.retention)
    )


def retained(config: Config, now: datetime, retention: float | None) -> Config:
    sandbox = of(config)
    if sandbox.is_paused and (retention, sandbox.retention) != (None, None):
        config = replace(config, expires_at=None if retention is None else now + timedelta(seconds=retention))
    return replace(
        config, e2b=replace(sandbox, retention=retention, is_kept=sandbox.is_kept and retention is None)
    )


def changed(config: Config, **fields: object) -> Config:
    return replace(config, e2b=replace(of(config), **fields))


def held_by(config: Config, token: str) -> Config:
    sandbox = of(config)
    others = [each for each in sandbox.holders if each != token]
    return changed(config, holders=[*others, token][-MAX_HOLDERS:])


def new_name(patterns: Sequence[str] | None, kind: str, seed: str | None = None) -> str:
    """Within a scope that has those patterns. The same `seed` gives the same name."""
    digits = secrets.token_hex(8) if seed is None else hashlib.sha256(seed.encode()).hexdigest()[:16]
    return f"{_prefix(patterns)}{kind}-{digits}"


def snapshot_name(patterns: Sequence[str] | None, name: str) -> str:
    """Of the box that holds the snapshot which its taker called that."""
    name = name.lower().removesuffix(":default")
    plain = f"{_prefix(patterns)}snap-{name}"
    is_fit = re.fullmatch("[a-z0-9-]*[a-z0-9]", name) and len(plain) <= MAX_NAME
    return plain if is_fit else new_name(patterns, "snap", name)


def _prefix(patterns: Sequence[str] | None) -> str:
    room = MAX_NAME - len("snap-") - 16
    starts = [each[:-1] for each in patterns or ["*"] if each.endswith("*") and len(each) <= room + 1]
    if not starts:
        raise Forbidden(
            "Box chooses a sandbox's name, so the token's scope needs a prefix, such as team-*, "
            f"of at most {room} characters."
        )
    return "" if "" in starts else starts[0]
