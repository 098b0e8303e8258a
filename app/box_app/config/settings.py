"""The service's settings: a flag, then a BOX_* variable, then config.toml, then the default."""

import difflib
import ipaddress
import os
import re
import socket
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from box_app.checkpoints.retention import DAY, Retention
from box_app.config.domain import Domain
from box_client import local, paths, units
from box_client.errors import Invalid
from box_client.text import read_text_file
from box_hypervisor.driver import Accelerator
from box_storage.buckets.location import Location
from box_storage.errors import BucketMisconfigured


class Address(NamedTuple):
    host: str
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    @property
    def is_exposed(self) -> bool:
        """Whether listening here reaches beyond loopback. Blocks."""
        try:
            found = socket.getaddrinfo(self.host, self.port, self.family)
        except (OSError, UnicodeError):
            return False  # Nor can it be listened on.
        return not all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)


@dataclass(frozen=True)
class Settings:
    home: Path
    cache: Path
    bucket: Location
    listen: Address
    ssh_listen: Address
    tls_cert: Path | None
    tls_key: Path | None
    plain_http: bool
    accelerator: Accelerator | None
    domain: Domain
    max_requests: int
    stall_limit: float
    hook_limit: float
    checkpoint_interval: float
    memory_limit: int | None
    cgroup: Path | None
    zfs_dataset: str | None
    passphrase: str | None = field(repr=False)
    encryption: Literal["off"] | None
    archive_after: float | None
    prune_interval: float | None
    retention: Retention
    # What the operator says of a home that looks like a copy. Only flags, since each is for one start.
    moved: bool
    as_copy: bool

    @property
    def has_bucket_in_home(self) -> bool:
        """Blocks."""
        folder = self.bucket.folder
        if folder is None or not folder.is_relative_to(self.home):
            return False
        return folder.resolve().is_relative_to(self.home.resolve())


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


def _accelerator(text: str) -> str:
    if text.lower() not in ("kvm", "tcg"):
        raise Invalid(f"{text!r} is not an accelerator. Give kvm, or tcg for emulation.")
    return text.lower()


def _encryption(text: str) -> str:
    if text.lower() != "off":
        raise Invalid(f"{text!r} is not a choice. Give off, or leave this out and set BOX_PASSPHRASE.")
    return "off"


def _cgroup(text: str) -> Path:
    if not os.path.isabs(text):
        raise Invalid(f"{text!r} is not a cgroup. Give its full path, under /sys/fs/cgroup.")
    return paths.parse(text)


def _dataset(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.:-]*(/[\w.:-]+)*", text, re.ASCII) or len(text) > 150:
        raise Invalid(f"{text!r} is not a ZFS dataset. Give one such as tank/box, not a path.")
    return text


PARSERS: dict[str, Callable[[str], Any]] = {
    "cache": Path,
    "bucket": Location.parse,
    "listen": _address,
    "ssh_listen": _address,
    "tls_cert": Path,
    "tls_key": Path,
    "plain_http": units.parse_switch,
    "accelerator": _accelerator,
    "domain": Domain.parse,
    "max_requests": _count,
    "stall_limit": _interval,
    "hook_limit": _interval,
    "checkpoint_interval": _interval,
    "memory_limit": units.parse_size,
    "cgroup": _cgroup,
    "zfs_dataset": _dataset,
    "passphrase": str,
    "encryption": _encryption,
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
        "plain_http": False,
        "accelerator": None,
        "domain": Domain(),
        "max_requests": 1000,
        "stall_limit": 300,
        "hook_limit": 600,
        "checkpoint_interval": 300,
        "memory_limit": None,
        "cgroup": None,
        "zfs_dataset": None,
        "passphrase": None,
        "encryption": None,
        "moved": bool(flags.get("moved")),
        "as_copy": bool(flags.get("as_copy")),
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
                # The file's paths are relative to it, not to wherever the service was started.
                values[key] = parse(_in_full(key, given[1].strip(), home if given == sources[-1] else Path()))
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


def _in_full(key: str, text: str, relative_to: Path) -> str:
    if key not in PATH_KEYS or (key == "bucket" and "://" in text):
        return text
    hint = "Give a folder's path or s3://BUCKET/PREFIX." if key == "bucket" else ""
    return str(paths.parse(text, relative_to, hint))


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
        is_switch = PARSERS[key] is units.parse_switch
        if (isinstance(value, bool) and not is_switch) or not isinstance(value, str | int):
            raise Invalid(f"{key} in {path} must be text in quotes.")
        settings[key] = str(value)
    return settings


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""
