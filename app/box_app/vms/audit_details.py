"""How requests that carry variables go into the trail: those are named, and their values never kept."""

import shlex

from box_app.boxes.box import Box
from box_app.vms.tools import READ_ONLY_SFTP_SERVER, SFTP_SERVER
from box_client.types import BoxSettings
from box_hypervisor.guest_messages import Exec

USUAL_VARIABLES = ("TERM", "LANG", "SSH_CLIENT", "SSH_CONNECTION")
SETTINGS = (
    *("memory", "cpus", "disk", "idle", "expires", "public", "http_port"),
    *("before_sleep", "after_wake", "auto_wake", "labels", "add_labels", "remove_labels"),
)


def as_text(command: str | list[str] | None) -> str | None:
    return shlex.join(command) if isinstance(command, list) else command


def text_of(spec: Exec) -> str:
    return as_text(spec.command) or "(a login shell)"


def is_sftp(spec: Exec) -> bool:
    return spec.command in (SFTP_SERVER, READ_ONLY_SFTP_SERVER)


def command(box: Box, spec: Exec, why: str | None = None) -> None:
    if is_sftp(spec):
        return box.note("transfer", action="sftp")
    box.note(
        "command",
        user=spec.user,
        cwd=spec.cwd,
        tty=spec.terminal is not None or None,
        session=spec.session and spec.session.id,
        why=why,
        command=text_of(spec),
        env=[name for name in spec.env if name not in USUAL_VARIABLES] or None,
    )


def settings(box: Box, request: BoxSettings) -> None:
    given = {name: getattr(request, name) for name in SETTINGS}
    box.note("settings", **given, env=list(request.env or ()) or None)
