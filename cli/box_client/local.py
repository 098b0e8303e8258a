"""Finds the service, and the token for it."""

import os
import tempfile
from pathlib import Path

import msgspec

from box_client.errors import Invalid, Unauthorized, Unreachable
from box_client.text import read_text_file

SERVICE_FILE = "service.json"
ADMIN_TOKEN_FILE = "admin-token"
LOGIN_FILE = "client/login.json"
# `box ssh` sends this variable: OpenSSH would otherwise report death by any signal as 255.
SIGNAL_AS_STATUS = "BOX_SIGNAL_AS_STATUS"
NOT_RUNNING = "Start it with `box serve`, or use another with `box login URL`."


class Endpoint(msgspec.Struct, frozen=True):
    url: str
    token: str = ""


def xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "box"


def home() -> Path:
    chosen = os.environ.get("BOX_HOME")
    return Path(
        os.path.abspath(Path(chosen).expanduser() if chosen else xdg_folder("XDG_DATA_HOME", ".local/share"))
    )


def find_service(url: str | None = None, token: str | None = None) -> Endpoint:
    """The arguments, then BOX_URL and BOX_TOKEN, what `box login` stored, and the service in BOX_HOME."""
    if token is not None and not token.strip():  # Falling back could give more rights than were meant.
        raise Unauthorized("The token is empty. `box token create NAME` makes one.")
    usual_url = os.environ.get("BOX_URL", "").strip().rstrip("/")
    url = (url or usual_url).strip().rstrip("/")
    token = (token or (os.environ.get("BOX_TOKEN", "") if usual_url in ("", url) else "")).strip()
    if url and token:
        return Endpoint(url, token)
    # A stored token goes only to the service that it is for.
    if (login := _read(LOGIN_FILE)) and url in ("", login.url):
        return Endpoint(login.url, token or login.token)
    if (service := _read(SERVICE_FILE)) and url in ("", service.url):
        return Endpoint(service.url, token or read_text_file(home() / ADMIN_TOKEN_FILE).strip())
    if url:
        raise Unauthorized(f"There is no token for {url}. Set BOX_TOKEN, or run `box login {url}`.")
    raise Unreachable(f"The service is not running in {home()}. {NOT_RUNNING}")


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
