"""The tools that list, make and delete boxes."""

from typing import Annotated

from pydantic import Field

from box_client import types
from box_client.errors import BoxError, Forbidden, Invalid
from box_client.mcp.shared import MAX_LISTED, BoxName, Skipped, client, listing
from box_client.units import format_size

# A box that these tools make gets this label, with its own name as the value. A fork inherits labels and a
# renamed box keeps them, so with any other value a person has made the box their own.
MARK = "mcp"

NewName = Annotated[str, Field(description="Lower-case letters, digits and hyphens")]
Labels = Annotated[list[str], Field(description="To find it by, such as task=login-bug")]
Expires = Annotated[str, Field(description="Delete it after this long, such as 2h. Set it for scratch work")]


async def boxes(
    label: Annotated[str, Field(description="Only those with this label, as KEY=VALUE or KEY")] = "",
    offset: Skipped = 0,
) -> str:
    """List the boxes and the images. A box that is asleep, stopped or archived can be used like any other."""
    found = await client().boxes(labels=[label] if label else [])
    images = ", ".join(image.name for image in (await client().images())[:MAX_LISTED])
    return f"{listing([_describe(box) for box in found], offset, 'boxes')}\nImages for create: {images}."


async def create(
    name: NewName,
    image: Annotated[str, Field(description="One that `boxes` lists")] = "",
    memory: Annotated[str | None, Field(description="Such as 2G")] = None,
    cpus: int | None = None,
    disk: Annotated[str | None, Field(description="Such as 20G")] = None,
    labels: Labels = [],  # noqa: B006 - it is only read
    expires: Expires = "",
) -> str:
    """Create a box: by default Debian, with Python, Node and git. The first on a host can take minutes."""
    request = types.CreateBox(
        name=name,
        image=image or None,
        memory=memory,
        cpus=cpus,
        disk=disk,
        labels=_marked(labels, name),
        expires=expires or None,
    )
    return f"Created {_describe(await client().create(request))}"


async def fork(
    box: BoxName,
    name: NewName,
    checkpoint: Annotated[str, Field(description="Copy this checkpoint, not the box as it is now")] = "",
    memory: Annotated[bool, Field(description="Copy its running processes too")] = False,
    labels: Labels = [],  # noqa: B006
    expires: Expires = "",
) -> str:
    """Copy a box to a new, independent one, to try something without touching the original.

    To keep the best of several forks, `restore` the original from it, and `delete` them all.
    """
    request = types.Fork(
        names=[name],
        checkpoint=checkpoint or None,
        memory=memory,
        labels=_marked(labels, name),
        expires=expires or None,
    )
    (copy,) = await client().fork(box, request)
    return f"Created {_describe(copy)}"


async def delete(
    boxes: Annotated[list[str], Field(min_length=1, max_length=MAX_LISTED, description="Their names")],
    after: Annotated[
        str, Field(description="Not now but after this long, such as 2h, or `never`. It replaces any expiry")
    ] = "",
) -> str:
    """Delete boxes that you made with create or fork, once nobody needs what they hold.

    It refuses any other box. Ask the user before deleting one from an earlier conversation.
    """
    found = [await client().info(name) for name in dict.fromkeys(name.lower() for name in boxes)]
    if others := " ".join(box.name for box in found if not _is_ours(box)):
        raise Forbidden(
            f"Nothing was changed, because these are the user's own, and not from create or fork: {others}. "
            "If they should go, ask the user to delete them."
        )
    if after:
        settings = types.BoxSettings(expires=after)
        return "\n".join([_describe(await client().change(box.name, settings)) for box in found])
    done = await client().delete_many([box.name for box in found])
    lines = [f"Deleted {name}. The user can undo that with `box recover {name}`." for name in done.deleted]
    if done.problems:
        raise BoxError("\n".join(lines + [f"{each.name}: {each.message}" for each in done.problems]))
    return "\n".join(lines)


def _marked(labels: list[str], name: str) -> list[str]:
    if any(label.partition("=")[0] == MARK for label in labels):
        raise Invalid(f"The label {MARK} is set for you. Choose another.")
    return [*labels, f"{MARK}={name.lower()}"]


def _is_ours(box: types.BoxInfo) -> bool:
    return f"{MARK}={box.name}" in box.labels


def _describe(box: types.BoxInfo) -> str:
    labels = [label for label in box.labels if label.partition("=")[0] != MARK]
    facts = [
        f"{box.state}, {box.cpus} CPU, {format_size(box.memory)} memory, {format_size(box.disk)} disk",
        box.url,
        f"image {box.image}",
        f"labels {labels}" if labels else "",
        "made with these tools" if _is_ours(box) else "the user's own",
        f"expires {box.expires_at:%Y-%m-%d %H:%M:%S %Z}" if box.expires_at else "",
    ]
    return f"{box.name}: {', '.join(filter(None, facts))}"
