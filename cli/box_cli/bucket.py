"""Commands about the bucket."""

import sys

import click

from box_cli.output import complain, counted, json_option, local_time, progress, report, table
from box_client.client import Client
from box_client.errors import Invalid
from box_client.text import MAX_FILE_SIZE, decode_exactly
from box_client.types import Problem, Recover
from box_client.units import format_size


@click.command()
@json_option
def bucket(as_json: bool) -> None:
    """List the boxes and images that the bucket holds, of every host."""
    client = Client()
    with progress(client, "Reading the bucket"):
        found = client.bucket()
    rows = [
        (
            *(box.name, box.id, box.host, box.state, str(box.checkpoints)),
            local_time(box.last_checkpoint_at) if box.last_checkpoint_at else "never",
        )
        for box in found.boxes
    ]
    heading = ("NAME", "ID", "HOST", "STATE", "CHECKPOINTS", "LAST STORED")
    boxes = table([heading, *rows]) if rows else "The bucket holds no box."
    report(as_json, found, boxes + f"\nImages: {', '.join(found.images)}" * bool(found.images))
    _fail_on(found.problems)


@click.command()
@click.argument("name", required=False)
@click.option("--take-over", is_flag=True, help="Claim boxes that their host has not released.")
@click.option("--as", "copy_as", metavar="NEW", help="Make a copy under this name, and claim nothing.")
@click.option("--fetch", is_flag=True, help="Download the boxes and all their checkpoints now.")
@json_option
def recover(name: str | None, take_over: bool, copy_as: str | None, fetch: bool, as_json: bool) -> None:
    """Bring boxes back from the bucket: all, or one by name or id.

    Whoever could delete a box can bring it back. All else is for operators.
    Each is fetched when it is first used, and starts before the download.
    Exits 1 if anything could not be brought back, and lists it.
    """
    client = Client()
    with progress(client, "Reading the bucket"):
        done = client.recover(Recover(name=name, take_over=take_over, copy_as=copy_as, fetch=fetch))
    lines = [
        f"Recovered {box.name}{f' at {box.checkpoint}' if box.checkpoint else ''}. {box.notice or ''}".strip()
        for box in done.boxes
    ]
    lines += [f"Recovered the image {name}." for name in done.images]
    access = {
        counted(done.keys, "SSH key"): done.keys,
        counted(done.tokens, "token"): done.tokens,
        "the SSH host key": done.ssh_host_key,
    }
    lines += [f"Recovered {what}." for what, any_came_back in access.items() if any_came_back]
    nothing = "Nothing was recovered." if done.problems else "The bucket holds no box that this host lacks."
    report(as_json, done, "\n".join([*(lines or [nothing]), *done.notes]))
    _fail_on(done.problems)


@click.command()
@click.option("--read-data", is_flag=True, help="Download every chunk and check its content too.")
@click.option("--adopt", is_flag=True, help="The bucket is lost: go on with the one that is there now.")
@json_option
def verify(read_data: bool, adopt: bool, as_json: bool) -> None:
    """Check that every checkpoint in the bucket is whole.

    Stores again what is damaged, if this host has it. Exits 1 if damage remains, and names the checkpoints.
    """
    client = Client()
    with progress(client, "Checking the bucket"):
        done = client.verify(read_data=read_data, adopt=adopt)
    checked = (
        f"Checked {counted(done.checkpoints, 'checkpoint')}, and the {'content' if read_data else 'presence'}"
    )
    outcome = f"{len(done.damaged)} damaged." if done.damaged else "All are whole."
    lines = [
        *(f"Mended {name}." for name in done.mended),
        f"{checked} of {counted(done.chunks, 'chunk')}. {outcome}",
    ]
    report(as_json, done, "\n".join(lines))
    _fail_on(done.damaged)


@click.command()
@json_option
def prune(as_json: bool) -> None:
    """Delete from the bucket what no checkpoint needs."""
    client = Client()
    with progress(client, "Pruning"):
        done = client.prune()
    amount = f"{format_size(done.size)} in {counted(done.objects, 'object')}"
    report(as_json, done, f"Deleted {amount}. {done.notice}" if done.notice else f"Freed {amount}.")


@click.group()
def passphrase() -> None:
    """Look after the bucket's passphrase."""


@passphrase.command("change", context_settings={"allow_extra_args": True})
@json_option
def change_passphrase(as_json: bool) -> None:
    """Change the bucket's passphrase, without uploading again.

    The new one is asked for, or read from standard input.
    """
    if click.get_current_context().args:
        raise Invalid(
            "Others can see a command's arguments. Pipe the passphrase in, or leave it out to be asked."
        )
    client = Client()
    if sys.stdin.isatty():
        new = click.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    else:
        new = decode_exactly(sys.stdin.buffer.read(MAX_FILE_SIZE), "The passphrase")
    client.change_passphrase(new)
    report(
        as_json,
        {"changed": True},
        "Changed the passphrase. Now set BOX_PASSPHRASE to it on every host of this bucket (on a server, in "
        "/etc/box/environment): no service starts with the old one.",
    )


def _fail_on(problems: list[Problem]) -> None:
    for problem in problems:
        complain(f"{problem.name}: {problem.message}")
    if problems:
        sys.exit(1)


COMMANDS = [bucket, recover, verify, prune, passphrase]
