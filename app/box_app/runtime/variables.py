"""Expands `$NAME` in a box's new variables as Compose does, against the box's own and never the host's.

No message quotes a value, since what follows a `$` may be part of a password.
"""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping

from msgspec.structs import replace

from box_app.boxes.validation import MAX_ENVIRONMENT
from box_app.vms.tools import BUSYBOX, output_of
from box_client.errors import Invalid, VmFailed
from box_client.types import BoxSettings
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec

TOKEN = re.compile(
    r"\$\$|\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_][\w.]*)(?P<operator>\}|:?[-+?])|\$\{|[^$}]+|.",
    re.ASCII | re.DOTALL,
)
MAX_DEPTH = 20
TOO_LARGE = "A box's environment variables may come to at most 100 KiB."
LITERALLY = "To keep a $ as it is, put the value in single quotes."

Warn = Callable[[str], None]


def unheard(warning: str) -> None:
    """For a caller that sends no templates."""


async def expanded(
    settings: BoxSettings, own: Mapping[str, str], wake: Callable[[], Awaitable[Guest]], warn: Warn
) -> BoxSettings:
    """Moves `env_templates` into `env`. It wakes the box only for a name that is not among its `own`."""
    if not settings.env_templates:
        return settings
    try:
        expansion = Expansion(settings, own.__getitem__)
    except KeyError:
        # Only the box knows its user's home, and with that its PATH.
        expansion = Expansion(settings, (await _environment(await wake())).get)
    if names := ", ".join(expansion.incomplete):
        warn(f"The value of {names} names a variable that the box does not have, which counts as empty.")
    return replace(settings, env=expansion.env, env_templates=None)


class Expansion:
    def __init__(self, settings: BoxSettings, in_box: Callable[[str], str | None]) -> None:
        self.env = dict(settings.env or {})
        self.incomplete: dict[str, None] = {}
        self._in_box = in_box
        self._room = 10 * MAX_ENVIRONMENT  # Or a few lines that each double the last would fill the host.
        if sum(len(name) + len(text) for name, text in settings.env_templates or ()) > self._room:
            raise Invalid(TOO_LARGE)
        for self._name, template in settings.env_templates or ():
            if self._name not in (settings.env or {}):
                self.env[self._name] = self._text(TOKEN.finditer(template), 0, is_used=True)

    def _text(self, tokens: Iterator[re.Match[str]], depth: int, *, is_used: bool) -> str:
        """Up to the template's end, or to the brace that closes this depth."""
        pieces = []
        for token in tokens:
            if depth and token[0] == "}":
                break
            if token[0] == "${" or depth > MAX_DEPTH:
                raise self._malformed()
            if token["bare"] or token["braced"]:
                pieces.append(self._reference(token, tokens, depth, is_used=is_used))
            else:
                pieces.append("$" if token[0] == "$$" else token[0])
            self._room -= len(pieces[-1])
            if self._room < 0:
                raise Invalid(TOO_LARGE)
        else:
            if depth:
                raise self._malformed()
        return "".join(pieces)

    def _reference(
        self, token: re.Match[str], tokens: Iterator[re.Match[str]], depth: int, *, is_used: bool
    ) -> str:
        name, operator = token["bare"] or token["braced"], token["operator"] or "}"
        value = "" if not is_used else self.env[name] if name in self.env else self._in_box(name)
        if operator == "}":
            if value is None and token["bare"] and name != self._name:
                # python-dotenv would keep the text, and Compose would drop it.
                raise Invalid(
                    f"The value of {self._name} has a $NAME that the box does not have. {LITERALLY} "
                    "For a variable that may be unset, write ${NAME:-}."
                )
            if value is None:
                self.incomplete[self._name] = None
            return value or ""
        is_set = bool(value) if operator.startswith(":") else value is not None
        takes_word = is_set == operator.endswith("+")
        word = self._text(tokens, depth + 1, is_used=is_used and takes_word)
        if is_used and takes_word and operator.endswith("?"):
            raise Invalid(f"{self._name} needs the variable {name}, which the box does not have.")
        return word if takes_word else value or ""

    def _malformed(self) -> Invalid:
        return Invalid(
            f"The value of {self._name} has a ${{ that is not ${{NAME}} or ${{NAME:-DEFAULT}}. {LITERALLY}"
        )


async def _environment(guest: Guest) -> dict[str, str]:
    """What a command of the default user's would be given."""
    code, listing = await output_of(guest, Exec([BUSYBOX, "env", "-0"]))
    if code != 0:
        raise VmFailed("The box could not list its variables. Try `box restart`.")
    pairs = (entry.partition("=") for entry in listing.decode(errors="replace").split("\0"))
    return {name: value for name, _, value in pairs}
