"""Routes about the service as a whole."""

from typing import Any

from litestar import Request, get
from litestar.params import FromQuery
from msgspec.structs import replace

from box_app.base import metrics
from box_app.facade.boxes import BoxCalls
from box_app.facade.host import HostCalls
from box_app.facade.metrics import MetricCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types


@get("/healthz", security=[])
async def health(facade: FacadeDep) -> dict[str, str]:
    """Answers once the service is ready, and with 503 while it is cut off from its fleet. Needs no token."""
    facade.routing.require_healthy()
    return {"status": "ok"}


@get("/v1/status", needs=HostCalls.status)
async def status(facade: FacadeDep, caller: CallerDep, request: Request[Any, Any, Any]) -> types.Status:
    """Its `e2b_url` is the address that this request was sent to, which may be a proxy's."""
    found = await facade.host.status(caller)
    is_secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    # With TLS, the command on the host has a plain port of its own, which changes at every start.
    host = request.headers.get("host") if is_secure or found.url.startswith("http:") else None
    return replace(found, e2b_url=f"{'https' if is_secure else 'http'}://{host}" if host else found.url)


@get("/metrics", media_type=metrics.MEDIA_TYPE, needs=MetricCalls.scrape)
async def scrape(facade: FacadeDep, caller: CallerDep) -> bytes:
    """For Prometheus."""
    return await facade.metrics.scrape(caller)


@get("/v1/progress", needs=HostCalls.progress)
async def progress(facade: FacadeDep, caller: CallerDep) -> list[str]:
    """A line for each long piece of work under way. A token that is limited to some boxes gets none."""
    return await facade.host.progress(caller)


@get("/v1/usage", needs=BoxCalls.usage)
async def usage(
    facade: FacadeDep,
    caller: CallerDep,
    prefix: FromQuery[str] = "",
    after: FromQuery[str] = "",
    limit: FromQuery[int | None] = None,
) -> list[types.BoxUsage]:
    """What each box costs the host. Never wakes one. It is paged as the list of boxes is."""
    return await facade.boxes.usage(caller, prefix, after, limit)


@get("/v1/defaults", needs=BoxCalls.defaults)
async def defaults(facade: FacadeDep, caller: CallerDep) -> types.BoxDefaults:
    """What a new box of the caller's gets, where the request says nothing."""
    return await facade.boxes.defaults(caller)


ROUTES = [health, status, scrape, progress, usage, defaults]
