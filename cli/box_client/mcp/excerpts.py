"""Fits output and files into a model's context, and says what was left out."""

import codecs
import shlex
from collections.abc import AsyncIterable

from box_client.errors import Invalid, TooLarge
from box_client.units import format_size

MAX_OUTPUT = 16_000  # Characters, for each of a command's two outputs.
MAX_PAGE = 40_000  # Bytes.
MAX_SKIPPED = 256 << 20


def ends_of(output: str, advice: str) -> str:
    """The start says what a command did, and the end how it went."""
    half = MAX_OUTPUT // 2
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters cut here. {advice}]\n{output[-half:]}"


async def page(content: AsyncIterable[bytes], path: str, first: int, most: int) -> str:
    """Up to `most` lines from the line `first`. Holds only a page, whatever the file's size."""
    line, skipped, kept = 1, 0, bytearray()
    async for data in content:
        if line < first:
            ends = min(data.count(b"\n"), first - line)
            line += ends
            rest = data.split(b"\n", ends)[-1] if line == first else b""
            skipped += len(data) - len(rest)
            if skipped > MAX_SKIPPED:
                raise TooLarge(f"That line is over {format_size(MAX_SKIPPED)} into {path}. Run sed or tail.")
            data = rest
        kept += data
        if len(kept) > MAX_PAGE:
            break
    if not kept:
        return "[The file is empty.]" if not skipped else f"[The file ends before line {first}.]"
    if b"\0" in kept[:MAX_PAGE]:
        raise Invalid(f"{path} is not UTF-8 text. Run file, od, iconv or base64 on it.")

    *lines, rest = bytes(kept[:MAX_PAGE]).split(b"\n", most)
    if len(kept) <= MAX_PAGE and (len(lines) < most or not rest):
        return _decoded(kept)
    if not lines:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        decoder.decode(rest)
        rest = rest.removesuffix(decoder.getstate()[0])  # The start of a character that the cut split.
        more = f"tail -c +{skipped + len(rest) + 1} {shlex.quote(path)} | head -c {MAX_OUTPUT}"
        return (
            f"{_decoded(rest)}\n[Line {first} is cut after {len(rest):,} bytes. For more of it, run: {more}. "
            f"For the next line, read with offset={first + 1}.]"
        )
    following = first + len(lines)
    shown = _decoded(b"\n".join([*lines, b""]))
    return f"{shown}[Lines {first} to {following - 1}. For more, read with offset={following}.]"


def _decoded(data: bytes | bytearray) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"[Bytes that are not UTF-8 are shown as \ufffd.]\n{data.decode(errors='replace')}"
