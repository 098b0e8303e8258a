"""Routes about the bucket."""

from litestar import get, post, put
from litestar.params import JSONBody

from box_app.facade.bucket import BucketCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types


@get("/v1/deleted", needs=BucketCalls.list_deleted)
async def list_deleted(facade: FacadeDep, caller: CallerDep) -> list[types.StoredBox]:
    """The deleted boxes that can still be recovered, the latest first. It reads the bucket."""
    return await facade.bucket.list_deleted(caller)


@get("/v1/bucket", needs=BucketCalls.contents)
async def contents(facade: FacadeDep, caller: CallerDep) -> types.BucketContents:
    """Every box and image in the bucket, whichever host it belongs to."""
    return await facade.bucket.contents(caller)


@post("/v1/recover", status_code=200, needs=BucketCalls.recover)
async def recover(
    facade: FacadeDep, caller: CallerDep, data: JSONBody[types.Recover | None] = None
) -> types.Recovered:
    """Brings boxes back from the bucket, and lists whatever it could not.

    With the role `manage`, it brings back the deleted box that `name` gives, by its name or its id.
    """
    return await facade.bucket.recover(caller, data or types.Recover())


@post("/v1/verify", status_code=200, needs=BucketCalls.verify)
async def verify(
    facade: FacadeDep, caller: CallerDep, data: JSONBody[types.Verify | None] = None
) -> types.Verified:
    """Checks every checkpoint in the bucket, and stores again what this host can."""
    return await facade.bucket.verify(caller, data or types.Verify())


@post("/v1/prune", status_code=200, needs=BucketCalls.prune)
async def prune(facade: FacadeDep, caller: CallerDep) -> types.Pruned:
    """Deletes from the bucket what no checkpoint needs."""
    return await facade.bucket.prune(caller)


@put("/v1/passphrase", status_code=204, needs=BucketCalls.change_passphrase)
async def change_passphrase(facade: FacadeDep, caller: CallerDep, data: JSONBody[types.Passphrase]) -> None:
    """Changes the bucket's passphrase, and stores nothing again. Every host needs it at its next start."""
    await facade.bucket.change_passphrase(caller, data.passphrase)


ROUTES = [list_deleted, contents, recover, verify, prune, change_passphrase]
