"""The code interpreter's calls."""

import time

import msgspec

from box_app.base.error_mapping import explain
from box_app.facade.types import CodeEvent, Count, Stderr, Stdout
from box_app.frontends.e2b.calls import Call
from box_client.types import CodeError, CreateContext, Display, RunCode

# Clients pass over a type that they do not know.
KEEPALIVE = b'{"type":"keepalive"}\n'
# Python's clients split lines at these too.
LINE_ENDS = {each.encode(): f"\\u{ord(each):04x}".encode() for each in "\x85\u2028\u2029"}


class Execute(msgspec.Struct):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


async def execute(call: Call) -> None:
    async def run() -> None:
        async with call.facade.interpreter.start(call.caller, call.name, request) as events:
            await call.begin(b"application/x-ndjson")
            async for event in events:
                await call.write(_line(event))

    asked = await call.read(Execute)
    request = RunCode(
        code=asked.code, language=asked.language, context=asked.context_id, env=asked.env_vars or {}
    )
    try:
        await call.attend(run(), KEEPALIVE)
    except Exception as failure:
        # When an answer breaks off, clients ask whether the sandbox has gone. They take any other as whole.
        if not call.send.has_begun or call.entered.is_over():
            raise
        await call.write(_line(CodeError("BoxError", str(explain(failure)), "")))
    await call.write(b"", is_last=True)


async def create_context(call: Call) -> None:
    request = await call.read(CreateContext)
    await call.answer(
        await call.attend(call.facade.interpreter.create_context(call.caller, call.name, request))
    )


async def list_contexts(call: Call) -> None:
    await call.answer(await call.facade.interpreter.list_contexts(call.caller, call.name))


async def restart_context(call: Call) -> None:
    await call.facade.interpreter.restart_context(call.caller, call.name, _context_of(call))
    await call.answer(None)


async def remove_context(call: Call) -> None:
    await call.facade.interpreter.remove_context(call.caller, call.name, _context_of(call))
    await call.answer(None)


def _context_of(call: Call) -> str:
    return str(call.scope["path"].split("/")[2])


def _line(event: CodeEvent) -> bytes:
    fields = msgspec.to_builtins(event)
    match event:
        case Stdout() | Stderr():
            fields["timestamp"] = time.time_ns()
        case Count():
            fields = {"type": "number_of_executions", "execution_count": event.count}
        case Display():
            fields |= {"type": "result", "is_main_result": fields.pop("is_value", False)}
        case CodeError():
            fields["type"] = "error"
    line = msgspec.json.encode(fields)
    for plain, escaped in LINE_ENDS.items():
        line = line.replace(plain, escaped)
    return line + b"\n"
