"""Writes what a box must know of its host and itself: name, resolver, mirrors, certificate authorities."""

import contextlib
import hashlib
import os
from pathlib import Path

from box_guest import login_shells

# In the format of sha256sum: what Box last wrote to each file.
WRITTEN = Path("/var/lib/box/written")
HOST_AUTHORITIES = Path("/usr/local/share/ca-certificates/box-host.crt")
SECRETS_AUTHORITY = Path("/usr/local/share/ca-certificates/box-secrets.crt")
BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


def apply(files: dict[str, str], machine_id: str, authorities: str) -> None:
    # A full or damaged disk must not stop the start: the user needs the box to mend it.
    with contextlib.suppress(OSError):
        _replace(Path("/etc/machine-id"), f"{machine_id}\n".encode())
    with contextlib.suppress(OSError):
        _update_unedited(files | login_shells.PROFILE)
    login_shells.drop_image_path()
    with contextlib.suppress(OSError):
        trust(HOST_AUTHORITIES, authorities.encode())


def _update_unedited(files: dict[str, str]) -> None:
    """Once the user has edited or removed a file, it is theirs."""
    lines = (_read(WRITTEN) or b"").decode(errors="replace").splitlines()
    written = {line[66:]: line[:64] for line in lines}
    for name, text in files.items():
        present = _read(Path(name))
        if written.get(name) == (None if present is None else _digest(present)) or present == text.encode():
            _replace(Path(name), text.encode())
            written[name] = _digest(text.encode())
    _replace(WRITTEN, "".join(f"{digest}  {name}\n" for name, digest in written.items()).encode())


def trust(file: Path, authorities: bytes) -> None:
    previous = _read(file) or b""
    if previous != authorities:
        bundle = _read(BUNDLE) or b""
        _replace(BUNDLE, (bundle.replace(previous, b"") if previous else bundle) + authorities)
        _replace(file, authorities)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _replace(path: Path, content: bytes) -> None:
    if _read(path) != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = path.with_name(f".{path.name}.box")
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file)  # A crash would leave it empty, which looks like the user's own edit.
        os.replace(aside, path)
