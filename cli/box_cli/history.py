"""Commands about checkpoints."""

import sys

import click

from box_cli.output import complain, json_option, local_time, progress, report, table
from box_client.client import Client
from box_client.errors import Invalid
from box_client.types import CheckpointInfo, Recover


@click.command()
@click.argument("name")
@click.option("--message", "-m", "comment", default="", help="What to remember it by.")
@click.option("--wait", is_flag=True, help="Wait until it is stored in the bucket.")
@json_option
def checkpoint(name: str, comment: str, wait: bool, as_json: bool) -> None:
    """Save the state of a box's disk. Does not wake it."""
    client = Client()
    with progress(client, "Storing the checkpoint"):
        made = client.checkpoint(name, comment, wait=wait)
    place = "It is in the bucket." if made.durable else "It is on its way to the bucket."
    report(as_json, made, f"Saved {name.lower()}@{made.id}. {place}")
    if wait and not client.status().bucket_is_backup:
        complain("warning: the bucket is on the same disk as BOX_HOME, so this is no backup. Set BOX_BUCKET.")


@click.command()
@click.argument("name")
@json_option
def history(name: str, as_json: bool) -> None:
    """List a box's checkpoints, oldest first."""
    checkpoints = Client().history(name)
    report(as_json, checkpoints, _listing(name, checkpoints))


@click.command()
@click.argument("target", metavar="NAME[@ID]")
@click.option("--checkpoint", "option", metavar="ID")
@json_option
def restore(target: str, option: str | None, as_json: bool) -> None:
    """Put a box's disk back to a checkpoint. This can be undone.

    The box's processes end. The disk that it had becomes a checkpoint, and later checkpoints stay.
    """
    name, _, suffix = target.partition("@")
    if suffix and option and suffix != option:
        raise click.UsageError(f"That names two checkpoints, {suffix} and {option}. Give one.")
    client = Client()
    if not (chosen := suffix or option):
        history.callback(name, as_json)  # type: ignore[misc]
        raise Invalid(f"Nothing was changed. Choose a checkpoint: box restore {name}@ID")
    with progress(client, "Restoring"):
        done = client.restore(name, chosen)
    name = done.box.name
    report(as_json, done, f"Restored {name} to {done.checkpoint}. To undo: box restore {name}@{done.undo}")


@click.command()
@click.argument("name", required=False)
@click.option("--take-over", is_flag=True, help="Claim boxes that their host has not released.")
@click.option("--as", "copy_as", metavar="NEW", help="Make a copy under this name, and claim nothing.")
@json_option
def recover(name: str | None, take_over: bool, copy_as: str | None, as_json: bool) -> None:
    """Bring boxes back from the bucket: all, or one by name or id.

    Exits 1 if anything could not be brought back, and lists it.
    """
    client = Client()
    with progress(client, "Reading the bucket"):
        done = client.recover(Recover(name=name, take_over=take_over, copy_as=copy_as))
    lines = [
        f"Recovered {box.name}" + (f" at {box.checkpoint}." if box.checkpoint else ".") for box in done.boxes
    ]
    if done.keys:
        lines.append(f"Recovered {done.keys} SSH {'key' if done.keys == 1 else 'keys'}.")
    nothing = "Nothing was recovered." if done.problems else "The bucket holds no box that this host lacks."
    report(as_json, done, "\n".join(lines) or nothing)
    for problem in done.problems:
        complain(f"{problem.name}: {problem.message}")
    if done.problems:
        sys.exit(1)


def _listing(name: str, checkpoints: list[CheckpointInfo]) -> str:
    if not checkpoints:
        return f"{name} has no checkpoints yet. Make one: box checkpoint {name}"
    rows = [
        (
            each.id,
            local_time(each.created_at),
            each.parent or "",
            "yes" if each.durable else "not yet",
            each.comment,
        )
        for each in checkpoints
    ]
    return table([("ID", "CREATED", "AFTER", "DURABLE", "COMMENT"), *rows])


COMMANDS = [checkpoint, history, restore, recover]
