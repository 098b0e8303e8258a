"""Writes what a box must know of its host and itself: name, resolver, mirrors, certificate authorities."""

import contextlib
import hashlib
from pathlib import Path
from typing import NamedTuple

from box_guest import linux, login_shells

# In the format of sha256sum: what Box last wrote to each file.
WRITTEN = Path("/var/lib/box/written")
MACHINE_ID = Path("/etc/machine-id")
HOST_AUTHORITIES = Path("/usr/local/share/ca-certificates/box-host.crt")
SECRETS_AUTHORITY = Path("/usr/local/share/ca-certificates/box-secrets.crt")
BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


class Given(NamedTuple):
    files: dict[str, str] = {}  # noqa: RUF012 - never changed
    machine_id: str | None = None
    authorities: str | None = None


def apply(given: Given, before: Given) -> None:
    """Looks only at what differs from `before`."""
    # A full or damaged disk must not stop the start: the user needs the box to mend it.
    files = {name: text for name, text in given.files.items() if before.files.get(name) != text}
    if given.machine_id != before.machine_id:
        files |= login_shells.PROFILE
        login_shells.drop_image_path()
        with contextlib.suppress(OSError):
            _replace({MACHINE_ID: f"{given.machine_id}\n".encode()})
    with contextlib.suppress(OSError):
        _replace(_unedited(files))
    if given.authorities != before.authorities:
        with contextlib.suppress(OSError):
            trust(HOST_AUTHORITIES, (given.authorities or "").encode())


def _unedited(files: dict[str, str]) -> dict[Path, bytes]:
    """Once the user has edited or removed a file, it is theirs."""
    lines = (_read(WRITTEN) or b"").decode(errors="replace").splitlines()
    written, contents = {line[66:]: line[:64] for line in lines}, {}
    for name, text in files.items():
        present = _read(Path(name))
        if written.get(name) == (None if present is None else _digest(present)) or present == text.encode():
            contents[Path(name)] = text.encode()
            written[name] = _digest(text.encode())
    return contents | {WRITTEN: "".join(f"{digest}  {name}\n" for name, digest in written.items()).encode()}


def trust(file: Path, authorities: bytes) -> None:
    previous = _read(file) or b""
    if previous != authorities:
        bundle = _read(BUNDLE) or b""
        _replace(
            {BUNDLE: (bundle.replace(previous, b"") if previous else bundle) + authorities, file: authorities}
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _replace(contents: dict[Path, bytes]) -> None:
    """In order, as far as it gets."""
    asides: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if _read(path) != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                (aside := path.with_name(f".{path.name}.box")).write_bytes(content)
                asides[aside] = path
    finally:
        # A crash could leave a new file empty, which looks like the user's own edit. Ext4 itself sees to it
        # that one which replaces another is whole.
        if not all(map(Path.exists, asides.values())):
            linux.sync_file_system("/")
        for aside, path in asides.items():
            aside.replace(path)
