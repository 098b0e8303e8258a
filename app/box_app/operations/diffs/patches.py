"""Writes changes as a unified diff with Git's headers, which `git apply` and `patch -p1` both take."""

import asyncio
import contextlib
import hashlib
import os
import re
import subprocess
from collections.abc import AsyncIterator
from typing import NamedTuple

from box_app.operations.diffs.comparing import Pair
from box_app.operations.diffs.trees import MAX_TEXT, Content, Entry, Tree
from box_client.errors import TooLarge
from box_client.types import WhyLeftOut

MAX_PATCH = 16 << 20
DIFF_PATIENCE = 20
LINK = b"120000"
# Git applies no patch that has a path in a repository's own folder.
IN_REPOSITORY = re.compile(rb"(?is).*?/\.git(?=/|\Z)")


class Patch(NamedTuple):
    text: str
    # By path, what differs and is not in the text.
    left_out: dict[bytes, WhyLeftOut]


class _File(NamedTuple):
    mode: bytes
    content: Content


async def write(before: Tree, after: Tree, changes: list[Pair], top_name: str) -> Patch:
    """Its paths start below the trees' top. If that is itself a file, it is called `top_name`."""
    text, left_out, wanted = bytearray(), dict[bytes, WhyLeftOut](), []
    for pair in changes:
        if repository := IN_REPOSITORY.match(pair.either.path):
            left_out[repository[0]] = "repository"
        elif any(each and not each.has_content and each.kind != b"d" for each in pair):
            left_out[pair.either.path] = "special"
        elif any(files := [each if each and each.has_content else None for each in pair]):
            wanted.append(Pair(*files))
    async with (
        contextlib.aclosing(before.contents([old for old, _ in wanted if old], with_text=True)) as olds,
        contextlib.aclosing(after.contents([new for _, new in wanted if new], with_text=True)) as news,
    ):
        for pair in wanted:
            old, new, path = await _next(pair.old, olds), await _next(pair.new, news), pair.either.path
            name = path.removeprefix(b"/") or top_name.encode()
            if old and new and old.content == new.content and (old.mode == LINK) == (new.mode == LINK):
                text += _of_mode(name, old, new)
            elif all(each.content.is_text for each in (old, new) if each):
                text += await asyncio.to_thread(_of_text, name, old, new)
            else:
                left_out[path] = "large" if any(each and each.size > MAX_TEXT for each in pair) else "binary"
            if len(text) > MAX_PATCH:
                raise TooLarge("The patch would be over 16 MiB. Narrow it down with --path.")
    return Patch(text.decode(errors="replace"), left_out)


async def _next(entry: Entry | None, contents: AsyncIterator[Content]) -> _File | None:
    if entry is None:
        return None
    mode = LINK if entry.kind == b"l" else b"100755" if entry.mode & 0o100 else b"100644"
    return _File(mode, await anext(contents))


def _of_mode(name: bytes, old: _File, new: _File) -> bytes:
    return (
        b"" if old.mode == new.mode else _title(name) + b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    )


def _of_text(name: bytes, old: _File | None, new: _File | None) -> bytes:
    if old and new and (old.mode == LINK) != (new.mode == LINK):
        return _of_text(name, old, None) + _of_text(name, None, new)
    head, index = _title(name), b"index %s..%s" % (_blob_id(old), _blob_id(new))
    if old and new:
        head = head + index + b" " + old.mode if old.mode == new.mode else _of_mode(name, old, new) + index
    elif only := old or new:
        head += b"%s file mode %s\n%s" % (b"new" if new else b"deleted", only.mode, index)
    if not (hunks := _hunks(*(each.content.data if each else b"" for each in (old, new)))):
        return head + b"\n"
    labels = _quoted(b"a/" + name) if old else b"/dev/null", _quoted(b"b/" + name) if new else b"/dev/null"
    return head + b"\n--- %s\n+++ %s\n" % labels + hunks


def _title(name: bytes) -> bytes:
    return b"diff --git %s %s\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))


def _quoted(name: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % ord(odd[0]), name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _blob_id(file: _File | None) -> bytes:
    """As Git abbreviates it. By these, `patch` tells an empty file from none."""
    if file is None:
        return b"0" * 7
    blob = b"blob %d\0%s" % (len(file.content.data), file.content.data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest()[:7].encode()


def _hunks(old: bytes, new: bytes) -> bytes:
    """By a process that can be ended, since a file can be made to take very long. Blocks."""
    if old and new:
        with open(os.memfd_create("old"), "w+b") as file, contextlib.suppress(subprocess.TimeoutExpired):
            file.write(old)
            file.flush()
            done = subprocess.run(
                ["diff", "--unified", "--text", f"/proc/self/fd/{file.fileno()}", "-"],
                input=new,
                capture_output=True,
                pass_fds=[file.fileno()],
                env={"PATH": os.defpath, "LC_ALL": "C"},
                timeout=DIFF_PATIENCE,
            )
            if done.returncode == 1:
                return done.stdout.split(b"\n", 2)[2]
    return _replacing_all(old, new) if old or new else b""


def _replacing_all(old: bytes, new: bytes) -> bytes:
    spans, lines = [], b""
    for sign, data in ((b"-", old), (b"+", new)):
        body = data.removesuffix(b"\n")
        spans.append(b"%s1,%d" % (sign, body.count(b"\n") + 1) if data else sign + b"0,0")
        if data:
            lines += sign + body.replace(b"\n", b"\n" + sign) + b"\n"
            lines += b"\\ No newline at end of file\n" * (body == data)
    return b"@@ %s @@\n%s" % (b" ".join(spans), lines)
