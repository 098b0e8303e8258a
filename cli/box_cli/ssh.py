"""Stock OpenSSH, with a key and a known host that need no setting up."""

import hashlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import click

from box_cli.completion import name_argument
from box_client import local
from box_client.client import Client
from box_client.errors import BoxError, Invalid


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--tty", "-t", is_flag=True, help="Give the command a terminal.")
@name_argument
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def ssh(tty: bool, name: str, command: tuple[str, ...]) -> None:
    """Log in to a box, or run a shell command there."""
    client = Client()
    options = {**_options(client), "User": client.info(name).name, "SetEnv": f"{local.SIGNAL_AS_STATUS}=1"}
    words = command[1:] if command[:1] == ("--",) else command
    arguments = [f"-o{key} {value}" for key, value in options.items()]
    # The user's own configuration is for other hosts, and could send this elsewhere.
    os.execv(
        _program("ssh"),
        ["ssh", "-Fnone", "-oLogLevel ERROR", *arguments, *(["-t"] * tty), "--", "box", *words],
    )


@click.command("ssh-config")
@click.argument("names", nargs=-1, metavar="[NAME]...")
def ssh_config(names: tuple[str, ...]) -> None:
    """Print entries for ~/.ssh/config, for plain ssh and VS Code.

    Each box is then a host called NAME, and NAME.box.
    """
    client = Client()
    boxes = [client.info(name) for name in names] or client.boxes()
    options = "".join(f"  {key} {value}\n" for key, value in _options(client).items())
    entries = [f"Host {box.name} {box.name}.box\n  User {box.name}\n{options}" for box in boxes]
    click.echo("\n".join(entries) or "# There are no boxes yet. Run this again after `box create NAME`.")


def _options(client: Client) -> dict[str, str]:
    """Registers this user's key, and learns the host's over the API: so there is nothing to confirm."""
    status = client.status()
    key = _own_key(client.endpoint.token)
    client.add_keys(key.with_suffix(".pub").read_text())
    alias = f"box-{client.host.replace(':', '-')}-{status.ssh_port}"
    known_hosts = local.write_private(
        f"client/known_hosts.{alias}", f"{alias} {status.ssh_host_key}\n".encode()
    )
    return {
        "HostName": client.host.replace("%", "%%"),
        "Port": str(status.ssh_port),
        "IdentityFile": _quoted(key),
        "IdentitiesOnly": "yes",
        "HostKeyAlias": alias,
        "UserKnownHostsFile": _quoted(known_hosts),
        "StrictHostKeyChecking": "yes",
    }


def _own_key(token: str) -> Path:
    """One for each token, since a key has the scope of the token that added it."""
    import fcntl  # Not on Windows.

    key = local.home() / f"client/key-{hashlib.sha256(f'key for {token}'.encode()).hexdigest()[:12]}"
    with local.write_private("client/lock", b"").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two first logins at once must end up with one key.
        if not (key.exists() and key.with_suffix(".pub").exists()):
            key.unlink(missing_ok=True)
            comment = f"box ssh on {socket.gethostname()}"
            argv = [_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", comment, "-f", str(key)]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode != 0:
                raise BoxError(f"ssh-keygen failed: {done.stderr.strip()}")
    return key


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BoxError(f"{name} is not installed. Install OpenSSH's client, or use `box exec --tty NAME`.")


def _quoted(path: Path) -> str:
    if "\n" in str(path) or "${" in str(path):
        raise Invalid(f"OpenSSH cannot be given the path {str(path)!r}. Set another BOX_HOME.")
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


COMMANDS = [ssh, ssh_config]
