"""Routes for the code interpreter."""

from typing import Any

from litestar import Request, delete, get, post
from litestar.params import FromPath, JSONBody

from box_app.base.tasks import first_of
from box_app.facade.interpreter import InterpreterCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import notice_disconnect
from box_app.frontends.rest.boxes import BOX
from box_client.types import CodeResult, ContextInfo, CreateContext, RunCode

CONTEXT = f"{BOX}/contexts/{{id:str}}"


@post(f"{BOX}/code", status_code=200, needs=InterpreterCalls.run)
async def run_code(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    data: JSONBody[RunCode],
) -> CodeResult:
    """Runs code in a Jupyter kernel, which keeps its variables. A disconnect interrupts it."""
    return await first_of(facade.interpreter.run(caller, name, data), notice_disconnect(request.receive))


@post(f"{BOX}/contexts", needs=InterpreterCalls.create_context)
async def create_context(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[CreateContext | None] = None
) -> ContextInfo:
    """Starts another kernel, with variables of its own."""
    return await facade.interpreter.create_context(caller, name, data or CreateContext())


@get(f"{BOX}/contexts", needs=InterpreterCalls.list_contexts)
async def list_contexts(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[ContextInfo]:
    return await facade.interpreter.list_contexts(caller, name)


@post(f"{CONTEXT}/restart", status_code=204, needs=InterpreterCalls.restart_context)
async def restart_context(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> None:
    """Its variables are lost."""
    await facade.interpreter.restart_context(caller, name, id)


@delete(CONTEXT, needs=InterpreterCalls.remove_context)
async def remove_context(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], id: FromPath[str]
) -> None:
    await facade.interpreter.remove_context(caller, name, id)


ROUTES = [run_code, create_context, list_contexts, restart_context, remove_context]
