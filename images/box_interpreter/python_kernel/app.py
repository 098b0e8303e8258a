"""Starts ipykernel, set up for a program to drive."""

import contextlib
import io
import json
import os
import site
import sys
from collections.abc import Iterator
from functools import partial

# IPython does without these if they are missing. They complete and debug, and take long to import.
UNNEEDED = ("debugpy", "jedi")
OPTIONS = (
    "--HistoryManager.enabled=False",
    "--InteractiveShell.colors=nocolor",
    "--InteractiveShell.display_page=True",
)


def main() -> None:
    _add_user_site()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    with _hidden(UNNEEDED):
        import zmq
        from ipykernel.kernelapp import IPKernelApp

        from box_interpreter.python_kernel.formats import Formatter, plain

        class App(IPKernelApp):  # type: ignore[misc]
            def init_iopub(self, context: "zmq.Context[zmq.Socket[bytes]]") -> None:
                context.setsockopt(zmq.SNDHWM, 0)  # Or displays are dropped while the client is slow.
                super().init_iopub(context)

        # With no class of its own for them, output goes to the server's pipes.
        app = App.instance(outstream_class=None)
        app.initialize([*sys.argv[1:], *OPTIONS])
    app.shell.display_formatter = Formatter(parent=app.shell)
    # Jupyter's own packer loses a message with a lone surrogate, and warns of NaN. The server mends both.
    dumps = partial(json.dumps, default=plain, skipkeys=True)
    app.session.pack = lambda message: dumps(message).encode()
    app.start()


def _add_user_site() -> None:
    """Python leaves it out if it does not exist yet, and would then miss what pip puts there."""
    if site.ENABLE_USER_SITE and (folder := site.getusersitepackages()) not in sys.path:
        with contextlib.suppress(OSError):
            os.makedirs(folder)
        system = [place for place, path in enumerate(sys.path) if path in site.getsitepackages()]
        sys.path.insert(min(system, default=len(sys.path)), folder)


@contextlib.contextmanager
def _hidden(modules: tuple[str, ...]) -> Iterator[None]:
    sys.modules.update(dict.fromkeys(modules))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
