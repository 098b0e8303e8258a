"""How each language's kernel is started and told things."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from box_interpreter.requests import Refused

PACKAGE = Path(__file__).parent
ALIASES = {"js": "javascript", "ts": "typescript"}
SCRIPTS = ("javascript", "typescript")
# The user's folder joins the path only once the kernel has imported its own modules.
PYTHON_KERNEL = f"""import sys
sys.path[:] = [{str(PACKAGE.parent)!r}, *filter(None, sys.path)]
from box_interpreter.python_kernel.app import main
main()"""
DENO_ENV = {
    "DENO_NO_UPDATE_CHECK": "1",
    "DENO_TLS_CA_STORE": "system,mozilla",
    # It collects garbage long after the last cell, which would keep the box awake.
    "DENO_V8_FLAGS": "--no-memory-reducer",
    "NO_COLOR": "1",
}
DENO_HELPERS = 'globalThis[Symbol.for("box")]'

# Gives code that puts back what its last call set for one run, makes lasting changes (None unsets a
# variable), and then sets variables for one run.
SetVariables = Callable[[Mapping[str, str | None], Mapping[str, str]], str]


class Language(NamedTuple):
    name: str
    argv: list[str]
    env: dict[str, str]
    transport: str
    interrupts_by_signal: bool
    set_variables: SetVariables | None
    # From a scratch folder and the context's own.
    starting_folder: Callable[[Path, str], str] = lambda _, cwd: cwd
    # Gives code to run first, from the context's folder and the pipe for messages.
    prelude: Callable[[str, int], str] | None = None
    # Gives code that raises what is wrong with a cell that the kernel rejected without saying why.
    find_fault: Callable[[str], str] | None = None


def usual_name(name: str) -> str:
    return ALIASES.get(name.lower(), name.lower())


async def find(name: str) -> Language:
    if (name := usual_name(name)) == "python":
        argv = [sys.executable, "-c", PYTHON_KERNEL, "-f", "{connection_file}"]
        return Language(name, argv, {}, "ipc", True, _set_in_python)
    deno = shutil.which("deno")
    if name in SCRIPTS and deno:
        return _deno(name, deno)
    installed = await asyncio.to_thread(_installed)
    if name in installed:
        return installed[name]
    names = ", ".join(sorted({"python", *(SCRIPTS if deno else ()), *installed}))
    advice = "Use the image code-interpreter" if name in (*SCRIPTS, "bash") else "Install its Jupyter kernel"
    raise Refused("EINVAL", f"This box has no kernel for {name[:80]!r}. {advice}, or choose from: {names}.")


def _installed() -> dict[str, Language]:
    from jupyter_client.kernelspec import KernelSpecManager

    found = KernelSpecManager(ensure_native_kernel=False).get_all_specs().values()
    languages = [_from_spec(each["spec"], each["resource_dir"]) for each in found if each["spec"]["argv"]]
    return {language.name: language for language in languages if language.name}


def _from_spec(spec: dict[str, Any], folder: str) -> Language:
    name, argv = (
        usual_name(spec["language"]),
        [word.replace("{resource_dir}", folder) for word in spec["argv"]],
    )
    # Kernels that are written in Python stand on ipykernel. Many others know only TCP.
    transport = "ipc" if os.path.basename(argv[0]).startswith("python") else "tcp"
    by_signal = spec["interrupt_mode"] == "signal"
    return Language(name, argv, spec["env"], transport, by_signal, _set_in_bash if name == "bash" else None)


def _deno(name: str, program: str) -> Language:
    def call(function: str, *arguments: object) -> str:
        return f"await {function}(...JSON.parse({json.dumps(json.dumps(arguments))}))"

    def starting_folder(scratch: Path, _: str) -> str:
        # Deno looks in node_modules only if it starts beside one of these. The prelude then changes folder.
        (scratch / "package.json").write_text("{}")
        return str(scratch)

    return Language(
        name,
        [program, "jupyter", "--unstable-detect-cjs", "--kernel", "--conn", "{connection_file}"],
        DENO_ENV,
        "tcp",
        False,
        lambda lasting, passing: call(f"{DENO_HELPERS}.setVariables", lasting, passing),
        starting_folder,
        lambda cwd, fd: call(f"({(PACKAGE / 'deno_prelude.js').read_text()})", cwd, fd),
        lambda code: call(f"{DENO_HELPERS}.findFault", code),
    )


def _set_in_python(lasting: Mapping[str, str | None], passing: Mapping[str, str]) -> str:
    module = "__import__('importlib').import_module('box_interpreter.python_kernel.variables')"
    return f"{module}.change({lasting!a}, {passing!a})"


def _set_in_bash(lasting: Mapping[str, str | None], passing: Mapping[str, str]) -> str:
    def assign(name: str, value: str | None) -> str:
        if value is None:
            return f"unset {name}"
        # Every byte is escaped, since this is typed at a terminal.
        return f"export {name}=$'" + "".join(f"\\x{byte:02x}" for byte in value.encode()) + "'"

    def is_valid(name: str) -> bool:
        return name.isascii() and name.isidentifier()

    steps = ['eval "${__box_undo-}"', "__box_undo="]
    steps += [assign(name, lasting[name]) for name in filter(is_valid, lasting)]
    for name in filter(is_valid, passing):
        steps += [f"__box_undo+=\"unset {name}; ${{{name}[@]@A}}\"$'\\n'", assign(name, passing[name])]
    return "; ".join(steps)
