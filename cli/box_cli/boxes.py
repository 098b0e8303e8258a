"""Commands that make, show and change a box."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from box_cli import env_files, network
from box_cli.completion import name_argument
from box_cli.exec import env_option
from box_cli.listing import idle_time
from box_cli.output import complain, json_option, local_time, progress, report, say, table
from box_client.client import Client
from box_client.types import BoxInfo, BoxSettings, CreateBox, Fork
from box_client.units import format_duration, format_size

label_option = click.option(
    "--label", "add_labels", multiple=True, metavar="K=V", help="Add a label. May be repeated."
)
expires_option = click.option("--expires", metavar="TIME|never", help="Delete it this long from now.")


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--memory", metavar="SIZE", help="`box defaults` shows what a new box has."),
        click.option("--cpus", type=int, metavar="N"),
        click.option("--disk", metavar="SIZE", help="It can grow, but not shrink."),
        click.option("--idle", metavar="TIME|never", help="How long until it sleeps."),
        env_option("Set for every command and service. May be repeated."),
        click.option(
            "--env-file", multiple=True, type=Path, metavar="FILE", help="Lines of K=V, as in .env."
        ),
        label_option,
        expires_option,
        click.option("--before-sleep", metavar="SHELL-TEXT", help="Run first. If it fails, the sleep waits."),
        click.option("--after-wake", metavar="SHELL-TEXT", help="Run on waking. Empty text removes a hook."),
        click.option(
            "--auto-wake/--no-auto-wake",
            default=None,
            help="Wake for its own cron jobs, timers and sleeping jobs. A new box does.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("name")
@click.option("--image", help="One that `box image list` shows.")
@click.option("--run", is_flag=True, help="Run the image's ENTRYPOINT and CMD as the service `main`.")
@settings_options
@click.option("--from", "source", metavar="BOX[@CHECKPOINT]", help="Start from a copy of another box's disk.")
@click.option("--network", "mode", type=network.MODES, help="open is every public address.")
@network.allow_option
@click.option("--host", help="In a fleet. The default is wherever there is room.")
@json_option
def create(mode: network.Mode | None, allow: tuple[str, ...], as_json: bool, **fields: Any) -> None:
    """Create a box and start it. Memory and disk cost only what is used."""
    fields |= env_files.settings(fields.pop("env_file"), fields["env"])
    client = Client()
    with progress(client, "Starting the box"):
        box = client.create(CreateBox(**_given(fields), network=network.policy_of(mode, allow)))
    report(as_json, box, f"Created {box.name}. Log in with: box ssh {box.name}\n{_expiry(box)}".strip())
    _warn_of_variables(box, fields)


@click.command()
@click.argument("source", metavar="NAME[@ID]")
@click.argument("names", nargs=-1, required=True, metavar="NEW...")
@click.option("--memory", is_flag=True, help="Copy its running processes too.")
@click.option("--no-services", is_flag=True, help="Leave its services out.")
@label_option
@expires_option
@json_option
def fork(
    source: str,
    names: tuple[str, ...],
    no_services: bool,
    add_labels: tuple[str, ...],
    as_json: bool,
    **fields: Any,
) -> None:
    """Make copies of a box, as it is or as it was at a checkpoint."""
    name, _, checkpoint = source.partition("@")
    client = Client()
    request = Fork(
        names=list(names),
        checkpoint=checkpoint or None,
        services=not no_services,
        labels=list(add_labels),
        **fields,
    )
    with progress(client, "Forking"):
        forks = client.fork(name, request)
    report(as_json, forks, "\n".join(f"Created {box.name}. {box.notice or ''}".strip() for box in forks))


E2B_KINDS = {"sandbox": "a sandbox", "paused": "a paused sandbox", "snapshot": "a snapshot"}


@click.command()
@name_argument
@json_option
def info(name: str, as_json: bool) -> None:
    """Show a box, and what keeps it awake. Never wakes it."""
    box = Client().info(name)
    awake = "; ".join(box.awake_because) or f"nothing: it sleeps after {idle_time(box)} like this"
    rows = {
        "Name": box.name,
        "State": box.state,
        "Host": box.host,
        "Kept awake by": awake if box.state == "running" else None,
        "URL": f"{box.url} ({'public' if box.public else 'private'}), to port {box.http_port}",
        "Public ports": "all" if box.all_ports_public else ", ".join(map(str, box.public_ports)) or None,
        "To E2B's API": box.e2b and E2B_KINDS[box.e2b],
        "Network": network.summary(box.network),
        "Image": box.image,
        "User": box.user,
        "Working folder": box.workdir,
        "Memory": format_size(box.memory),
        "CPUs": str(box.cpus),
        "Disk": format_size(box.disk),
        "On this host": format_size(box.size_on_host or 0),
        "Fetched": f"{box.fetched:.0%} of its disk" if box.fetched < 1 else None,
        "Bucket": f"{format_duration(math.ceil(box.behind_seconds))} behind"
        if box.behind_seconds
        else "up to date",
        "Idle time": idle_time(box),
        "Next wake": box.next_wake and f"{local_time(box.next_wake.at)}, for {box.next_wake.cause}",
        "Own schedule": None if box.auto_wake else "does not wake it",
        "Before sleep": box.before_sleep,
        "After wake": box.after_wake,
        "Variables": ", ".join(box.env),
        "Labels": ", ".join(box.labels),
        "Created": local_time(box.created_at) + (f", by {box.created_by}" if box.created_by else ""),
        "Forked from": box.parent,
        "Last used": box.last_used_at and local_time(box.last_used_at),
        "Expires": box.expires_at and local_time(box.expires_at),
        "Checkpoint": box.checkpoint,
        "Pending": _restart_advice(box),
        "Notice": box.notice,
    }
    report(as_json, box, table([(label, value) for label, value in rows.items() if value]))


@click.command("set")
@name_argument
@settings_options
@click.option("--unset", multiple=True, metavar="K", help="Remove a variable. May be repeated.")
@click.option("--remove-label", "remove_labels", multiple=True, metavar="K[=V]", help="May be repeated.")
@click.option("--clear-labels", is_flag=True, help="Remove all the labels that it had.")
@json_option
def set_settings(name: str, unset: tuple[str, ...], clear_labels: bool, as_json: bool, **fields: Any) -> None:
    """Change a box's size, idle time, expiry, labels, variables or hooks."""
    fields["labels"] = [] if clear_labels else None
    fields |= env_files.settings(fields.pop("env_file"), dict.fromkeys(unset) | fields["env"])
    if not (given := _given(fields)):
        raise click.UsageError("Give at least one setting, such as --memory or --idle.")
    box = Client().change(name, BoxSettings(**given))
    said = (f"Changed {box.name}.", _restart_advice(box), _expiry(box) if "expires" in given else "")
    report(as_json, box, " ".join(filter(None, said)))
    _warn_of_variables(box, fields)


@click.command()
@name_argument
@click.argument("new")
@json_option
def rename(name: str, new: str, as_json: bool) -> None:
    """Give a box another name. Its URL changes, and its processes carry on."""
    box = Client().rename(name, new)
    report(as_json, box, f"Renamed {name.lower()} to {box.name}. {_expiry(box)}".strip())


@click.command()
@name_argument
@click.option("--force", is_flag=True, help="As for sleep.")
@json_option
def archive(name: str, force: bool, as_json: bool) -> None:
    """Move a box off this host, into the bucket. Any use brings it back."""
    _change_state(lambda client: client.archive(name, force=force), "Archiving", as_json)


@click.command()
@name_argument
@click.option("--force", is_flag=True, help="Skip its hook, and pause attached commands instead of waiting.")
@json_option
def sleep(name: str, force: bool, as_json: bool) -> None:
    """Put a box to sleep now. Any use wakes it, with its processes."""
    _change_state(lambda client: client.sleep(name, force=force), "Going to sleep", as_json)


@click.command()
@name_argument
@json_option
def wake(name: str, as_json: bool) -> None:
    """Wake a sleeping box, or start a stopped one."""
    _change_state(lambda client: client.wake(name), "Waking", as_json)


@click.command()
@name_argument
@json_option
def stop(name: str, as_json: bool) -> None:
    """End a box's processes and keep its disk."""
    _change_state(lambda client: client.stop(name), "Stopping", as_json)


@click.command()
@name_argument
@json_option
def restart(name: str, as_json: bool) -> None:
    """Stop a box and start it again."""
    _change_state(lambda client: client.restart(name), "Restarting", as_json)


@click.command()
@name_argument
@click.argument("duration")
@json_option
def hold(name: str, duration: str, as_json: bool) -> None:
    """Keep a box awake for a time, such as 2h. 0 ends the hold."""
    box = Client().hold(name, duration)
    held = next((reason for reason in box.awake_because if reason.startswith("it is held")), "it is not held")
    report(as_json, box, f"{box.name}: {held}.")


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, (), {})}


def _expiry(box: BoxInfo) -> str:
    if box.expires_at is None:
        return ""
    return (
        f"It will be deleted at {local_time(box.expires_at)}. To keep it: box set {box.name} --expires never"
    )


def _warn_of_variables(box: BoxInfo, fields: dict[str, Any]) -> None:
    if box.notice and "env_templates" in fields:
        complain(f"warning: {box.notice}")


def _change_state(call: Callable[[Client], BoxInfo], doing: str, as_json: bool) -> None:
    client = Client()
    with progress(client, doing):
        box = call(client)
    report(as_json, box, f"{box.name} is {box.state}.")
    if box.notice and box.state != "asleep" and not as_json:
        say(box.notice)


def _restart_advice(box: BoxInfo) -> str:
    return f"The new memory and cpus apply after: box restart {box.name}" if box.restart_needed else ""


COMMANDS = [create, fork, info, set_settings, rename, sleep, wake, hold, stop, restart, archive]
