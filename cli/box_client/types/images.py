"""The API's requests and answers about images."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from box_client.base_types import Request
from box_client.types.boxes import Size


class PullImage(Request):
    reference: Annotated[str, Meta(description="Such as `docker://HOST/NAME:TAG`")]
    insecure: Annotated[bool, Meta(description="Accept plain HTTP, or any certificate")] = False
    replace: bool = False


class BuildImage(Request):
    image: Annotated[str, Meta(description="The image to start from; `debian` if left out")] | None = None
    source: Annotated[str, Meta(description="`BOX` or `BOX@CHECKPOINT` to start from instead")] | None = (
        field(default=None, name="from")
    )
    packages: Annotated[list[str], Meta(description="For apt to install", max_length=1000)] = []
    script: Annotated[str, Meta(description="Run as root, after the packages")] = ""
    env: Annotated[dict[str, str | None], Meta(description="For the build, and the image's boxes")] = {}
    memory: Size | None = None
    cpus: int | None = None
    disk: Size | None = None
    replace: bool = False


class ImageInfo(Struct):
    name: str
    source: Annotated[str, Meta(description="What it was made from")]
    min_disk: Annotated[int, Meta(description="The least disk that a box made from it can have")]
    size: Annotated[int, Meta(description="Bytes on the host; null for a built-in one")] | None
    created_at: datetime | None
