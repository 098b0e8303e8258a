"""Commands about checkpoints."""

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, local_time, progress, report, table
from box_client.client import Client
from box_client.errors import Invalid
from box_client.types import CheckpointInfo
from box_client.units import format_size


@click.command()
@name_argument
@click.option("--message", "-m", "comment", default="", help="What to remember it by.")
@click.option("--name", "tag", metavar="TAG", help="Then NAME@TAG works wherever NAME@ID does.")
@click.option("--memory", is_flag=True, help="Save its running processes too.")
@click.option("--wait", is_flag=True, help="Wait until it is stored in the bucket.")
@json_option
def checkpoint(name: str, comment: str, tag: str | None, memory: bool, wait: bool, as_json: bool) -> None:
    """Save the state of a box's disk. Does not wake it."""
    client = Client()
    with progress(client, "Storing the checkpoint"):
        made = client.checkpoint(name, comment, memory=memory, wait=wait, tag=tag)
    named = f", as {name.lower()}@{made.name}" if made.name else ""
    place = "It is in the bucket." if made.durable else "It is on its way to the bucket."
    report(as_json, made, f"Saved {name.lower()}@{made.id}{named}. {place}")
    if wait and not client.status().bucket_is_backup:
        complain("warning: the bucket is on the same disk as BOX_HOME, so this is no backup. Set BOX_BUCKET.")


@click.command()
@name_argument
@json_option
def history(name: str, as_json: bool) -> None:
    """List a box's checkpoints, oldest first."""
    checkpoints = Client().history(name)
    report(as_json, checkpoints, _listing(name, checkpoints))


@click.command()
@click.argument("target", metavar="NAME[@ID]")
@click.option("--checkpoint", "option", metavar="ID")
@click.option("--from", "source", metavar="OTHER[@ID]", help="Take another box's disk instead.")
@click.option("--disk-only", is_flag=True, help="Leave out the processes of a memory checkpoint.")
@json_option
def restore(target: str, option: str | None, source: str | None, disk_only: bool, as_json: bool) -> None:
    """Put a box back to a checkpoint, or give it another's disk. This can be undone.

    The box's processes end. The disk that it had becomes a checkpoint, and later checkpoints stay.
    """
    name, _, suffix = target.partition("@")
    if suffix and option and suffix != option:
        raise click.UsageError(f"That names two checkpoints, {suffix} and {option}. Give one.")
    client = Client()
    if (chosen := suffix or option) and source is not None:
        raise click.UsageError(f"Give the other box's checkpoint with its name: --from OTHER@{chosen}")
    if not chosen and source is None:
        click.get_current_context().invoke(history, name=name, as_json=as_json)
        raise Invalid(f"Nothing was changed. Choose a checkpoint: box restore {name}@ID")
    with progress(client, "Restoring"):
        done = client.restore(name, chosen, disk_only=disk_only, source=source)
    name = done.box.name
    report(
        as_json,
        done,
        f"Restored {name} to {done.source or done.checkpoint}. To undo: box restore {name}@{done.undo}",
    )
    if done.box.notice:
        complain(done.box.notice)


@click.command()
@click.argument("target", metavar="NAME@ID")
@json_option
def forget(target: str, as_json: bool) -> None:
    """Delete a checkpoint, for good. The others and the box stay whole."""
    name, _, chosen = target.partition("@")
    if not chosen:
        raise click.UsageError(f"Give a checkpoint: box forget {name}@ID")
    Client().forget(name, chosen)
    report(
        as_json,
        {"id": chosen, "forgotten": True},
        f"Forgot {target}. The next `box prune` frees its room in the bucket.",
    )


def _listing(name: str, checkpoints: list[CheckpointInfo]) -> str:
    if not checkpoints:
        return f"{name} has no checkpoints yet. Make one: box checkpoint {name}"
    rows = [
        (
            f"{each.id} ({each.name})" if each.name else each.id,
            local_time(each.created_at),
            each.parent or "",
            format_size(each.size),
            "yes" if each.memory else "",
            "DAMAGED" if each.damage else "yes" if each.durable else "not yet",
            each.comment,
        )
        for each in checkpoints
    ]
    return table([("ID", "CREATED", "AFTER", "SIZE", "MEMORY", "DURABLE", "COMMENT"), *rows])


COMMANDS = [checkpoint, history, restore, forget]
