"""The service's settings. Each is one field of `Settings`, which gives its variable and its key their names.

A flag comes first, then the BOX_* variable, then config.toml, and then the default.
"""

# ruff: noqa: RUF009 - `_setting` gives a field, not a default

import difflib
import ipaddress
import os
import re
import socket
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from box_app.config.domain import Domain
from box_client import local, paths, units
from box_client.errors import Invalid
from box_client.text import read_text_file
from box_hypervisor.driver import Accelerator
from box_storage.buckets.location import Location
from box_storage.errors import BucketMisconfigured

T = TypeVar("T")

MAX_SPARES = 100
DAY = 86400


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


def _address(text: str) -> Address:
    match = re.fullmatch(r"(?:(?:\[(.+)\]|([^:\s]*)):)?([0-9]{1,5})", text)
    if match is None or int(match[3]) > 65535:
        raise Invalid(f"{text!r} is not an address. Give HOST:PORT, such as 127.0.0.1:7070.")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise Invalid(f"{text!r} is not a whole number of 1 or more.")
    return int(text)


def _spares(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text) or int(text) > MAX_SPARES:
        raise Invalid(f"{text!r} is not a number of spares. Give one from 0 to {MAX_SPARES}.")
    return int(text)


def _interval(text: str) -> float:
    if not 1 <= (seconds := units.parse_duration(text)) <= 36500 * DAY:
        raise Invalid(f"{text!r} must be between 1s and 36500d.")
    return seconds


def _interval_or_never(text: str) -> float | None:
    return None if text.lower() == "never" else _interval(text)


def _accelerator(text: str) -> Accelerator:
    if text.lower() not in ("kvm", "tcg"):
        raise Invalid(f"{text!r} is not an accelerator. Give kvm, or tcg for emulation.")
    return "kvm" if text.lower() == "kvm" else "tcg"


def _encryption(text: str) -> Literal["off"]:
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


def _database(text: str) -> str:
    """No message quotes it, since it may hold a password."""
    if not re.fullmatch(r"postgres(ql)?://\S*", text):
        raise Invalid("That is not a database. Give a URL such as postgresql://USER:PASSWORD@HOST/DATABASE.")
    return text


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", text):
        raise Invalid(f"{text!r} is not a host's name. Give up to 64 letters, digits, hyphens and dots.")
    return text.lower()


def _lease(text: str) -> float:
    if not 2 <= (seconds := units.parse_duration(text)) <= 3600:
        raise Invalid(f"{text!r} must be between 2s and 1h.")
    return seconds


def _setting(parse: Callable[[str], T], default: T | Callable[[Path], T], *, is_path: bool = False) -> T:
    """A default that is a function is given BOX_HOME."""
    return cast(T, field(metadata={"declared": _Declared(parse, default, is_path)}))


class _Declared(NamedTuple):
    parse: Callable[[str], object]
    default: object
    is_path: bool


# With no repr, since that would show the passphrase.
@dataclass(frozen=True, repr=False)
class Settings:
    home: Path
    # What the operator says of a home that looks like a copy. Only flags, since each is for one start.
    moved: bool
    as_copy: bool

    cache: Path = _setting(Path, lambda _: local.xdg_folder("XDG_CACHE_HOME", ".cache"), is_path=True)
    bucket: Location = _setting(Location.parse, lambda home: Location(str(home / "bucket")), is_path=True)
    listen: Address = _setting(_address, Address("127.0.0.1", 7070))
    ssh_listen: Address = _setting(_address, Address("127.0.0.1", 2222))
    tls_cert: Path | None = _setting(Path, None, is_path=True)
    tls_key: Path | None = _setting(Path, None, is_path=True)
    plain_http: bool = _setting(units.parse_switch, False)
    accelerator: Accelerator | None = _setting(_accelerator, None)
    domain: Domain = _setting(Domain.parse, Domain())
    e2b_public_ports: bool = _setting(units.parse_switch, False)
    max_requests: int = _setting(_count, 1000)
    stall_limit: float = _setting(_interval, 300)
    hook_limit: float = _setting(_interval, 600)
    checkpoint_interval: float = _setting(_interval, 300)
    sync_interval: float | None = _setting(_interval_or_never, 15)
    memory_limit: int | None = _setting(units.parse_size, None)
    spares: int = _setting(_spares, 1)
    cgroup: Path | None = _setting(_cgroup, None)
    zfs_dataset: str | None = _setting(_dataset, None)
    passphrase: str | None = _setting(str, None)
    encryption: Literal["off"] | None = _setting(_encryption, None)
    archive_after: float | None = _setting(_interval_or_never, 14 * DAY)
    prune_interval: float | None = _setting(_interval_or_never, DAY)
    keep_all: float = _setting(_interval, DAY)
    keep_hourly: float = _setting(_interval, 7 * DAY)
    keep_daily: float = _setting(_interval, 90 * DAY)
    # For new boxes. `identity/defaults.py` checks them as it does a token's.
    default_image: str | None = _setting(str, None)
    default_memory: str | None = _setting(str, None)
    default_cpus: int | None = _setting(_count, None)
    default_disk: str | None = _setting(str, None)
    default_idle: str | None = _setting(str, None)
    default_expires: str | None = _setting(str, None)
    default_network: str | None = _setting(str, None)
    fleet: str | None = _setting(_database, None)
    host_name: str = _setting(_host_name, lambda _: socket.gethostname().lower())
    fleet_listen: Address | None = _setting(_address, None)
    fleet_lease: float = _setting(_lease, 30)

    @property
    def has_bucket_in_home(self) -> bool:
        """Blocks."""
        folder = self.bucket.folder
        if folder is None or not folder.is_relative_to(self.home):
            return False
        return folder.resolve().is_relative_to(self.home.resolve())


DECLARED: dict[str, _Declared] = {
    each.name: each.metadata["declared"] for each in fields(Settings) if each.metadata
}


def load(flags: Mapping[str, str | None]) -> Settings:
    home = local.home()
    config = home / "config.toml"
    from_file = _read_config(config)
    values: dict[str, Any] = {}
    for key, (parse, default, _) in DECLARED.items():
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
        else:
            values[key] = default(home) if callable(default) else default
    return Settings(home=home, moved=bool(flags.get("moved")), as_copy=bool(flags.get("as_copy")), **values)


def unknown_variables() -> list[str]:
    """Only warnings: other programs use the BOX_ prefix too."""
    known = [f"BOX_{key.upper()}" for key in (*DECLARED, "home", "url", "token")]
    return [
        f"{name} is not a setting of Box.{_suggestion(name, known)}"
        for name in os.environ
        if name.startswith("BOX_") and name not in known
    ]


def _in_full(key: str, text: str, relative_to: Path) -> str:
    if not DECLARED[key].is_path or (key == "bucket" and "://" in text):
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
        if key not in DECLARED:
            hint = _suggestion(key.lower().removeprefix("box_"), list(DECLARED))
            raise Invalid(f"{key!r} in {path} is not a setting.{hint or ' They are: ' + ', '.join(DECLARED)}")
        is_switch = DECLARED[key].parse is units.parse_switch
        if (isinstance(value, bool) and not is_switch) or not isinstance(value, str | int):
            raise Invalid(f"{key} in {path} must be text in quotes.")
        settings[key] = str(value)
    return settings


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""
