"""The tool that runs code in a box's Jupyter kernels, and shows what it drew."""

import base64
from typing import Annotated

from mcp.types import ImageContent
from pydantic import Field

from box_client.mcp import excerpts
from box_client.mcp.file_tools import MAX_PICTURE
from box_client.mcp.shared import DEFAULT_TIMEOUT, BoxName, client
from box_client.types import CodeResult
from box_client.units import format_duration

MAX_IMAGES = 8


async def run_code(
    box: BoxName,
    code: Annotated[str, Field(description="As in a notebook's cell")],
    language: Annotated[str, Field(description="python, javascript or typescript")] = "python",
    timeout: Annotated[float, Field(gt=0, description="Seconds until it is interrupted")] = DEFAULT_TIMEOUT,
) -> list[str | ImageContent]:
    """Run code in a Jupyter kernel, and return its output, its last value and its plots.

    Variables carry over between calls. The box needs the image `code-interpreter`, which has pandas
    and matplotlib, or `pip install ipykernel`.
    """
    result = await client().run_code(box, code, language=language, timeout=timeout)
    pictures = [
        (data, f"image/{kind}")
        for each in result.displays
        for kind in ["png" if each.png else "jpeg"]
        if (data := each.png or each.jpeg)
    ]
    shown = [(data, kind) for data, kind in pictures if len(data) <= MAX_PICTURE][:MAX_IMAGES]
    parts = _texts(result)
    if result.timed_out:
        parts.insert(0, f"Interrupted after {format_duration(timeout)}. Give a longer timeout.")
    if len(shown) < len(pictures):
        parts.append(f"Pictures left out, as too large or too many: {len(pictures) - len(shown)}.")
    images = (ImageContent(data=base64.b64encode(data).decode(), mime_type=kind) for data, kind in shown)
    return ["\n".join(parts) or "It ran, and showed no text.", *images]


def _texts(result: CodeResult) -> list[str]:
    values = (each.markdown or each.text for each in result.displays if not (each.png or each.jpeg))
    error = result.error and (result.error.traceback or f"{result.error.name}: {result.error.value}")
    outputs = {
        "stdout": result.stdout,
        "stderr": result.stderr,
        "result": "\n".join(filter(None, values)),
        "error": error,
    }
    return [f"{label}:\n{_fitted(text)}" for label, text in outputs.items() if text]


def _fitted(text: str) -> str:
    return text if len(text) <= excerpts.MAX_OUTPUT else excerpts.ends_of(text, "Print less at a time.")
