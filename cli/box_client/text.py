"""Text on its way in from people's files, and out to their terminals."""

import codecs
import unicodedata
from pathlib import Path

from box_client.errors import Invalid

MAX_FILE_SIZE = 1024 * 1024
BIDIRECTIONAL_CONTROLS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def read_text_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_FILE_SIZE + 1), str(path))
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from None


def decode(data: bytes, name: str) -> str:
    """As `decode_exactly`, with any kind of line ending."""
    return decode_exactly(data, name).replace("\r\n", "\n").replace("\r", "\n")


def decode_exactly(data: bytes, name: str) -> str:
    """Takes UTF-8, or what Windows tools write: that or UTF-16, with a byte-order mark."""
    if len(data) > MAX_FILE_SIZE:
        raise Invalid(f"{name} is over 1 MiB, which is too large.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{name} is not UTF-8 text, from line {line}. Save it as UTF-8.") from None


def printable(text: str, keep: str = "") -> str:
    """Spells out control characters, so that no name, comment or message can drive a terminal."""
    return "".join(
        character.encode("unicode_escape").decode()
        if _is_control(character) and character not in keep
        else character
        for character in text
    )


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cs") or character in BIDIRECTIONAL_CONTROLS
