"""`box wake-at`: timed wakes."""

import click

from box_cli.completion import name_argument
from box_cli.exec import RunsACommand, command_argument
from box_cli.output import command_line, json_option, local_time, report, table
from box_client.client import Client
from box_client.types import AddWake, WakeInfo


@click.command("wake-at", cls=RunsACommand)
@name_argument
@click.argument("when", metavar="[TIME|CRON]", required=False)
@command_argument
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Paris. The default is this machine's.")
@click.option("--cancel", metavar="ID", help="Remove a wake.")
@json_option
def wake_at(
    name: str,
    when: str | None,
    command: tuple[str, ...],
    timezone: str | None,
    cancel: str | None,
    as_json: bool,
) -> None:
    """Wake a box at a time or on a schedule, and run a command.

    TIME is a delay (20m), a time (09:00, 2030-01-31T09:00) or five cron fields ('0 9 * * 1-5'). With none,
    the box's wakes are listed. The command runs as a session.
    """
    client = Client()
    if cancel is not None:
        if when is not None:
            raise click.UsageError("Give a time or --cancel, not both.")
        client.remove_wake(name, cancel)
        report(as_json, {"id": cancel, "cancelled": True}, f"Cancelled {cancel}.")
    elif when is None:
        wakes = client.wakes(name)
        heading = ("ID", "NEXT", "SCHEDULE", "COMMAND", "")
        empty = f"{name} has no timed wakes. Set one: box wake-at {name} 20m"
        report(as_json, wakes, table([heading, *map(_row, wakes)]) if wakes else empty)
    else:
        request = AddWake(when=when, command=list(command) or None, timezone=timezone or _own_zone())
        wake = client.add_wake(name, request)
        report(as_json, wake, f"Set wake {wake.id}. It is next due at {local_time(wake.next_at)}.")


def _row(wake: WakeInfo) -> tuple[str, ...]:
    schedule = f"{wake.cron} ({wake.timezone})" if wake.cron else "once"
    return (
        wake.id,
        local_time(wake.next_at),
        schedule,
        command_line(wake.command or ""),
        wake.last_error or "",
    )


def _own_zone() -> str:
    import tzlocal  # Few commands need it.

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except LookupError:
        raise click.UsageError("This machine's time zone has no name. Give one with --timezone.") from None


COMMANDS = [wake_at]
