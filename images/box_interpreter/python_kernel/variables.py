"""Changes the kernel's environment for the server."""

import os

_before_run: dict[str, str | None] = {}


def change(lasting: dict[str, str | None], passing: dict[str, str]) -> None:
    """The `passing` ones hold until the next call."""
    _assign(_before_run | lasting)
    _before_run.clear()
    _before_run.update({name: os.environ.get(name) for name in passing})
    _assign(dict(passing))


def _assign(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
