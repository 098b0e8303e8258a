"""Routes about the service as a whole."""

from litestar import delete, get, post

from box_app import keys
from box_app.service import Service
from box_client import types


@get("/healthz", security=[])
async def health() -> dict[str, str]:
    """Answers once the service is ready. Needs no token."""
    return {"status": "ok"}


@get("/v1/status")
async def status(service: Service) -> types.Status:
    return await service.status()


@get("/v1/progress")
async def progress(service: Service) -> list[str]:
    """A line for each long piece of work that is under way."""
    return service.progress.lines()


@post("/v1/recover", status_code=200)
async def recover(service: Service, data: types.Recover | None = None) -> types.Recovered:
    """Brings boxes back from the bucket, and lists whatever it could not."""
    return await service.tasks.finish(service.recovery.recover(data or types.Recover()), "recover")


@post("/v1/verify", status_code=200)
async def verify(service: Service, data: types.Verify | None = None) -> types.Verified:
    """Checks every checkpoint in the bucket, and stores again what this host can."""
    return await service.tasks.finish(service.care.verify(read_data=bool(data and data.read_data)), "verify")


@post("/v1/prune", status_code=200)
async def prune(service: Service) -> types.Pruned:
    """Deletes from the bucket what no checkpoint needs."""
    return await service.tasks.finish(service.care.prune(), "prune")


@get("/v1/keys")
async def list_keys(service: Service) -> list[types.KeyInfo]:
    return [keys.describe(record) for record in service.keys.records.values()]


@post("/v1/keys")
async def add_keys(service: Service, data: types.AddKeys) -> list[types.KeyInfo]:
    """Lets these keys log in to every box. Adding one again changes nothing."""
    records = {record.fingerprint: record for record in keys.parse(data.keys)}
    await service.keys.add(list(records.values()))
    return [keys.describe(service.keys.records[fingerprint]) for fingerprint in records]


@delete("/v1/keys")
async def remove_key(service: Service, key: str) -> None:
    """`key` is a fingerprint or a comment."""
    await service.keys.remove(key)


@get("/v1/tokens")
async def list_tokens(service: Service) -> list[types.TokenInfo]:
    return service.tokens.list()


@post("/v1/tokens")
async def create_token(service: Service, data: types.CreateToken) -> types.NewToken:
    """The token is shown only this once."""
    return await service.tokens.create(data.name)


@delete("/v1/tokens/{name:str}")
async def revoke_token(service: Service, name: str) -> None:
    await service.tokens.revoke(name)


ROUTES = [
    health,
    status,
    progress,
    recover,
    verify,
    prune,
    list_keys,
    add_keys,
    remove_key,
    list_tokens,
    create_token,
    revoke_token,
]
