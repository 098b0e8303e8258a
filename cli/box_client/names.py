"""Names, as parts of a route or a query."""

from collections.abc import Sequence
from urllib.parse import quote

from box_client import errors


def box_route(name: str) -> str:
    return f"/v1/boxes/{segment(name)}"


def segment(text: str) -> str:
    # Routers decode these before they match, however they are quoted.
    if text.strip(".") == "" or "/" in text or text != text.encode(errors="replace").decode():
        raise errors.Invalid(f"{text!r} is not a name. Names have letters, digits and hyphens.")
    return quote(text, safe="")


def listed(texts: Sequence[str]) -> list[str]:
    """A string is a sequence of strings too, and is meant as one."""
    return [texts] if isinstance(texts, str) else list(texts)
