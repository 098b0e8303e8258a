"""The service's settings: a flag, then a BOX_* variable, then config.toml, then the default."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from box_app.domain import Domain
from box_app.lifecycle.thinning import DAY, Retention
from box_client import local, units
from box_client.errors import Invalid
from box_client.text import read_text_file
from box_storage.buckets.location import Location
from box_storage.errors import BucketMisconfigured


class Address(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True)
class Settings:
    home: Path
    cache: Path
    bucket: Location
    listen: Address
    ssh_listen: Address
    tls_cert: Path | None
    tls_key: Path | None
    domain: Domain
    max_requests: int
    stall_limit: float
    hook_limit: float
    checkpoint_interval: float
    memory_limit: int | None
    cgroup: Path | None
    zfs_dataset: str | None
    passphrase: str | None = field(repr=False)
    archive_after: float | None
    prune_interval: float | None
    retention: Retention


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def _address(text: str) -> Address:
    match = re.fullmatch(r"(?:(?:\[(.+)\]|([^:\s]*)):)?([0-9]{1,5})", text)
    if match is None or int(match[3]) > 65535:
        raise Invalid(f"{text!r} is not an address. Give HOST:PORT, such as 127.0.0.1:7070.")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise Invalid(f"{text!r} is not a whole number of 1 or more.")
    return int(text)


def _interval(text: str) -> float:
    if not 1 <= (seconds := units.parse_duration(text)) <= 36500 * DAY:
        raise Invalid(f"{text!r} must be between 1s and 36500d.")
    return seconds


def _interval_or_never(text: str) -> float | None:
    return None if text.lower() == "never" else _interval(text)


def _cgroup(text: str) -> Path:
    if not os.path.isabs(text):
        raise Invalid(f"{text!r} is not a cgroup. Give its full path, under /sys/fs/cgroup.")
    return Path(text)


def _dataset(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.:-]*(/[\w.:-]+)*", text, re.ASCII) or len(text) > 150:
        raise Invalid(f"{text!r} is not a ZFS dataset. Give one such as tank/box, not a path.")
    return text


PARSERS: dict[str, Callable[[str], Any]] = {
    "cache": _path,
    "bucket": Location.parse,
    "listen": _address,
    "ssh_listen": _address,
    "tls_cert": _path,
    "tls_key": _path,
    "domain": Domain.parse,
    "max_requests": _count,
    "stall_limit": _interval,
    "hook_limit": _interval,
    "checkpoint_interval": _interval,
    "memory_limit": units.parse_size,
    "cgroup": _cgroup,
    "zfs_dataset": _dataset,
    "passphrase": str,
    "archive_after": _interval_or_never,
    "prune_interval": _interval_or_never,
    **{f"keep_{name}": _interval for name in Retention._fields},
}
PATH_KEYS = ("cache", "bucket", "tls_cert", "tls_key")


def load(flags: Mapping[str, str | None]) -> Settings:
    home = local.home()
    config = home / "config.toml"
    from_file = _read_config(config)
    values: dict[str, Any] = {
        "cache": local.xdg_folder("XDG_CACHE_HOME", ".cache"),
        "bucket": Location(str(home / "bucket")),
        "listen": Address("127.0.0.1", 7070),
        "ssh_listen": Address("127.0.0.1", 2222),
        "tls_cert": None,
        "tls_key": None,
        "domain": Domain(),
        "max_requests": 1000,
        "stall_limit": 300,
        "hook_limit": 600,
        "checkpoint_interval": 300,
        "memory_limit": None,
        "cgroup": None,
        "zfs_dataset": None,
        "passphrase": None,
        "archive_after": 14 * DAY,
        "prune_interval": DAY,
    }
    for key, parse in PARSERS.items():
        variable = f"BOX_{key.upper()}"
        sources = (
            (f"--{key.replace('_', '-')}", flags.get(key)),
            (variable, os.environ.get(variable)),
            (f"{key} in {config}", from_file.get(key)),
        )
        if key == "passphrase" and (
            blank := [origin for origin, text in sources if text is not None and not text.strip()]
        ):
            # More likely a secret that failed to load than a wish to store everything in the clear.
            raise Invalid(f"{blank[0]} is empty. Give a passphrase, or leave the setting out.")
        if given := next(((origin, text) for origin, text in sources if text and text.strip()), None):
            try:
                values[key] = parse(given[1].strip())
            except (Invalid, BucketMisconfigured) as error:
                raise Invalid(f"{given[0]}: {error}") from None
    kept = {name: values.pop(f"keep_{name}") for name in Retention._fields if f"keep_{name}" in values}
    return Settings(home=home, retention=Retention(**kept), **values)


def unknown_variables() -> list[str]:
    """Only warnings: other programs use the BOX_ prefix too."""
    known = [f"BOX_{key.upper()}" for key in (*PARSERS, "home", "url", "token")]
    return [
        f"{name} is not a setting of Box.{_suggestion(name, known)}"
        for name in os.environ
        if name.startswith("BOX_") and name not in known
    ]


def _read_config(path: Path) -> dict[str, str]:
    if not os.path.exists(path):
        return {}
    try:
        table = tomllib.loads(read_text_file(path))
    except tomllib.TOMLDecodeError as error:
        raise Invalid(
            f'{path} is not valid TOML: {error}. Lines look like: listen = "127.0.0.1:7070"'
        ) from None
    settings = {}
    for key, value in table.items():
        if key not in PARSERS:
            hint = _suggestion(key.lower().removeprefix("box_"), list(PARSERS))
            raise Invalid(f"{key!r} in {path} is not a setting.{hint or ' They are: ' + ', '.join(PARSERS)}")
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise Invalid(f"{key} in {path} must be text in quotes.")
        text = str(value).strip()
        is_path = key in PATH_KEYS and text and "://" not in text
        # Relative to the file, not to wherever the service was started.
        settings[key] = str(path.parent / os.path.expanduser(text)) if is_path else text
    return settings


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""
