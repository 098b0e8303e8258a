"""What long work is under way, for the command line to show while it waits."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    def __init__(self) -> None:
        self._lines: dict[object, str] = {}

    def lines(self) -> list[str]:
        return list(self._lines.values())

    @contextlib.contextmanager
    def reporting(self) -> Iterator[Callable[[str], None]]:
        """Gives a function that sets this work's line. Any thread may call it."""
        key, is_over = object(), False

        def report(line: str) -> None:
            if not is_over:
                self._lines[key] = line

        try:
            yield report
        finally:
            is_over = True
            self._lines.pop(key, None)
