"""The API's requests and answers about the code interpreter."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from box_client.base_types import Duration, Request

Language = Annotated[str, Meta(description="Such as `javascript`; `python` if left out")]


class RunCode(Request):
    code: str
    language: Language | None = None
    context: Annotated[str, Meta(description="The language's default one, if left out")] | None = None
    env: Annotated[dict[str, str], Meta(description="For this run alone")] = {}
    timeout: Annotated[Duration, Meta(description="After which the code is interrupted")] | None = None


class CreateContext(Request):
    language: Language | None = None
    cwd: str | None = None


class ContextInfo(Struct):
    id: str
    language: str
    cwd: str


class Display(Struct, omit_defaults=True):
    """One thing that the code showed, in each format that it has. In JSON, bytes are base64."""

    is_value: Annotated[bool, Meta(description="It is the value of the last expression")] = False
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    svg: str | None = None
    javascript: str | None = None
    png: bytes | None = None
    jpeg: bytes | None = None
    pdf: bytes | None = None
    json: Any = None
    data: Annotated[Any, Meta(description="A table, as a list for each column")] = None
    chart: Annotated[Any, Meta(description="What a figure plots")] = None
    extra: Annotated[dict[str, Any], Meta(description="Other formats, by media type")] = {}


class CodeError(Struct):
    name: str
    value: str
    traceback: str


class CodeResult(Struct):
    stdout: str = ""
    stderr: str = ""
    displays: list[Display] = []
    error: CodeError | None = None
    count: Annotated[int, Meta(description="How many runs the context has had")] | None = None
    truncated: Annotated[bool, Meta(description="Output past 16 MiB was left out")] = False
    timed_out: bool = False

    @property
    def text(self) -> str | None:
        """The value of the last expression."""
        return next((each.text for each in self.displays if each.is_value), None)
