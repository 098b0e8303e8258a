"""The lines that answer one request."""

import asyncio
import contextlib
import json
import re
from typing import Any

MAX_LINE = 16 << 20
# In characters, each of which takes at most six bytes as JSON.
MAX_TEXT = 1 << 20
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
BINARY = re.compile(r"(image/(?!svg)|audio/|video/|application/pdf)")


class Reply:
    """Sending waits for a slow client, and does nothing once the client has gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._writing = asyncio.Lock()
        self.has_failed = False
        self.gone = asyncio.create_task(self._watch(reader))

    async def send(self, kind: str, **fields: object) -> None:
        await self._write(_encode({"type": kind, **fields}))

    async def stream(self, name: str, text: str) -> None:
        for start in range(0, len(text), MAX_TEXT):
            await self.send(name, text=text[start : start + MAX_TEXT])

    async def error(self, name: str, value: str, traceback: str = "") -> None:
        self.has_failed = True
        value, traceback = (COLOURS.sub("", text)[:MAX_TEXT] for text in (value, traceback))
        await self.send("error", name=name[:1000], value=value, traceback=traceback)

    async def relay(self, kind: str, content: dict[str, Any]) -> None:
        """One of Jupyter's messages."""
        if kind == "execute_input":
            await self.send("count", count=content["execution_count"])
        elif kind == "stream":
            await self.stream("stderr" if content["name"] == "stderr" else "stdout", content["text"])
        elif kind in ("execute_result", "display_data", "update_display_data") and content.get("data"):
            await self._result(content["data"], is_main=kind == "execute_result")
        elif kind == "error":
            name, value = str(content.get("ename") or "Error"), str(content.get("evalue", ""))
            await self.error(name, value, "\n".join(content.get("traceback") or ()))

    async def _result(self, bundle: dict[str, Any], *, is_main: bool) -> None:
        formats = {
            mime: "".join(value.split()) if BINARY.match(mime) and isinstance(value, str) else value
            for mime, value in bundle.items()
        }
        while len(line := _encode({"type": "result", "is_main": is_main, "formats": formats})) >= MAX_LINE:
            del formats[largest := max(formats, key=lambda mime: len(_encode(formats[mime])))]
            limit = f"a result may take at most {MAX_LINE >> 20} MiB. Write it to a file instead."
            await self.stream("stderr", f"The format {largest[:80]} was left out: {limit}\n")
        await self._write(line)

    async def _write(self, line: bytes) -> None:
        async with self._writing:
            if not self._writer.is_closing():
                self._writer.write(line + b"\n")
                with contextlib.suppress(OSError):
                    await self._writer.drain()

    async def _watch(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while await reader.read(1 << 16):
                pass
        self._writer.transport.abort()


def _encode(value: object) -> bytes:
    """As strict JSON: NaN and the infinities become null, and a lone surrogate a question mark."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), ensure_ascii=False)
    return text.encode(errors="replace")
