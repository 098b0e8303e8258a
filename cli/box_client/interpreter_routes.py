"""The part of `routes` that is about the code interpreter."""

from box_client.calls import Call, call
from box_client.names import box_route as _box
from box_client.names import segment as _segment
from box_client.operations import ask, send
from box_client.types import CodeResult, ContextInfo, CreateContext, RunCode


class InterpreterRoutes:
    @call
    def run_code(
        self,
        name: str,
        code: str,
        *,
        language: str | None = None,
        context: str | None = None,
        env: dict[str, str] | None = None,
        timeout: float | str | None = None,
    ) -> Call[CodeResult]:
        """In a Jupyter kernel, which keeps its variables. An error in the code raises nothing."""
        request = RunCode(code=code, language=language, context=context, env=env or {}, timeout=timeout)
        return ask("POST", f"{_box(name)}/code", CodeResult, request)

    @call
    def create_context(
        self, name: str, language: str | None = None, *, cwd: str | None = None
    ) -> Call[ContextInfo]:
        """Another kernel, with variables of its own."""
        return ask("POST", f"{_box(name)}/contexts", ContextInfo, CreateContext(language=language, cwd=cwd))

    @call
    def contexts(self, name: str) -> Call[list[ContextInfo]]:
        return ask("GET", f"{_box(name)}/contexts", list[ContextInfo])

    @call
    def restart_context(self, name: str, context: str) -> Call[None]:
        return send("POST", f"{_box(name)}/contexts/{_segment(context)}/restart")

    @call
    def remove_context(self, name: str, context: str) -> Call[None]:
        return send("DELETE", f"{_box(name)}/contexts/{_segment(context)}")
