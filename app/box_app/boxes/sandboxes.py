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


def for_a_fork(sandbox: Sandbox, timeout: float, token: str) -> Sandbox:
    kept = {name: getattr(sandbox, name) for name in ("metadata", "on_timeout", "auto_resume", "retention")}
    return Sandbox(sandbox.template, timeout=timeout, holders=[token], **kept)


def running(config: Config, now: datetime, timeout: float | None = None) -> Config:
    """With its whole timeout before it: this one, or else the last."""
    sandbox = of(config)
    timeout = sandbox.timeout if timeout is None else timeout
    end, is_paused_then = now + timedelta(seconds=timeout), sandbox.on_timeout != "delete"
    config = changed(
        config, timeout=timeout, has_begun=True, is_paused=False, pauses_at=end if is_paused_then else None
    )
    return _expiring(config, None if is_paused_then else end)


def extended(config: Config, now: datetime, timeout: float) -> Config:
    """It never brings the end nearer, and leaves one that is paused as it is."""
    sandbox = of(config)
    end = config.expires_at if sandbox.on_timeout == "delete" else sandbox.pauses_at
    is_short = not sandbox.is_paused and end is not None and end < now + timedelta(seconds=timeout)
    return running(config, now, timeout) if is_short else config


def paused(config: Config, now: datetime, *, memory: bool) -> Config:
    """`pauses_at` stays until its box is at rest, so that a pause which is cut short is finished."""
    return retained(changed(config, is_paused=True, keeps_memory=memory, pauses_at=now), now)


def retained(config: Config, since: datetime) -> Config:
    """Of one that is paused."""
    retention = of(config).retention
    return _expiring(config, None if retention is None else since + timedelta(seconds=retention))


def with_timeout(config: Config, now: datetime, timeout: float) -> Config:
    """One that ends in a deletion takes the place of its owner's expiry."""
    if (sandbox := of(config)).is_paused:
        raise NotFound("The sandbox is paused, and so has no timeout. Connect to it first.")
    return running(changed(config, is_kept=sandbox.is_kept and sandbox.on_timeout != "delete"), now, timeout)


def with_retention(config: Config, now: datetime, retention: float | None) -> Config:
    """It takes the place of its owner's expiry, once the sandbox is paused."""
    sandbox = of(config)
    config = changed(config, retention=retention, is_kept=sandbox.is_kept and retention is None)
    return retained(config, now) if sandbox.is_paused else config


def with_use(config: Config, used_at: datetime | None) -> Config:
    """A paused one's retention counts from the last use of its box, by whatever way."""
    if not (used_at and config.sandbox and config.sandbox.is_paused and config.expires_at):
        return config
    later = retained(config, used_at)
    return later if later.expires_at and later.expires_at > config.expires_at else config


def ends_in_deletion(sandbox: Sandbox) -> bool:
    return sandbox.on_timeout == "delete" and not sandbox.is_kept


def safer(one: Config, other: Sandbox | SandboxSnapshot | None) -> Sandbox | SandboxSnapshot | None:
    """Of two accounts of a sandbox, when it is not known which is the later."""
    if not (one.sandbox and isinstance(other, Sandbox)):
        return one.e2b or other
    chosen = one.sandbox if one.sandbox.is_paused and not other.is_paused else other
    return replace(chosen, is_kept=one.sandbox.is_kept or other.is_kept)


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


def snapshot_name(patterns: Sequence[str] | None, title: str) -> str:
    """Of the box that holds the snapshot with that title. Its digits keep it from passing for a title."""
    name = new_name(patterns, "snap", plain(title))
    words = "-".join(re.findall("[a-z0-9]+", plain(title)))[: max(MAX_NAME - len(name) - 1, 0)].rstrip("-")
    return f"{name}-{words}" if words else name


def plain(template: str) -> str:
    """E2B's names have no case, and one with no tag has the tag `default`."""
    return template.lower().removesuffix(":default")


def _expiring(config: Config, moment: datetime | None) -> Config:
    return config if of(config).is_kept else replace(config, expires_at=moment)


def _prefix(patterns: Sequence[str] | None) -> str:
    room = MAX_NAME - len("snap-") - 16
    starts = [each[:-1] for each in patterns or ["*"] if each.endswith("*") and len(each) <= room + 1]
    if not starts:
        raise Forbidden(
            "Box chooses a sandbox's name, so the token's scope needs a prefix, such as team-*, "
            f"of at most {room} characters."
        )
    return "" if "" in starts else starts[0]
