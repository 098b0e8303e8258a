"""What a container image says of how to run it."""

from msgspec import Struct


class Configuration(Struct, frozen=True):
    env: dict[str, str] = {}
    user: str | None = None
    workdir: str | None = None
    # Its ENTRYPOINT followed by its CMD.
    command: list[str] = []
