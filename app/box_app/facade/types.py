"""What front ends give to the facade and get from it, beyond the wire types in `box_client.types`."""

from datetime import datetime
from typing import NamedTuple, Protocol

from box_app.auth.console_logins import LOGIN_LIFETIME as CONSOLE_LOGIN_LIFETIME
from box_app.auth.console_logins import ConsoleLogin
from box_app.auth.sandbox_passes import Passes
from box_app.auth.url_logins import COOKIE_LIFETIME as URL_LOGIN_LIFETIME
from box_app.auth.url_logins import LOGIN_PATH as URL_LOGIN_PATH
from box_app.auth.url_logins import UrlLogin
from box_app.boxes.labels import Filter
from box_app.boxes.sites import Site
from box_app.boxes.validation import mode_bits, seconds, signal_number
from box_app.features.events import Query as EventQuery
from box_app.fleet.imports import passed_on
from box_app.fleet.peers import messages
from box_app.fleet.peers import ports as peer_ports
from box_app.fleet.peers.link import Link, LinkLost
from box_app.identity.callers import Caller
from box_app.identity.tokens import TOKEN_PATTERN
from box_app.runtime.buffered import Outcome
from box_app.runtime.commands import Command, Messenger
from box_app.runtime.files import checked as checked_path
from box_app.runtime.interpreter import CodeEvent, Count, Stderr, Stdout
from box_app.runtime.listeners import Listener, Port, PortHandler
from box_app.vms.outcomes import exit_code
from box_client.types import BoxInfo
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Chunk
from box_hypervisor.guest_messages import Exit, Terminal
from box_hypervisor.network.rules import MIRRORS
from box_storage.archive.documents import Sandbox, SandboxSnapshot

__all__ = [
    "CONSOLE_LOGIN_LIFETIME",
    "GUEST_FAILURES",
    "MIRRORS",
    "TOKEN_PATTERN",
    "URL_LOGIN_LIFETIME",
    "URL_LOGIN_PATH",
    "Caller",
    "Chunk",
    "CodeEvent",
    "Command",
    "ConsoleLogin",
    "Count",
    "EventQuery",
    "Exit",
    "Filter",
    "GuestRefused",
    "Link",
    "LinkLost",
    "Listener",
    "Log",
    "Login",
    "Messenger",
    "Outcome",
    "Passes",
    "Port",
    "PortHandler",
    "Sandbox",
    "SandboxSnapshot",
    "Site",
    "Stderr",
    "Stdout",
    "Summary",
    "Terminal",
    "UrlLogin",
    "checked_path",
    "exit_code",
    "messages",
    "mode_bits",
    "passed_on",
    "peer_ports",
    "seconds",
    "signal_number",
]

# What a handle raises once the box has stopped, or has dropped its end.
GUEST_FAILURES = (HypervisorError, GuestRefused)


class Summary(NamedTuple):
    info: BoxInfo
    # When it last stopped running.
    rested_at: datetime
    e2b: Sandbox | SandboxSnapshot | None = None


class Login(NamedTuple):
    """What an SSH client sets up for its session."""

    env: dict[str, str]
    terminal: Terminal | None
    # Carries a connection to the client's SSH agent, if the client forwards that.
    agent: PortHandler | None


class Log(Protocol):
    async def read(self) -> Chunk | None:
        """None at the end."""
