"""The tools that save, compare and restore checkpoints."""

from typing import Annotated

from pydantic import Field

from box_client.errors import Invalid
from box_client.mcp import excerpts
from box_client.mcp.shared import BoxName, Skipped, client, listing
from box_client.text import printable


async def checkpoint(
    box: BoxName,
    comment: Annotated[str, Field(description="What state this is, to recognise it by")] = "",
    memory: Annotated[bool, Field(description="Save its running processes too")] = False,
    name: Annotated[str, Field(description="Such as tests-pass. It works wherever the id does")] = "",
) -> str:
    """Save a box's whole disk as a checkpoint to restore or fork later. It is quick, and stops nothing."""
    return (
        f"Saved checkpoint {(await client().checkpoint(box, comment, memory=memory, tag=name or None)).id}."
    )


async def history(
    box: BoxName,
    offset: Skipped = 0,
    since: Annotated[
        str, Field(description="A checkpoint of this box, or another box as BOX@ or BOX@CHECKPOINT")
    ] = "",
    path: Annotated[str, Field(description="With since: look only under this folder")] = "",
    patch: Annotated[bool, Field(description="With since: give the changes as a unified diff")] = False,
) -> str:
    """List a box's checkpoints, newest first. Those named auto-… were made automatically.

    With `since`, show instead how the box's files now differ from that checkpoint or box.
    """
    if since:
        return await _changes(box, since, path or None, patch, offset)
    if path or patch:
        raise Invalid("`path` and `patch` need `since`, which says what to compare the box with.")
    lines = [
        f"{each.id}{f' ({each.name})' * bool(each.name)} {each.created_at:%Y-%m-%d %H:%M:%S %Z}"
        f"{' with processes' * each.memory} {each.comment!r:.200}"
        for each in reversed(await client().history(box))
    ]
    return listing(lines, offset, "checkpoints")


async def restore(
    box: BoxName,
    checkpoint: Annotated[str, Field(description="An id or a name from history, such as v1, or latest")] = "",
    source: Annotated[
        str, Field(description="Take this other box's disk, as it is now or at its `checkpoint`")
    ] = "",
) -> str:
    """Take a box back to a checkpoint, or give it the disk of another, such as its best fork.

    This ends its running processes and replaces all of its files. The files it replaces are kept as a new
    checkpoint, whose id is returned.
    """
    restored = await client().restore(box, checkpoint or None, source=source or None)
    return f"Restored {restored.source or restored.checkpoint}. To undo that, restore {restored.undo}."


async def _changes(box: str, since: str, path: str | None, patch: bool, offset: int) -> str:
    origin, _, earlier = since.rpartition("@")
    other = box if origin else None
    found = await client().diff(origin or box, earlier or None, path=path, other=other, patch=patch)
    if patch and found.changes:
        notes = [f"[Not in the patch: {printable(each.path)} ({each.reason})]\n" for each in found.left_out]
        text = (found.patch or "") + "".join(notes) or "No file's content differs."
    else:
        lines = [f"{each.change} {printable(each.path)}{'/' * each.is_folder}" for each in found.changes]
        text = listing(lines, offset, "changes")
    if len(text) > excerpts.MAX_OUTPUT:
        text = excerpts.ends_of(text, "For them, give a narrower path.")
    return text + "\n[There are too many changes to find them all. Give a narrower path.]" * found.truncated
