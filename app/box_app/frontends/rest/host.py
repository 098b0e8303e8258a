"""Routes about the service as a whole."""

from litestar import get, post, put

from box_app.base import metrics
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking, visible
from box_client import types


@get("/healthz", security=[])
async def health() -> dict[str, str]:
    """Answers once the service is ready. Needs no token."""
    return {"status": "ok"}


@get("/v1/status", needs="read")
async def status(service: Service) -> types.Status:
    return await service.status(asking())


@get("/metrics", needs="read", media_type=metrics.MEDIA_TYPE)
async def scrape(service: Service) -> bytes:
    """For Prometheus."""
    return metrics.Scrape(await service.status(asking()), (await service.backlog()).since).text()


@get("/v1/progress", needs="read")
async def progress(service: Service) -> list[str]:
    """A line for each long piece of work under way. A token that is limited to some boxes gets none."""
    return service.progress.lines() if asking().sees("*") else []


@get("/v1/usage", needs="read")
async def usage(service: Service) -> list[types.BoxUsage]:
    """What each box costs the host. Never wakes one."""
    return [await service.usage.of(box) for box in visible(service.registry)]


@post("/v1/recover", status_code=200)
async def recover(service: Service, data: types.Recover | None = None) -> types.Recovered:
    """Brings boxes back from the bucket, and lists whatever it could not."""
    return await service.tasks.finish(service.recovery.recover(data or types.Recover()), "recover")


@post("/v1/verify", status_code=200)
async def verify(service: Service, data: types.Verify | None = None) -> types.Verified:
    """Checks every checkpoint in the bucket, and stores again what this host can."""
    data = data or types.Verify()
    verifying = service.maintenance.verify(read_data=data.read_data, adopt=data.adopt)
    return await service.tasks.finish(verifying, "verify")


@post("/v1/prune", status_code=200)
async def prune(service: Service) -> types.Pruned:
    """Deletes from the bucket what no checkpoint needs."""
    return await service.tasks.finish(service.maintenance.prune(), "prune")


@put("/v1/passphrase", status_code=204)
async def change_passphrase(service: Service, data: types.Passphrase) -> None:
    """Changes the bucket's passphrase, and stores nothing again. Every host needs it at its next start."""
    await service.tasks.finish(service.archives.change_passphrase(data.passphrase), "change of passphrase")


ROUTES = [health, status, scrape, progress, usage, recover, verify, prune, change_passphrase]
