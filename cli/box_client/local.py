"""Finds the service, and the token for it."""

import contextlib
import ipaddress
import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from box_client import paths
from box_client.errors import Invalid, Unauthorized, Unreachable
from box_client.text import read_text_file
from box_client.units import parse_switch

SERVICE_FILE = "service.json"
ADMIN_TOKEN_FILE = "admin-token"
LOGIN_FILE = "client/login.json"
# Plain HTTP to these has been agreed to already.
KNOWN_SERVICES = (LOGIN_FILE, SERVICE_FILE)
# `box ssh` sends this variable: OpenSSH would otherwise report death by any signal as 255.
SIGNAL_AS_STATUS = "BOX_SIGNAL_AS_STATUS"
NOT_RUNNING = "Start it with `box serve`, or use another with `box login URL`."


class Endpoint(msgspec.Struct, frozen=True):
    url: str
    token: str = ""


def xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "box"


def home() -> Path:
    if not (chosen := os.environ.get("BOX_HOME")):
        return Path(os.path.abspath(xdg_folder("XDG_DATA_HOME", ".local/share")))
    try:
        return paths.parse(chosen)
    except Invalid as error:
        raise Invalid(f"BOX_HOME: {error}") from None


def find_service(url: str | None = None, token: str | None = None) -> Endpoint:
    """The arguments, then BOX_URL and BOX_TOKEN, what `box login` stored, and the service in BOX_HOME."""
    if token is not None and not token.strip():  # Falling back could give more rights than were meant.
        raise Unauthorized("The token is empty. `box token create NAME` makes one.")
    usual_url = os.environ.get("BOX_URL", "").strip().rstrip("/")
    url = (url or usual_url).strip().rstrip("/")
    token = (token or (os.environ.get("BOX_TOKEN", "") if usual_url in ("", url) else "")).strip()
    if url and token:
        if _is_in_the_clear(url) and not any(each and each.url == url for each in map(_read, KNOWN_SERVICES)):
            require_encryption(url)
        return Endpoint(url, token)
    # A stored token goes only to the service that it is for.
    if (login := _read(LOGIN_FILE)) and url in ("", login.url):
        return Endpoint(login.url, token or login.token)
    if (service := _read(SERVICE_FILE)) and url in ("", service.url):
        return Endpoint(service.url, token or read_text_file(home() / ADMIN_TOKEN_FILE).strip())
    if url:
        raise Unauthorized(f"There is no token for {url}. Set BOX_TOKEN, or run `box login {url}`.")
    raise Unreachable(f"The service is not running in {home()}. {NOT_RUNNING}")


def require_encryption(url: str) -> None:
    """The first request carries the token, so the service's own refusal would come too late."""
    try:
        if not _is_in_the_clear(url) or parse_switch(os.environ.get("BOX_PLAIN_HTTP") or "false"):
            return
    except Invalid as error:
        raise Invalid(f"BOX_PLAIN_HTTP: {error}") from None
    raise Invalid(
        f"Your token would cross the network unencrypted to {url}. "
        "Use https://, or set BOX_PLAIN_HTTP=true if a VPN encrypts the traffic."
    )


def write_private(name: str, content: bytes) -> Path:
    """A file in BOX_HOME that only its owner can read. One that already has the content is left alone."""
    path = home() / name
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(0o600)
    if path.read_bytes() != content:
        fd, aside = tempfile.mkstemp(dir=path.parent)
        with open(fd, "wb") as file:
            file.write(content)
        os.replace(aside, path)
    return path


def _is_in_the_clear(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False  # The transport refuses it.
    if parts.scheme != "http" or not parts.hostname:
        return False
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(parts.hostname)
        return not (address.is_loopback or address.is_unspecified)
    return parts.hostname != "localhost"


def _read(name: str) -> Endpoint | None:
    path = home() / name
    try:
        return msgspec.json.decode(path.read_bytes(), type=Endpoint)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}. Check BOX_HOME.") from None
    except msgspec.DecodeError:
        raise Invalid(f"{path} is damaged. Remove it.") from None
