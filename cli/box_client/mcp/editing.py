"""Replaces text in a file's bytes, and leaves every other byte as it was."""

import re

from box_client.errors import Invalid, TooLarge
from box_client.units import format_size

MAX_FILE = 4 << 20


def replace(content: bytes, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """Returns the new content, and how many places changed."""
    if not old:
        raise Invalid("old_text is empty. To make a whole file, use write.")
    if b"\0" in content:
        raise Invalid("The file is binary or UTF-16, so it was not changed. Use run.")
    if not (new.isascii() or _is_utf8(content)):
        raise Invalid("The file is not UTF-8, so new_text must be ASCII. Or convert the file with iconv.")
    # Models write LF whatever the file has, so it matches either ending. A CR that they write is meant.
    lines = re.split(rb"(?<!\r)\n", old.encode())
    pattern = re.compile(rb"\r?\n".join(map(re.escape, lines)))
    count = sum(1 for _ in pattern.finditer(content))
    if count == 0:
        raise Invalid("old_text is not in the file. Read the file, and copy the text with its spaces.")
    if count > 1 and not everywhere:
        raise Invalid(f"old_text is in {count} places. Give more of the text around it, or set replace_all.")
    if len(content) + count * (len(new.encode()) - len(old.encode())) > 2 * MAX_FILE:
        raise TooLarge(f"The file would grow past {format_size(2 * MAX_FILE)}. Run sed instead.")
    as_given = new.encode()
    with_crlf = as_given if "\r" in old else re.sub(rb"\r?\n", b"\r\n", as_given)
    edited, position, line_end = bytearray(), 0, -1
    for match in pattern.finditer(content):
        if line_end < match.start():
            found = content.find(b"\n", match.start())
            line_end = len(content) if found < 0 else found
            ending = content.rfind(b"\n") if found < 0 else found
            is_crlf = ending > 0 and content[ending - 1 : ending] == b"\r"
        edited += content[position : match.start()] + (with_crlf if is_crlf else as_given)
        position = match.end()
    return bytes(edited + content[position:]), count


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
