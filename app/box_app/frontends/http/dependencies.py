"""What Litestar passes to a route's handler, when its parameters are named `facade` and `caller`."""

from typing import Any

from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation
from litestar.types import Scope

from box_app.facade import Facade
from box_app.facade.types import Caller

FacadeDep = NamedDependency[SkipValidation[Facade]]
CallerDep = NamedDependency[SkipValidation[Caller]]


def caller_of(scope: Any) -> Caller:
    """The gate has put it there."""
    caller: Caller = scope["user"]
    return caller


def providers(facade: Facade) -> dict[str, Provide]:
    def caller(scope: Scope, facade: FacadeDep) -> Caller:
        """It names `facade` to come after it. For two at once, Litestar would start a task group."""
        return caller_of(scope)

    return {
        "facade": Provide(lambda: facade, sync_to_thread=False),
        "caller": Provide(caller, sync_to_thread=False),
    }
